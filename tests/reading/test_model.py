"""The tables of edges and attributes, the model's invariants, and the way from a window to its spans."""

import gzip
import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, event, findings, gpu_steps, kernel, launch, load, op, step, write

import tracelamp
from tracelamp import model
from tracelamp.model.edges import EdgeKind, Edges

NAMED_EDGES = """
    SELECT e.kind, a.name, b.name, inferred FROM edges e
    JOIN spans a ON (a.rank, a."window", a.id) = (e.rank, e."window", e.source)
    JOIN spans b ON (b.rank, b."window", b.id) = (e.rank, e."window", e.target)
    WHERE e.kind IN ('launch', 'backward') GROUP BY ALL ORDER BY ALL
"""
NAMED_FACTS = """
    SELECT name, key, coalesce(text, number::BIGINT::TEXT) FROM attributes a
    JOIN spans s ON (s.rank, s."window", s.id) = (a.rank, a."window", a.span) ORDER BY ALL
"""


def test_every_real_trace_keeps_the_invariants(traces):
    read = 0
    for path in sorted([*traces.glob("*/*"), *traces.with_name("odd-traces").iterdir()]):
        try:
            run = tracelamp.load(path)
        except tracelamp.TracelampError:
            continue
        for window in run._view.windows:
            model.validate(window.open())
            read += 1
    assert read > 60


@pytest.mark.parametrize(
    ("damage", "rule"),
    [
        (lambda at: at.trace.spans.start.put(1, 10**9), "sorted by track"),
        (lambda at: at.trace.spans.duration.put(0, -1), "negative length"),
        (lambda at: at.trace.spans.name.put(0, 999), "has a name"),
        (lambda at: at.trace.spans.kind.put(-1, 2), "on a device's track"),
        (lambda at: at.work["device"].time.put(0, 1), "counted once"),
        (
            lambda at: setattr(at, "edges", Edges.of(EdgeKind.LAUNCH, np.array([0]), np.array([1]))),
            "launch edge",
        ),
    ],
)
def test_a_broken_invariant_is_named(tmp_path, monkeypatch, damage, rule):
    monkeypatch.setenv("TRACELAMP_CACHE", "off")
    attributed = replace(load(tmp_path, gpu_steps())._view.windows[0].open())
    damage(attributed)
    with pytest.raises(ValueError, match=rule):
        model.validate(attributed)


def test_edges_join_launches_to_kernels_and_forward_to_backward(tmp_path):
    numbered = {"Sequence number": 3}
    events = [
        op("aten::mm", 0, 9, **numbered),
        launch(1, 1),
        kernel("gemm", 1, 5, 5),
        kernel("early", 0, 0, 1),
    ]
    run = load(tmp_path, [*events, op("MmBackward0", 20, 9, tid=2, **numbered)])
    assert run.sql(NAMED_EDGES).rows() == [
        ("backward", "aten::mm", "MmBackward0", False),
        ("launch", "cudaLaunchKernel", "gemm", False),
    ]


def test_xla_launches_on_a_cpu_are_inferred():
    run = tracelamp.load(ROOT / "tests/release/format-1/jax")
    assert run.sql("SELECT DISTINCT inferred FROM edges WHERE kind = 'launch'").rows() == [(True,)]


def test_attributes_are_sparse_and_typed_and_odd_values_lose_no_event(tmp_path):
    stated = {"grid": [8, 1, 1], "block": [128, 1, 1], "registers per thread": 32, "shared memory": 0}
    sent = {"Collective name": "allreduce", "In msg nelems": 5, "dtype": "Half", "Group size": 4}
    events = [
        event("kernel", "gemm", 0, 5, 0, 7, **stated, **{"est. achieved occupancy %": 50}),
        event("kernel", "odd", 5, 5, 0, 7, grid={"x": 1}, block=None, **{"registers per thread": 10**40}),
        event("kernel", "ncclKernel_AllReduce", 10, 5, 0, 7, grid=[2, 1, 1], **sent),
        event("gpu_memcpy", "Memcpy DtoD", 20, 5, 0, 7, bytes=4096),
    ]
    run = load(tmp_path, events)
    assert run.sql(NAMED_FACTS).rows() == [
        ("Memcpy DtoD", "bytes", "4096"),
        ("gemm", "block", "[128, 1, 1]"),
        ("gemm", "grid", "[8, 1, 1]"),
        ("gemm", "occupancy", "50"),
        ("gemm", "registers", "32"),
        ("gemm", "shared_memory", "0"),
        ("ncclKernel_AllReduce", "bytes", "10"),
        ("ncclKernel_AllReduce", "collective", "all_reduce"),
        ("ncclKernel_AllReduce", "dtype", "Half"),
        ("ncclKernel_AllReduce", "grid", "[2, 1, 1]"),
        ("ncclKernel_AllReduce", "group_size", "4"),
    ]
    assert (len(run.spans), findings(run).keys() - {"low-coverage"}) == (4, set())


