"""rocprofv3's files, Perfetto's traces and TensorFlow's timelines."""

import gzip
import json
import zlib

import format_samples as samples
import pytest
from format_samples import GEMM, ROCPD, database
from support import cli, findings, gpu_steps, load, steps_of, times, write

import tracelamp


def test_the_real_rocprofv3_trace(traces):
    report = tracelamp.load(traces / "rocprof/tracelens-rocprofv3").report()
    (rank,) = report["ranks"]
    assert (rank["device"]["events"], rank["device"]["sum_ns"]) == (43_915, 4_441_741_378)
    assert len(rank["steps"]) == 50  # Its command line has max_steps=50.
    assert not report["healthy"] and report["bottleneck"]["kind"] == "unknown"


@pytest.mark.parametrize("kind", ["json", "rocpd"])
def test_rocprofv3s_ranges_own_its_kernels(tmp_path, kind):
    path = write(tmp_path, samples.rocprofv3_json()) if kind == "json" else database(tmp_path / "a.db", ROCPD)
    run = tracelamp.load(path)
    assert times(run, "op,kernel,call,stream") == {
        ("attention é", GEMM, "hipExtModuleLaunchKernel", "1"): 700,
        ("attention é", "Memcpy HtoD (Host -> Device)", "hipMemcpyAsync", "1"): 50,
    }
    facts = dict(run.sql("SELECT key, coalesce(text, number::VARCHAR) FROM attributes").iter_rows())
    assert (facts["grid"], facts["bytes"]) == ("[4, 2, 1]", "4096.0")
    assert findings(run) == {}
    shown = cli("report", path).stdout
    assert "MI300X" in shown and "secret" not in shown


def test_with_no_hip_calls_a_kernel_has_the_range_of_its_id(tmp_path):
    content = json.loads(samples.rocprofv3_json())
    records = content["rocprofiler-sdk-tool"][0]["buffer_records"]
    records["hip_api"], records["memory_copy"] = [], [{"start_timestamp": "soon"}]
    records["kernel_dispatch"][0]["correlation_id"]["internal"] = 1
    run = load(tmp_path, json.dumps(content).encode())
    assert (times(run, "op"), findings(run)) == ({"attention é": 700}, {"events-dropped": 1})


def test_cut_off_rocprofv3_json_keeps_its_whole_records(tmp_path):
    content = samples.rocprofv3_json()
    run = load(tmp_path, content[: content.index(b'"marker_api": [{"size"') - 30])
    assert findings(run)["truncated"] == 1 and len(run.spans) == 2
    with pytest.raises(tracelamp.TracelampError, match="cut off or damaged"):
        load(tmp_path, content[:200])


def test_rocprofv3_json_that_is_not_quite_json_is_mended(tmp_path):
    content = samples.rocprofv3_json().replace(b'"pid": 9', b'"pid": NaN').replace(b"}]}}]}", b"},]}}]}")
    run = load(tmp_path, content)
    assert (times(run, "op"), set(findings(run))) == ({"attention é": 750}, {"json-repaired"})


def test_an_rpd_file_is_named(tmp_path):
    with pytest.raises(tracelamp.TracelampError, match="rocmProfileData"):
        tracelamp.load(database(tmp_path / "a", "CREATE TABLE rocpd_api (id); CREATE TABLE kernels (id)"))


def test_a_view_that_never_ends_is_refused(tmp_path):
    endless = "WITH RECURSIVE n(at) AS (SELECT 1 UNION ALL SELECT at + 1 FROM n) SELECT at start FROM n WHERE at < 0"
    with pytest.raises(tracelamp.TracelampError, match="damaged"):
        tracelamp.load(database(tmp_path / "a", f"CREATE VIEW kernels AS {endless}"))


