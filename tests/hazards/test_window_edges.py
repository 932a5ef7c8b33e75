"""What a window does to a device as it opens, pauses and closes. The devices are stand-ins."""

import threading
import types

import pytest
import torch
from cuda_stand_in import KINDS
from support import findings, steps_of, times

import tracelamp
from tracelamp.capture.frameworks.torch import devices


def kernels(run):
    return set(times(run, "kernel", "device"))


def test_earlier_work_ends_before_the_window_and_every_devices_work_ends_inside_it(cuda, out):
    cuda.launch("earlier", 0)
    cuda.launch("earlier", 1)
    with tracelamp.profile(out):
        cuda.launch("on_first", 0)
        cuda.launch("on_second", 1)
    assert [session.queued_at_start for session in cuda.sessions] == [0]
    run = tracelamp.load(out)
    assert kernels(run) == {"on_first", "on_second"}
    assert findings(run, "error") == {}


def test_a_device_that_the_job_does_not_use_gets_no_context(cuda, out):
    torch.cuda.init()
    cuda.contexts.discard(0)
    cuda.launch("earlier", 1)
    with tracelamp.profile(out):
        cuda.launch("work", 1)
    assert (kernels(tracelamp.load(out)), cuda.contexts) == ({"work"}, {1})


def test_our_own_waits_are_not_the_jobs(cuda, out):
    torch.cuda.init()
    with tracelamp.profile(out) as recorder:
        cuda.launch("before")
        recorder.pause()
        cuda.launch("paused")
        recorder.resume()
        cuda.launch("after")
    run = tracelamp.load(out)
    assert kernels(run) == {"before", "after"}
    assert run.sql("SELECT name FROM spans WHERE name LIKE '%Sync%'").rows() == []
    assert len(times(run, "thread", "host")) == 1


def test_a_window_does_not_open_during_a_graph_capture(cuda, out):
    with tracelamp.profile(out, skip=1, steps=1) as recorder:
        with recorder.step():
            cuda.launch("warm_up")
        with torch.cuda.graph(torch.cuda.CUDAGraph()), recorder.step():
            cuda.launch("captured")
        with recorder.step():
            cuda.launch("work")
    assert steps_of(tracelamp.load(out)) == [2]


def test_a_capture_on_another_thread_is_not_synchronised_even_at_the_end(cuda, out):
    graph = torch.cuda.CUDAGraph()
    torch.cuda.init()
    with tracelamp.profile(out):
        cuda.launch("unfinished")
        thread = threading.Thread(target=graph.capture_begin)
        thread.start()
        thread.join()
    assert cuda.abuses == []
    assert "no-device-events" in findings(tracelamp.load(out))


@pytest.mark.parametrize("edge", ["open", "pause", "close"])
def test_a_stuck_device_does_not_hold_the_job(cuda, out, monkeypatch, edge):
    monkeypatch.setattr(devices, "_PATIENCE_SECONDS", 0.2)
    cuda.launch("collective")
    if edge == "open":
        cuda.unstuck.clear()
    with tracelamp.profile(out) as recorder:
        cuda.unstuck.clear()
        torch.ones(2).sin()
        if edge == "pause":
            recorder.pause()
            recorder.resume()
    run = tracelamp.load(out)
    assert findings(run, "error") == {"device-stuck": 1}
    assert "aten::sin" in times(run, "op")


def test_where_no_thread_can_start_the_wait_is_made_in_place(cuda, out, monkeypatch):
    """As at the exit of Python 3.12."""

    def refuse(*given):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(devices, "_thread", types.SimpleNamespace(start_new_thread=refuse))
    torch.cuda.init()
    with tracelamp.profile(out):
        cuda.launch("work")
    assert kernels(tracelamp.load(out)) == {"work"}


def test_a_script_with_no_modules_gets_operators_and_kernels_once_it_uses_the_device(cuda, out):
    with tracelamp.profile(out, skip=3, steps=5):
        assert cuda.sessions == []
        cuda.launch("first")  # torch runs its callbacks here, before it counts as initialised.
        torch.ones(2).sin()
    assert [session.activities for session in cuda.sessions] == [{KINDS.CPU, KINDS.CUDA}]
    run = tracelamp.load(out)
    assert (kernels(run), "aten::sin" in times(run, "op", "host")) == ({"first"}, True)
    assert "operators-not-started" not in findings(run)


def test_the_jobs_syncs_are_recorded_as_sync_events(cuda, out, monkeypatch):
    asked, real = [], torch._C._profiler._ExperimentalConfig
    monkeypatch.setattr(
        torch._C._profiler,
        "_ExperimentalConfig",
        lambda **options: (real(**options), asked.append(options))[0],
    )
    torch.cuda.init()
    with tracelamp.profile(out):
        cuda.launch("work")
        torch.cuda.synchronize()
    assert asked == [
        {"enable_cuda_sync_events": True, "disable_external_correlation": False, "trace_only": True}
    ]
    names = tracelamp.load(out).sql("SELECT name FROM spans WHERE name LIKE '%Sync%' ORDER BY name")
    assert names.rows() == [("Context Sync",), ("cudaDeviceSynchronize",)]
