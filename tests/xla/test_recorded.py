"""XSpace files recorded on TPUs and GPUs."""

import gzip
import statistics

import pytest
from support import cli, findings, times, write

import tracelamp
from tracelamp.common import wire
from tracelamp.readers.xla import planes
from tracelamp.readers.xla.origins import split


def test_every_file_reads_with_each_event_counted_once(traces):
    from jax.profiler import ProfileData

    folders = sorted((traces / "xplane").iterdir())
    assert len(folders) == 6
    for folder in folders:
        (path,) = folder.iterdir()
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        # JAX's own parser is the second opinion.
        durations = [
            event.duration_ns
            for plane in ProfileData.from_serialized_xspace(data).planes
            for line in plane.lines
            if line.name.startswith("Stream #") or line.name == "XLA Ops"
            for event in line.events
            if not event.name.startswith(("%while", "%call", "%conditional"))
        ]
        run = tracelamp.load(path)
        device = run.report()["ranks"][0]["device"]
        assert (device["events"], device["sum_ns"]) == (
            len(durations),
            pytest.approx(sum(durations), rel=1e-4),
        ), folder
        assert findings(run, "error") == {}, folder


def test_tpu_steps_come_from_program_launches(traces):
    steps = tracelamp.load(traces / "xplane/torch-xla-tpu-torchprime").report()["ranks"][0]["steps"]
    assert statistics.median(step["duration_ns"] for step in steps[:-1]) == pytest.approx(20.6e6, abs=0.1e6)


@pytest.mark.parametrize("folder", ["jax08-mi300-conv", "jax08-mi300-gemm", "jax-legacy-mi300-conv"])
def test_fusions_and_memsets_on_gpus_have_owners(traces, folder):
    run = tracelamp.load(traces / "xplane" / folder)
    rows = run.sql(
        "SELECT DISTINCT name, op FROM spans WHERE kind = 'memset' OR (kind = 'kernel' AND name LIKE '%fusion%')"
    )
    assert len(rows)
    assert [row for row in rows.rows() if row[1].startswith("[")] == []


def test_a_device_job_with_only_its_host_plane_fails_the_check(traces, tmp_path):
    (path,) = (traces / "xplane/xprof-tpu-v6e-4chip-jax").iterdir()
    (host,) = (
        bytes(at) for at in wire.nested(memoryview(path.read_bytes()), 1) if b"/host:CPU" in bytes(at[:40])
    )
    size = bytes(len(host) >> shift & 0x7F | (0x80 if shift < 21 else 0) for shift in (0, 7, 14, 21))
    assert "no-device-events" in cli("check", write(tmp_path, b"\n" + size + host), status=1).stdout


def test_an_empty_or_cut_off_file(traces, tmp_path):
    assert "is empty" in cli("report", write(tmp_path, b"", "a.xplane.pb"), status=2).stderr
    (path,) = (traces / "xplane/jax08-mi300-gemm").iterdir()
    data, whole, outcomes = path.read_bytes(), sum(times(tracelamp.load(path), "op").values()), set()
    for size in range(1, len(data) - 200, 2503):
        try:
            run = tracelamp.load(write(tmp_path, data[:size], "a.xplane.pb"))
        except tracelamp.TracelampError as error:
            assert "Copy it again" in str(error)
            outcomes.add("error")
        else:
            assert "truncated" in findings(run)
            assert run.report()["metric"] == "host" or run.report()["total_ns"] <= whole
            outcomes.add("finding")
    assert outcomes == {"error", "finding"}
    assert planes.parse(data).damage is None


@pytest.mark.parametrize(
    ("op_name", "scopes", "op"),
    [
        (
            "jit(step)/jit(main)/transpose(jvp(Model))/while/body/attn/dot_general",
            ["Model", "attn"],
            "dot_general",
        ),
        ("jit(f)/vmap(a/b)/reduce_sum[axes=(0,) x=a/b]", ["a/b"], "reduce_sum"),
        ("jit(f)/mul:", [], "mul"),
        ("gradient_tape/bert/dense/MatMul_1:MatMul", ["bert", "dense"], "MatMul"),
        ("aten__add.2/aten__add", [], "aten__add"),
    ],
)
def test_op_names(op_name, scopes, op):
    assert split(op_name) == (scopes, op)