@pytest.mark.parametrize("single_streams", [True, False])
def test_a_tensorflow_timeline_is_one_rank_with_each_kernel_once(tmp_path, single_streams):
    run = load(tmp_path, samples.tensorflow_timeline(single_streams=single_streams))
    assert times(run, "rank,module,phase,category") == {
        ("0", "gradients/dense/MatMul_grad", "backward", "matmul"): 500_000,
        ("0", "dense", "other", "matmul"): 300_000,
        ("0", "[no module]", "other", "copy"): 20_000,
    }
    assert times(run, "op", "host")["MatMul"] == 50_000
    assert (steps_of(run), findings(run)) == ([0], {})


def test_a_real_tensorflow_timeline_of_a_cpu():
    path = samples.RECORDED / "tensorflow-2.22-cpu.json.gz"
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    run = tracelamp.load(path)
    assert times(run, "rank,op")["0", "MatMul"] == 1000 * sum(
        at["dur"] for at in events if at["name"] == "MatMul"
    )
    assert (steps_of(run), findings(run)) == ([0], {})


@pytest.mark.parametrize("compressed", [False, True])
def test_a_trace_from_perfettos_own_library(tmp_path, compressed):
    run = load(tmp_path, samples.perfetto_by_its_library(compressed=compressed))
    assert times(run, "op,kernel") == {("forward", GEMM): 70_000}
    assert times(run, "thread,op", "host") == {("main", "forward"): 20_000}
    assert run.report()["breakdown"]["launch_delay_ns"] == 3000
    assert findings(run, "info")["events-not-read"] == 1


def test_an_export_keeps_its_steps_and_its_errors(tmp_path):
    run = load(tmp_path, write(tmp_path, gpu_steps(3)).read_bytes()[:-3])
    path = run.export(tmp_path / "a.pftrace")
    again = tracelamp.load(path)
    assert again.report()["ranks"] == run.report()["ranks"]
    assert times(again, "line,op,step") == times(run, "line,op,step")
    assert findings(again) == {"truncated": 1}


def test_a_cut_off_perfetto_trace_keeps_its_whole_slices(tmp_path):
    content = load(tmp_path, gpu_steps(3)).export(tmp_path / "a.pftrace").read_bytes()
    run = load(tmp_path, content[: len(content) // 2])
    assert findings(run)["truncated"] == 1 and steps_of(run) == [0, 1, 2]


@pytest.mark.parametrize(
    "start", [b'{"rocprofiler-sdk-tool": [', b"SQLite format 3\0", b"\n\x02\x50\x01" * 4]
)
def test_the_size_limit_holds_for_each(tmp_path, monkeypatch, start):
    monkeypatch.setenv("TRACELAMP_MAX_GB", "0.001")
    with pytest.raises(tracelamp.TracelampError, match="over the limit"):
        load(tmp_path, gzip.compress(start + b"\n\x02\x50\x01" * 500_000))


def test_a_compressed_packet_that_expands_without_end_is_refused(tmp_path):
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

    bomb = Trace(packet=[{"compressed_packets": zlib.compress(bytes(64 << 20))}])
    with pytest.raises(tracelamp.TracelampError, match="16 MB"):
        load(tmp_path, bomb.SerializeToString())


def round_trip(path, folder):
    run = tracelamp.load(path)
    if any(rank["device"] for rank in run.report()["ranks"]):
        again = tracelamp.load(run.export(folder / "again.pftrace"))
        for by in ("rank,kernel", "rank,op", "line,module,phase,category"):
            assert times(again, by, "device") == times(run, by, "device"), (path, by)
        return True
    return False


@pytest.mark.parametrize(
    "kinds", ["kineto-nvidia", "kineto-other kineto-rocm lightning models nsys rocprof serving xplane"]
)
@pytest.mark.slow
def test_every_real_trace_reads_back_from_its_perfetto_export(traces, tmp_path, kinds):
    folders = [folder for kind in kinds.split() for folder in (traces / kind).iterdir()]
    assert sum(round_trip(folder, tmp_path) for folder in folders) > 15