def test_arguments_that_only_a_late_chunk_has_are_read(tmp_path, monkeypatch):
    from tracelamp.readers.chrome import chunks, document

    monkeypatch.setattr(document, "CHUNK_BYTES", 200)
    monkeypatch.setattr(chunks, "_args_needed_so_far", set())
    plain = [op("aten::add", at, 1) for at in range(200)]
    run = load(
        tmp_path, [*plain[:100], event("gpu_memcpy", "Memcpy DtoD", 0, 5, 0, 7, bytes=64), *plain[100:]]
    )
    assert run.sql(NAMED_FACTS).rows() == [("Memcpy DtoD", "bytes", "64")]


def test_real_kernels_have_the_arguments_that_their_files_state(traces):
    def total(path, key):
        return tracelamp.load(path).sql(f"SELECT sum(number) FROM attributes WHERE key = '{key}'").item()

    (path,) = (traces / "kineto-nvidia/hta-alexnet-cuda-sync").iterdir()
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    for ours, theirs in (("registers", "registers per thread"), ("bytes", "bytes")):
        assert total(path, ours) == sum(at.get("args", {}).get(theirs, 0) for at in events) > 0
    (path,) = (traces / "nsys/nsys-ai-mfu-2gpu-before").glob("*.sqlite")
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        query = "SELECT sum(staticSharedMemory + dynamicSharedMemory) FROM CUPTI_ACTIVITY_KIND_KERNEL"
        assert total(path, "shared_memory") == database.execute(query).fetchone()[0] > 0
    grids = "SELECT count(*) FROM attributes WHERE key = 'grid'"
    assert tracelamp.load(traces / "xplane/jax08-mi300-conv").sql(grids).item() > 0
    with_garbage = tracelamp.load(traces / "xplane/xprof-tf-gpu-multi-worker")
    assert 0 < with_garbage.sql("SELECT max(number) FROM attributes WHERE key = 'registers'").item() <= 255


@pytest.mark.parametrize("files", [1, 6])
def test_a_window_opens_however_many_files_there_are(tmp_path, files):
    for rank in range(files):
        write(tmp_path, gpu_steps(rank + 1), f"{rank}.json", distributedInfo={"rank": rank})
    run = tracelamp.load(tmp_path)
    assert [len(window.open().trace.spans) for window in run._view.windows] == [
        7 * (at + 1) for at in range(files)
    ]
    assert run.sql("SELECT count(*) FROM edges WHERE kind = 'launch'").item() == files * (files + 1)


def test_a_file_that_changed_since_its_summary_is_not_opened_as_the_same(tmp_path):
    for rank in range(4):
        write(tmp_path, gpu_steps(), f"{rank}.json", distributedInfo={"rank": rank})
    run = tracelamp.load(tmp_path)
    write(tmp_path, [*gpu_steps(), op("aten::new", 1001, 1)], "2.json", distributedInfo={"rank": 2})
    with pytest.raises(tracelamp.TracelampError, match=r"2\.json has changed"):
        len(run.spans)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 39), st.integers(0, 30), st.integers(0, 30)), min_size=1, max_size=12)
)
def test_busy_time_of_some_steps_is_the_union_of_their_work(tmp_path, work):
    events = [step(at, 10 * at, 10) for at in range(4)]
    for at, (launched, delay, length) in enumerate(work):
        events += [launch(at, launched), kernel("k", at, launched + delay, length, stream=at)]
    device = tracelamp.load(write(tmp_path, events), step="1-2").report()["ranks"][0]["device"]
    covered = {at + delay + us for at, delay, length in work if 10 <= at < 30 for us in range(length)}
    assert (device["busy_ns"] if device else 0) == 1000 * len(covered)
