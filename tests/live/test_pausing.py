"""One contract for pausing, which every real backend passes, alone and together."""

import re
import threading
import time
import types
from pathlib import Path

import pytest
import torch
from support import Script, findings, folded, steps_of, times

import tracelamp
from tracelamp.capture.frameworks.torch.backend import TorchBackend
from tracelamp.capture.policy import window as limits
from tracelamp.capture.policy.request import Request

# Each case is a run of its own in one process, since starting the frameworks is the slow part.
CONTRACT = """
    import sys, threading, time
    import tracelamp

    backends = sys.argv[1].split("+")
    if "torch" in backends:
        import torch
    if "jax" in backends:
        import jax, jax.numpy as jnp
        x = jnp.ones((300, 300))
        jitted = {name: jax.jit(getattr(jnp, name)) for name in ("sin", "cos", "tanh")}
        jax.block_until_ready([function(x) for function in jitted.values()])

    def work(name):
        if "torch" in backends:
            getattr(torch.ones(9), name)()
        if "jax" in backends:
            return jitted[name](x)

    def elsewhere(function, *arguments):
        thread = threading.Thread(target=function, args=arguments)
        thread.start()
        thread.join()

    def case(name, activities, call):
        with tracelamp.profile(name) as recorder, recorder.step(), tracelamp.span("across"):
            kept = work("sin")  # before
            time.sleep(0.01)
            call(recorder.pause, *activities)
            call(recorder.pause, *activities)
            kept = work("cos")  # paused
            time.sleep(0.25)  # slept
            call(recorder.resume, *activities)
            call(recorder.resume)
            kept = work("tanh")  # after

    here = lambda function, *arguments: function(*arguments)
    for name in ("ops", "device", "python", "memory", "ops+python"):
        case(name, name.split("+"), here)
    case("all", (), here)
    case("from-a-thread", (), elsewhere)
    elsewhere(case, "on-a-thread", (), here)
"""
EVERYTHING = ["all", "from-a-thread", "on-a-thread"]


@pytest.fixture(scope="module", params=["lines", "torch", "jax", "torch+jax"])
def contract(request, tmp_path_factory):
    script = Script(tmp_path_factory.mktemp("contract"), CONTRACT)
    done = script.bare(arguments=[request.param])
    assert (done.returncode, done.stderr) == (0, "")
    script.backends = request.param.split("+")
    return script


def test_paused_work_is_absent_and_the_rest_present(contract):
    for case in [*EVERYTHING, "ops", "device", "python", "memory", "ops+python"]:
        run = tracelamp.load(contract.folder / case)
        paused = {"ops", "device", "python"} if case in EVERYTHING else set(case.split("+"))
        if "torch" in contract.backends:
            ops = times(run, "op", "host")
            assert {"aten::sin", "aten::tanh"} <= ops.keys(), case
            assert ("aten::cos" in ops) == ("ops" not in paused), case
        if "jax" in contract.backends:
            ops = times(run, "op", "device")
            assert {"sin", "tanh"} <= ops.keys(), case
            assert ("cos" in ops) == ("device" not in paused), case
        lines = {line for (line,) in run.sql("SELECT line FROM stacks").iter_rows()}
        assert {contract.line("before"), contract.line("after")} <= lines, case
        assert (contract.line("slept") in times(run, "line", "host")) == ("python" not in paused), case
        assert findings(run, "error") == {}, case
        assert set(run.sql("SELECT activity FROM pauses")["activity"]) - {"memory"} == paused - {"memory"}


