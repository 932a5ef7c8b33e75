"""Capturing from stock servers, which are stand-ins here, and reading what they write."""

import sys

import pytest
import stock_servers
from servers import http, stage_counts, started
from stock_servers import Sglang, Vllm, served
from support import cli, event, findings, free_port, kernel, launch, load, op, times, write

import tracelamp
from tracelamp.capture.policy.request import Request
from tracelamp.remote.http import drive, sglang_profiler
from tracelamp.remote.http.client import CaptureSpec

V2 = "SGLANG_PROFILE_V2"


@pytest.fixture
def capture(tmp_path, monkeypatch):
    """Takes three steps from a server on another machine. Gives what the client said."""
    monkeypatch.delenv(V2, raising=False)
    monkeypatch.setattr(sglang_profiler, "listener_environment", lambda *where: None)

    def take(server):
        said = []
        spec = CaptureSpec(Request.checked(whole_block=False, skip=0, steps=3), 60, tmp_path, tmp_path, False)
        with served(server) as url:
            assert drive.capture(url, None, spec, said.append) == []
        return "\n".join(said)

    return take


def mark(name, ts, dur):
    return event("user_annotation", name, ts, dur)


# SGLang.


def test_a_local_sglang_with_its_second_profiler_is_left_alone(tmp_path):
    port = free_port()
    url, command = f"http://127.0.0.1:{port}", [sys.executable, stock_servers.__file__, "sglang", port]
    with started(command, tmp_path, f"{url}/server_info", **{V2: "1"}):
        assert f"runs with {V2} on" in cli("capture", url, status=2, cwd=tmp_path).stderr
        assert http.get(f"{url}/server_info").json()["has_crashed"] is False


def test_so_is_one_that_publishes_the_variable(capture):
    server = Sglang(internal_states=[{"env_vars": {V2: "true"}}])
    with pytest.raises(tracelamp.TracelampError, match=V2):
        capture(server)
    assert server.starts == []


def test_where_its_environment_is_hidden_ours_stands_for_it(capture, monkeypatch):
    assert f"taking {V2} to be off" in capture(Sglang())
    assert V2 not in capture(Sglang(internal_states=[{"env_vars": {}}]))
    monkeypatch.setenv(V2, "1")
    with pytest.raises(tracelamp.TracelampError, match=V2):
        capture(Sglang())


@pytest.mark.parametrize(
    ("device", "activities"),
    [("xpu", ["CPU", "XPU"]), ("cuda", ["CPU", "GPU"]), ("cpu", ["CPU"]), (None, ["CPU", "GPU"])],
)
def test_sglang_is_asked_for_its_own_device_alone(capture, tmp_path, device, activities):
    server = Sglang(device=device)
    capture(server)
    assert server.starts[-1]["activities"] == activities
    assert stage_counts(tracelamp.load(tmp_path)) == {"decode": 3}


@pytest.mark.parametrize(
    "name", ["bs_4_rank0.json.gz", "cuda_graph_capture-DecodeCudaGraphRunner-TP-0.json.gz"]
)
def test_the_advice_on_graph_captures_leads_to_files_that_are_read(tmp_path, name):
    replay = [
        mark("step[DECODE bs=4]", 5000, 50),
        launch(1, 5001, "cudaGraphLaunch"),
        kernel("gemm", 1, 5010, 7),
    ]
    write(tmp_path, replay, "7-TP-0.trace.json.gz")
    (missing,) = (at for at in tracelamp.load(tmp_path).findings if at["code"] == "graph-capture-missing")
    for needed in ("--enable-profile-cuda-graph", "SGLANG_GRAPH_BATCH_CAPTURE=1", "/graph_capture_profile"):
        assert needed in missing["remedy"]

    calls = ["cudaStreamBeginCapture", "cudaLaunchKernel", "cudaStreamEndCapture"]
    captured = [op("aten::mm", 10, 8), *(launch(at, 10 * at + 2, call) for at, call in enumerate(calls))]
    write(tmp_path / "graph_capture_profile", captured, name)
    run = tracelamp.load(tmp_path)
    assert (times(run, "op"), len(run.report()["ranks"])) == ({"aten::mm": 7000}, 1)
    assert "graph-capture-missing" not in findings(run)


# vLLM.


def vllm_step(number, at, sampling=2):
    """The forward pass is inside the annotation, and sampling follows it."""
    events = [mark("execute_context_0(0)_generation_2(2)", at, 20)]
    calls = [("aten::mm", at + 1), *(("aten::argmax", at + 30 + 10 * later) for later in range(sampling))]
    for index, (name, start) in enumerate(calls):
        correlation = 100 * number + index
        events += [
            op(name, start, 5),
            launch(correlation, start + 1),
            kernel(name[6:], correlation, start + 4, 4),
        ]
    return events


def test_a_vllm_step_has_its_sampling_and_not_the_wait_for_requests(tmp_path):
    stray = [op("aten::zeros", 500_000, 5)]
    run = load(tmp_path, [*vllm_step(0, 0), *vllm_step(1, 100), *stray, *vllm_step(2, 1_000_000)])
    assert times(run, "stage,op") == {("decode", "aten::mm"): 12_000, ("decode", "aten::argmax"): 24_000}
    assert [step["duration_ns"] for step in run.report()["ranks"][0]["steps"]] == [45_000] * 3


def test_a_forward_pass_with_no_annotation_is_not_taken_for_sampling(tmp_path):
    run = load(tmp_path, [*vllm_step(0, 0), *vllm_step(1, 100), *vllm_step(2, 200, sampling=40)])
    assert [step["duration_ns"] for step in run.report()["ranks"][0]["steps"]] == [45_000, 45_000, 20_000]


def test_in_a_real_vllm_trace_every_kernel_has_a_stage(traces):
    run = tracelamp.load(traces / "serving/vllm-nvidia-native")
    assert set(times(run, "stage")) == {"prefill", "mixed", "decode"}
    assert ("decode", "aten::cumsum") in times(run, "stage,op")


@pytest.mark.parametrize("body", ["read", "ignore", "refuse"])
def test_vllm_is_captured_whatever_it_does_with_a_starts_body(capture, tmp_path, body):
    said = capture(Vllm(tmp_path, body, max_iterations=1 if body == "read" else 0))
    assert stage_counts(tracelamp.load(tmp_path))["decode"] >= 3
    assert "max_iterations" not in said


def test_a_vllm_that_stops_early_by_its_own_limit_is_explained(capture, tmp_path):
    assert "its trace has 1. Take delay_iterations" in capture(Vllm(tmp_path, "ignore", max_iterations=1))


def test_a_vllm_that_is_already_profiling_is_not_stopped(capture, tmp_path):
    server = Vllm(tmp_path, "read")
    server.is_profiling = True
    with pytest.raises(tracelamp.TracelampError, match="already profiling"):
        capture(server)
    assert server.posts == ["/start_profile"]
