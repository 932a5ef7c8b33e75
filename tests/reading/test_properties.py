"""Seeded properties of reading and attribution."""

import gzip
import json
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import document, findings, folded, frame, gpu_steps, kernel, launch, load, op, step, times, write

import tracelamp
from tracelamp.analysis.top import KEYS
from tracelamp.model.nesting import nest
from tracelamp.readers.chrome import document as chrome

NAMES = st.sampled_from(
    ["aten::mm", "aten::add", "MmBackward0", 'a}, {"ph": "X', "é]}", "Optimizer.step#SGD.step"]
)
FRAMES = st.sampled_from(["a.py(1): f", "torch/b.py(2): g", "nn.Module: Net_0", "<built-in function len>"])
TIMES = st.tuples(st.integers(0, 60), st.integers(0, 25))


@st.composite
def traces_of_any_shape(draw):
    """Spans overlap freely here, as they should not and sometimes do."""
    events = [op("aten::first", 0, 1)]
    for name, (ts, dur), tid, sequence in draw(
        st.lists(st.tuples(NAMES, TIMES, st.integers(1, 2), st.integers(0, 2)), max_size=12)
    ):
        events.append(
            op(name, ts, dur, tid=tid, **{"Sequence number": sequence, "Input Dims": [[dur]], "x": [{}, {}]})
        )
    events += [frame(name, *when) for name, when in draw(st.lists(st.tuples(FRAMES, TIMES), max_size=6))]
    events += [step(number, *when) for number, when in enumerate(draw(st.lists(TIMES, max_size=3)))]
    for correlation, (ts, dur) in enumerate(draw(st.lists(TIMES, max_size=5))):
        events += [launch(correlation, ts)] * draw(st.booleans()) + [
            kernel(f"k{dur % 2}", correlation, ts + 3, dur + 1)
        ]
    return events


def tables(run):
    return run.spans.rows(), run.sql("SELECT * FROM work").rows(), run.report()


@pytest.fixture(autouse=True)
def _no_cache(monkeypatch):
    monkeypatch.setenv("TRACELAMP_CACHE", "off")


@settings(max_examples=60)
@given(traces_of_any_shape())
def test_every_grouping_sums_to_the_same_total(tmp_path, events):
    run = load(tmp_path, events)
    device_ns = sum(event["dur"] for event in events if event["cat"] == "kernel") * 1000
    # On a working thread, each microsecond under any span or step counts once.
    working = {
        event["tid"] for event in events if event["cat"] == "cpu_op" and "Optimizer" not in event["name"]
    }
    on_host = [event for event in events if event["cat"] != "kernel" and event["tid"] in working]
    covered = {(event["tid"], event["ts"] + at) for event in on_host for at in range(event["dur"])}
    for metric, total in {
        "host": len(covered) * 1000,
        **({"device": device_ns} if device_ns else {}),
    }.items():
        for by in (*KEYS, "line,op,step"):
            assert sum(times(run, by, metric).values()) == total, (metric, by)
        assert sum(folded(run, tmp_path, metric=metric).values()) == total


@settings(max_examples=40)
@given(
    traces_of_any_shape(),
    st.randoms(use_true_random=False),
    st.integers(1, 700),
    st.sampled_from([None, 0, 3, "\t"]),
)
def test_chunk_size_whitespace_and_order_change_nothing(tmp_path, events, random, chunk_bytes, indent):
    expected = tables(load(tmp_path, events, distributedInfo={"rank": 3}))

    def shuffled(members):
        return dict(random.sample(list(members.items()), len(members)))

    events = [
        shuffled({**event, "args": shuffled(event["args"])}) for event in random.sample(events, len(events))
    ]
    whole = shuffled(
        {"traceEvents": events, "distributedInfo": {"rank": 3}, "other": [{"name": 1}, {"name": 2}]}
    )
    text = json.dumps(
        whole, indent=indent, separators=random.choice([(",", ":"), (" ,\r\n", " : ")]), ensure_ascii=False
    )
    with mock.patch.object(chrome, "CHUNK_BYTES", chunk_bytes):
        assert tables(load(tmp_path, text.encode())) == expected


@pytest.mark.parametrize("chunk_bytes", [1, 300, 1 << 20])
@pytest.mark.parametrize("parallel_from", [0, 1 << 30])
def test_workers_and_chunks_agree_on_a_damaged_file(tmp_path, monkeypatch, chunk_bytes, parallel_from):
    events = [*gpu_steps(20), op('a}, {"b', 1, 1, x=[{"name": 1}, {"name": 2}])]
    text = (
        document(events * 1, after=1).replace(b"gemm", b'g"e"mm').replace(b'"dur": 7,', b'"dur": ?,', 1)[:-3]
    )
    expected = tables(load(tmp_path, text))
    monkeypatch.setattr(chrome, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(chrome, "PARALLEL_FROM_BYTES", parallel_from)
    run = load(tmp_path, text)
    assert tables(run) == expected
    assert findings(run) == {"json-repaired": 20, "events-dropped": 1, "truncated": 1, "kernels-missing": 1}


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_file_cut_at_any_byte_gives_a_prefix_or_a_clear_error(tmp_path, compress):
    events = [
        op(name, 10 * at, 5, x=[{"name": 1}, {"y": "é"}])
        for at, name in enumerate(["a", 'b"},{"', "c\\", "d"])
    ]
    text = document(events)
    ends = [text.index(json.dumps(event).encode()) + len(json.dumps(event)) for event in events]
    data, most = compress(text), 0
    for size in range(len(data)):
        path = write(tmp_path, data[:size])
        try:
            run = tracelamp.load(path)
        except tracelamp.TracelampError as error:
            assert str(path) in str(error)
            assert most == 0
            continue
        names = run.spans["name"].to_list()
        assert names == [event["name"] for event in events[: len(names)]]
        assert len(names) >= most
        assert compress is not bytes or len(names) == sum(end <= size for end in ends)
        assert "truncated" in findings(run) or (len(names) == len(events) and findings(run))
        most = len(names)
    assert most == len(events)


@settings(max_examples=150)
@given(st.lists(TIMES, max_size=200))
def test_nesting_is_the_nearest_earlier_span_that_ends_no_sooner(spans):
    spans = sorted(((start, start + length) for start, length in spans), key=lambda span: (span[0], -span[1]))
    start, end = (np.array([span[side] for span in spans], np.int64) for side in (0, 1))
    expected = [
        max((at for at in range(row) if end[at] >= end[row]), default=-1) for row in range(len(spans))
    ]
    assert nest(start, end).parent.tolist() == expected
