"""Runaway input is refused, under a cap on memory. Deep but real input works."""

import gzip
import json
import resource

import pytest
from support import cli, cli_json, frame, gpu_steps, kernel, launch, op, times, write

import tracelamp

START = b'{"traceEvents": [{"ph": "X", "name": "a", "ts": 1, "dur": 1, "args": {"x": '


def refusal(path, **env):
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    return cli("report", path, status=2, preexec_fn=cap_memory, env=env).stderr


def repeated(start, filler, megabytes):
    return gzip.compress(start) + gzip.compress(filler * ((1 << 20) // len(filler))) * megabytes


@pytest.mark.parametrize(
    ("start", "filler", "limit"),
    [
        (START + b'"', b"a", "16 MB"),
        (START + b"1}},", b" ", "200 times"),
        (b'{"schemaVersion": 1, "x": "', b"a", "16 MB"),
        (START, b"[", "500 levels"),
        (START + b"1}},", json.dumps(op("aten::mm" * 20, 1, 1)).encode() + b",", "200 times"),
    ],
)
def test_a_small_file_that_expands_to_gigabytes(tmp_path, start, filler, limit):
    assert limit in refusal(write(tmp_path, repeated(start, filler, 4000)))


def test_the_size_limit_can_be_set(tmp_path):
    path = write(tmp_path, gpu_steps(20))
    assert "TRACELAMP_MAX_GB" in refusal(path, TRACELAMP_MAX_GB="0.00001")
    assert "must be a number" in refusal(path, TRACELAMP_MAX_GB="lots")


def test_spans_nested_past_the_limit(tmp_path):
    assert "100,000 levels" in refusal(
        write(tmp_path, [op("a", at, 300_000 - 2 * at) for at in range(100_001)])
    )


def test_a_stack_of_twenty_thousand_frames(tmp_path):
    depth = 20_000
    frames = [frame(f"deep.py({at + 1}): f", at, 2 * (depth - at) + 20) for at in range(depth)]
    path = write(
        tmp_path, [*frames, op("aten::mm", depth + 2, 9), launch(1, depth + 4), kernel("k", 1, depth + 8, 3)]
    )
    run = tracelamp.load(path)
    assert times(run, "line") == {f"deep.py:{depth}": 3000}
    assert run.export(tmp_path / "device.folded").read_text().count(";") == depth + 1
    for suffix in ("svg", "speedscope.json", "pb.gz", "pftrace", "parquet"):
        assert run.export(tmp_path / f"host.{suffix}", metric="host").stat().st_size > 1000
    exported = cli_json("export", path, "-o", tmp_path / "host.folded", "--metric", "host")
    assert "stacks-cut" in [found["code"] for found in exported["findings"]]
    with (tmp_path / "host.folded").open() as lines:
        assert sum(int(line.rpartition(" ")[2]) for line in lines) == (2 * depth + 20) * 1000