@pytest.mark.parametrize("case", EVERYTHING)
def test_paused_time_is_in_no_step_and_no_total(contract, case, tmp_path):
    run = tracelamp.load(contract.folder / case)
    (rank,) = run.report()["ranks"]
    (step,) = rank["steps"]
    assert step["paused_ns"] >= 250e6
    assert times(run, "step", "host")["0"] == pytest.approx(step["duration_ns"], abs=1e6)
    wall = run.sql("SELECT duration_ns FROM spans WHERE name = 'across'").item()
    assert step["duration_ns"] + step["paused_ns"] == pytest.approx(wall, rel=0.1)
    if "jax" in contract.backends:
        assert rank["device"]["span_ns"] < wall - 240e6
    for mark in ("before", "after"):
        assert any(
            "across" in stack and contract.line(mark) in stack
            for stack in folded(run, tmp_path, metric="host")
        )


def test_a_finding_says_how_each_backend_paused(contract):
    def said(case):
        (found,) = (at for at in tracelamp.load(contract.folder / case).findings if at["code"] == "paused")
        return found["message"]

    assert "python switched off" in said("all")
    assert "python switched off" in said("from-a-thread")
    assert "python masked" in said("on-a-thread")
    assert ("torch's ops switched off" in said("all")) == ("torch" in contract.backends)
    assert ("jax's device masked" in said("all")) == ("jax" in contract.backends)
    for trace in (contract.folder / "all").glob("*/*/torch.trace.json"):
        assert "aten::cos" not in trace.read_text()


def test_both_line_tracers_pause_in_one_frame_and_resume_in_another(tmp_path, python):
    script = Script(
        tmp_path,
        """
        import time, torch
        from tracelamp.capture.session import Session
        steer = lambda command: Session.current.commands.answer({"command": command})
        def pausing():
            steer("pause")
        def resuming():
            torch.ones(2).cos()
            steer("resume")
            torch.ones(2).exp()  # inner
        pausing()
        resuming()  # caller
        torch.ones(2).sin()  # outer
        """,
    )
    run = script.record(python=python)
    owners = times(run, "op,line")
    assert {("aten::exp", script.line("inner")), ("aten::sin", script.line("outer"))} <= owners.keys()
    assert "aten::cos" not in times(run, "op")
    (stack,) = (stack for stack in folded(run, tmp_path) if stack.endswith("aten::exp"))
    assert stack.split(";")[0] == f"<module> ({script.line('caller')})"
    assert len(stack.split(";")) == 3


def test_steps_that_are_paused_throughout_are_passed_over(tmp_path):
    with tracelamp.profile(tmp_path, skip=1, steps=3) as recorder:
        for number in range(9):
            (recorder.pause if number in (2, 3) else recorder.resume)()
            with recorder.step():
                torch.ones(2).sin()
    assert steps_of(tracelamp.load(tmp_path)) == [1, 4, 5]


