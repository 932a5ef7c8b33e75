"""CUPTI's one subscriber, its buffer, its lost kernels and its teardown. It and the devices are stand-ins."""

import os

import pytest
import torch
from support import findings, manifests, steps_of, times, until

import tracelamp


def run_steps(recorder, cuda, count):
    for _ in range(count):
        with recorder.step():
            for kernel in ("first", "second"):
                cuda.launch(kernel)


# One subscriber.


def test_a_tool_that_was_injected_first_is_a_finding(cuda, out, monkeypatch):
    monkeypatch.setenv("CUDA_INJECTION64_PATH", "/opt/nsight/libToolsInjection64.so")
    torch.cuda.init()
    with tracelamp.profile(out):
        cuda.launch("work")
    assert "gpu-tracer-contended" in findings(tracelamp.load(out))


# A full buffer.


def test_the_installed_torch_says_whether_it_has_overflowed():
    assert torch.autograd._is_kineto_stopped() is False


def test_an_overflow_ends_the_window_and_is_an_error(cuda, out):
    torch.cuda.init()
    with tracelamp.profile(out, skip=0, steps=50) as recorder:
        run_steps(recorder, cuda, 2)
        cuda.is_full = True
        until(lambda: not torch.autograd._profiler_enabled())
        run_steps(recorder, cuda, 2)
    run = tracelamp.load(out)
    assert (steps_of(run), findings(run)["event-cap"]) == ([0, 1], 1)
    assert "fewer-steps" not in findings(run, "info")
    assert [window["ended_by"] for window in manifests(out)[0]["windows"]] == ["overflow"]


def test_an_overflow_is_noticed_before_a_resume_clears_it(cuda, out, monkeypatch):
    monkeypatch.setattr("tracelamp.capture.session.Session.collector_is_full", lambda session: False)
    torch.cuda.init()
    with tracelamp.profile(out) as recorder:
        cuda.is_full = True
        recorder.pause()
        recorder.resume()
        cuda.launch("work")
    assert findings(tracelamp.load(out))["event-cap"] == 1


@pytest.mark.parametrize("overflows", [False, True])
def test_a_tracer_that_stops_without_a_flag_is_found_out(cuda, out, overflows):
    """As ROCm's does."""
    cuda.says_when_full = False
    torch.cuda.init()
    with tracelamp.profile(out):
        cuda.launch("work")
        cuda.is_full = overflows
    assert ("event-cap" in findings(tracelamp.load(out))) == overflows


# Later windows.


@pytest.mark.parametrize(("version", "are_lost"), [("12.8", False), ("13.1", True)])
def test_later_windows_keep_their_first_kernels_or_say_so(cuda, out, monkeypatch, version, are_lost):
    """Only the releases that are known to lose them are given empty kernels to lose."""
    monkeypatch.setattr(torch.version, "cuda", version)
    cuda.lost_a_session = 1
    torch.cuda.init()
    with tracelamp.profile(out, skip=0, steps=2, every=3) as recorder:
        run_steps(recorder, cuda, 8)
    run = tracelamp.load(out)
    assert steps_of(run) == [0, 1, 3, 4, 6, 7]
    assert set(times(run, "kernel", "device")) == {"first", "second"}
    assert (run.top("kernel", metric="device")["count"].sum() < 12) == are_lost
    assert ("kernels-missing" in findings(run)) == are_lost


@pytest.mark.parametrize(
    ("version", "asked", "given"), [("12.8", None, None), ("12.8", "1", "1"), ("12.4", "1", "0")]
)
def test_cupti_is_detached_only_where_graphs_survive_that(cuda, out, monkeypatch, version, asked, given):
    monkeypatch.setattr(torch.version, "cuda", version)
    monkeypatch.delenv("TEARDOWN_CUPTI", raising=False)
    if asked:
        monkeypatch.setenv("TEARDOWN_CUPTI", asked)
    torch.cuda.init()
    with tracelamp.profile(out):
        cuda.launch("work")
        assert os.environ.get("TEARDOWN_CUPTI") == asked
    assert (cuda.teardowns, os.environ.get("TEARDOWN_CUPTI")) == ([given], asked)
    assert ("tracer-stays-attached" in findings(tracelamp.load(out), "info")) == (given != "1")
