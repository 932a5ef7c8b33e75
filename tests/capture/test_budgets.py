"""The size budget, in each situation where no exact lines are there to estimate it from."""

import json
from types import SimpleNamespace

import pytest
from support import Script, findings

import tracelamp
from tracelamp.capture.runtime import heap

MAX_MB = 8
# Each case is a run of its own in one process, since starting a framework is the slow part.
CASES = """
    import sys, threading, time, tracelamp
    from dataclasses import replace

    def debugger(*arguments):
        return None

    def case(name, before=lambda: None, inside=lambda recorder: None, *, stepping=False, **request):
        before()
        profile = tracelamp.profile(name, max_mb=MAX_MB, max_seconds=100)
        profile._request = replace(profile._request, **request)
        with profile as recorder:
            inside(recorder)
            window, deadline = recorder._session.dispatcher.window, time.process_time() + 4
            while recorder._session.dispatcher.window is window and time.process_time() < deadline:
                work()
                time.sleep(0.001)  # The watchdog needs the GIL, which such a loop can keep from it on a busy machine.
                if stepping:
                    with recorder.step():
                        pass
        sys.settrace(None)
        sys.setprofile(None)
""".replace("MAX_MB", str(MAX_MB))
TORCH = """
    import torch
    from tracelamp.capture.runtime import heap

    def work():
        for _ in range(100):
            torch.ones(2).sin()

    case("debugger", lambda: sys.settrace(debugger))
    case("debugger-and-profiler", lambda: (sys.settrace(debugger), sys.setprofile(debugger)))
    case("debugger-arrives", inside=lambda recorder: sys.settrace(debugger))
    case("paused", inside=lambda recorder: recorder.pause("python"))
    case("left-out", left_out=["python"])
    worker = threading.Thread(target=case, args=["worker"], kwargs={"stepping": True, "left_out": ["python"]})
    worker.start()
    worker.join()

    def work():
        kept = [torch.ones(1 << 20) for _ in range(8)]
        time.sleep(0.02)
        return kept
    sys.settrace(debugger)
    with tracelamp.profile("tensors", max_mb=40):
        for _ in range(30):
            work()
    sys.settrace(None)

    def work():
        for _ in range(100):
            torch.ones(2).sin()
    heap._heap_reader = lambda: None
    case("no-glibc", left_out=["python"])
"""
JAX = """
    import jax, jax.numpy as jnp

    scan = jax.jit(lambda x: jax.lax.scan(lambda x, _: (jnp.sin(x @ x), None), x, length=200)[0])
    x = scan(jnp.ones((32, 32)))

    def work():
        scan(x).block_until_ready()

    case("jax", left_out=["python"], max_mb=1)
"""


def _run(tmp_path_factory, source):
    script = Script(tmp_path_factory.mktemp("budgets"), CASES + source)
    done = script.bare()
    assert done.returncode == 0, done.stderr
    return script.folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return _run(tmp_path_factory, TORCH)


def _window(run):
    (path,) = run.glob("*/manifest.json")
    (window,) = json.loads(path.read_text())["windows"]
    return window


@pytest.mark.parametrize(
    "case",
    ["debugger", "debugger-and-profiler", "debugger-arrives", "paused", "left-out", "worker", "no-glibc"],
)
def test_max_mb_holds_with_the_line_tracer_off(runs, case):
    window = _window(runs / case)
    assert window["ended_by"] == "budget"
    assert MAX_MB / 4 < window["size_bytes"] / 1e6 < MAX_MB * 5
    assert "budget-reached" in findings(tracelamp.load(runs / case))


def test_the_jobs_own_tensors_do_not_use_up_the_budget(runs):
    assert _window(runs / "tensors")["ended_by"] == "end"


def test_tensors_that_are_made_slowly_and_freed_quickly_do_not_add_up(monkeypatch):
    now = SimpleNamespace(seconds=0, heap_bytes=500e6)
    clocks = dict.fromkeys(("perf_counter", "process_time", "thread_time"), lambda: now.seconds)
    monkeypatch.setattr(heap, "time", SimpleNamespace(**clocks))
    monkeypatch.setattr(heap, "_heap_reader", lambda: lambda: now.heap_bytes)
    growth = heap.HeapGrowth()
    growth.bytes_while(True)
    for _ in range(20):
        for seconds, tensors in ((0.05, 32e6), (0.01, -32e6)):
            now.seconds += seconds
            now.heap_bytes += tensors + 100_000
            estimate = growth.bytes_while(True)
    assert estimate == 40 * 100_000


def test_max_mb_holds_for_xla_too(tmp_path_factory):
    window = _window(_run(tmp_path_factory, JAX) / "jax")
    assert window["ended_by"] == "budget" and window["size_bytes"] < 5e6