def test_a_long_pause_closes_the_window_and_resuming_opens_another(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LONG_PAUSE_NS", 0)
    with tracelamp.profile(tmp_path) as recorder:
        for number in range(6):
            with recorder.step():
                if number == 4:
                    assert not torch.autograd._profiler_enabled()
                    recorder.resume()
                torch.ones(2).sin()
                if number == 1:
                    recorder.pause()
    run = tracelamp.load(tmp_path)
    assert run.sql('SELECT step, "window" FROM steps').rows() == [(0, 0), (1, 0), (4, 1), (5, 1)]
    assert run.sql("SELECT count(*) FROM spans WHERE name = 'aten::sin'").item() == 4
    assert "closed for a long pause" in next(at["message"] for at in run.findings if at["code"] == "paused")


def test_a_pause_inside_backward_and_a_torch_span_across_one(tmp_path):
    weight = torch.ones(2, requires_grad=True)
    with tracelamp.profile(tmp_path) as recorder, torch.profiler.record_function("theirs"):
        hidden = weight.sin()
        hidden.register_hook(lambda gradient: recorder.pause())
        hidden.tanh().sum().backward()
        time.sleep(0.2)
        recorder.resume()
        torch.ones(2).erf()
    run = tracelamp.load(tmp_path)
    ops = times(run, "op")
    assert {"aten::tanh_backward", "aten::erf"} <= ops.keys()
    assert "aten::cos" not in ops
    assert "theirs;" in next(stack for stack in folded(run, tmp_path) if stack.endswith("aten::erf"))
    wall = run.sql("SELECT duration_ns FROM spans WHERE name = 'theirs'").item()
    assert sum(ops.values()) < wall - 150e6


def test_pausing_from_many_threads_at_once(tmp_path):
    with tracelamp.profile(tmp_path) as recorder:
        threads = [
            threading.Thread(target=lambda: [(recorder.pause(), recorder.resume()) for _ in range(200)])
            for _ in range(3)
        ]
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            torch.ones(2).sin()
        torch.ones(2).erf()
    run = tracelamp.load(tmp_path)
    assert "aten::erf" in times(run, "op")
    assert findings(run, "error") == {}


def test_a_wrong_activity_is_a_finding_and_pauses_nothing(tmp_path):
    with tracelamp.profile(tmp_path) as recorder:
        recorder.pause("gpu", 3)
        torch.ones(2).sin()
    recorder.pause()
    run = tracelamp.load(tmp_path)
    assert "aten::sin" in times(run, "op")
    assert findings(run) == {"unknown-activity": 2}


def test_the_device_switch_is_called_as_the_installed_torch_defines_it(monkeypatch, capfd):
    """With no device it switches nothing, but torch checks the arguments and prints any complaint."""
    stubs = (Path(torch.__file__).parent / "_C" / "_autograd.pyi").read_text()
    assert re.search(
        r"def _toggle_collection_dynamic\(\s*enable: bool,\s*activities: set\[ProfilerActivity\]", stubs
    )
    real, calls, kinds = torch.autograd._toggle_collection_dynamic, [], torch.profiler.ProfilerActivity
    monkeypatch.setattr(
        torch.autograd, "_toggle_collection_dynamic", lambda *given: (calls.append(given), real(*given))
    )
    backend = TorchBackend(
        torch, Request.checked(whole_block=True), job_is_profiling=False, device_may_come_later=False
    )
    backend.start(types.SimpleNamespace())
    assert backend.switch_off(frozenset({"device"})) == set()
    assert backend.switch_off(frozenset({"ops", "device"})) == {"ops", "device"}
    assert backend.switch_off(frozenset({"ops"})) == {"ops"}
    backend.stop()
    assert calls == [(on, {kinds.CPU, kinds.CUDA, kinds.XPU}) for on in (False, True)]
    assert "Toggling" not in capfd.readouterr().err
    for device in (torch.cuda, torch.xpu):
        assert device.is_initialized() in (True, False)
        assert callable(device.synchronize) and callable(device._lazy_call)


@pytest.mark.parametrize("activities", [(), ("device",)])
@pytest.mark.parametrize("device", ["cuda", "xpu"])
def test_on_hardware_paused_kernels_are_absent(tmp_path, device, activities):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    x = torch.ones(512, 512, device=device)
    with tracelamp.profile(tmp_path) as recorder:
        x.sin()
        recorder.pause(*activities)
        x.cos()
        recorder.resume()
        x.tanh()
    run = tracelamp.load(tmp_path)
    assert set(times(run, "op", "device")) == {"aten::sin", "aten::tanh"}
    assert findings(run, "error") == {}


def test_a_resume_inside_backward_takes_effect_by_the_next_step(tmp_path):
    import torch

    weight = torch.ones(4, requires_grad=True)
    with tracelamp.profile(tmp_path / "out") as recorder:
        for number in range(4):
            with recorder.step():
                if number == 1:
                    recorder.pause()
                result = weight.cos()
                if number == 1:
                    result.register_hook(lambda _: recorder.resume())
                result.sum().backward()
    run = tracelamp.load(tmp_path / "out")
    assert sorted(str(step) for op, step in times(run, "op,step") if op == "aten::sum") == ["0", "2", "3"]
    assert findings(run) == {"resumed-late": 1}
