"""`tracelamp.profile` in this process, with real torch."""

import asyncio
import copy
import enum
import gc
import pickle
import signal
import sys
import threading
import time
import types
import weakref

import pytest
import torch
from support import findings, folded, steps_of, times
from torch import nn

import tracelamp
from tracelamp.capture.frameworks.torch import backend as torch_backend


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


def trainer(optimizer=torch.optim.SGD):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    return model, optimizer(model.parameters(), lr=0.01)


def train(model, *optimizers, steps, accumulate=1):
    for _ in range(steps):
        for _ in range(accumulate):
            model(torch.ones(4)).sum().backward()
        for optimizer in optimizers:
            optimizer.step()


def calls(run, name):
    return dict(run.top("op").select("op", "count").iter_rows()).get(name, 0)


@pytest.mark.parametrize("skip", [0, 1, 2, 5])
def test_skip_and_steps_choose_exactly_those_steps(out, skip):
    model, optimizer = trainer()
    with tracelamp.profile(out, skip=skip, steps=3):
        train(model, optimizer, steps=10)
    run = tracelamp.load(out)
    assert steps_of(run) == [skip, skip + 1, skip + 2]
    assert calls(run, "aten::tanh") == 3
    assert findings(run) == {}


def test_accumulation_and_a_second_optimizer_are_inside_one_step(out):
    model, first = trainer()
    second = torch.optim.Adam(model.parameters())
    with tracelamp.profile(out, skip=2, steps=2):
        train(model, first, second, steps=6, accumulate=4)
    run = tracelamp.load(out)
    assert steps_of(run) == [2, 3]
    assert calls(run, "aten::tanh") == 8


def test_an_optimizer_that_calls_its_parent_marks_one_step(out):
    class Child(torch.optim.SGD):
        def step(self):
            super().step()

    trainer()
    model, optimizer = trainer(Child)
    with tracelamp.profile(out):
        train(model, optimizer, steps=3)
    assert steps_of(tracelamp.load(out)) == [0, 1, 2]


def test_with_no_optimizer_the_outermost_module_marks_steps(out):
    model, transform, loss = trainer()[0], nn.Identity(), nn.MSELoss()
    with tracelamp.profile(out, skip=2, steps=3), torch.no_grad():
        for _ in range(8):
            loss(model(transform(transform(torch.ones(4)))), torch.ones(4))
    run = tracelamp.load(out)
    assert steps_of(run) == [2, 3, 4]
    assert calls(run, "aten::tanh") == 3


def test_evaluation_before_training_does_not_use_up_the_window(out):
    model, optimizer = trainer()
    with tracelamp.profile(out, skip=2, steps=2):
        with torch.no_grad():
            for _ in range(10):
                model(torch.ones(4))
        train(model, optimizer, steps=5)
    run = tracelamp.load(out)
    assert steps_of(run) == [2, 3]
    assert calls(run, "aten::tanh_backward") == 2


def test_explicit_steps_beat_detection_and_carry_stages(out):
    stages = ["Train", enum.Enum("Mode", "EVAL").EVAL, None, True]
    model, optimizer = trainer()
    with tracelamp.profile(out) as recorder:
        for stage in stages:
            with recorder.step(stage=stage), recorder.step():
                train(model, optimizer, steps=2)
        torch.ones(2).erf()
    run = tracelamp.load(out)
    assert [step["stage"] for step in run.report()["ranks"][0]["steps"]] == ["train", "eval", None, None]
    assert findings(run) == {"bad-label": 1}
    assert ("[no step]", "aten::erf") in times(run, "step,op")
    assert calls(tracelamp.load(out, stage="eval"), "aten::tanh") == 2


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_fewer_steps_than_the_skip_still_give_a_profile(out, steps):
    model, optimizer = trainer()
    with tracelamp.profile(out, skip=3, steps=2):
        train(model, optimizer, steps=steps)
    run = tracelamp.load(out)
    assert steps_of(run) == [0, 1][:steps]
    assert findings(run) == {"warm-up-only": 1}


def test_spans_name_regions_and_may_straddle_the_window(out, tmp_path):
    @tracelamp.span("decorated")
    def decorated():
        torch.ones(2).erf()

    @tracelamp.span("awaited")
    async def awaited():
        await asyncio.sleep(0)
        torch.ones(2).exp()

    with tracelamp.span("epoch"), tracelamp.profile(out):
        with tracelamp.span("augment"):
            torch.ones(2).sin()
            torch.ones(2).cos()
        decorated()
        asyncio.run(awaited())
        with tracelamp.span(3):
            pass
    run = tracelamp.load(out)
    stacks = {stack.rpartition(";")[2]: stack.split(";") for stack in folded(run, tmp_path)}
    assert {"epoch", "augment"} <= set(stacks["aten::sin"])
    assert stacks["aten::sin"][:-2] == stacks["aten::cos"][:-2]
    assert "decorated" in stacks["aten::erf"]
    assert "awaited" in stacks["aten::exp"]
    assert findings(run) == {"bad-label": 1}


def test_modules_of_a_model_that_is_never_called_and_of_twin_models(out):
    holder = nn.ModuleDict({"encoder": nn.Linear(2, 2), "heads": nn.ModuleList([nn.Linear(2, 2)])})
    twins = [nn.Linear(2, 2), nn.Linear(2, 2)]
    with tracelamp.profile(out):
        for module in (holder["encoder"], holder["heads"][0], *twins, nn.ReLU(), nn.ReLU()):
            module(torch.ones(2))
    assert set(times(tracelamp.load(out), "module")) == {
        "encoder",
        "heads.0",
        "Linear",
        "Linear#2",
        "ReLU",
        "[no module]",
    }


def test_models_of_one_class_are_called_what_the_job_calls_them(out):
    vae, critic = (nn.Sequential(nn.Linear(2, 2)) for _ in range(2))
    holder = types.SimpleNamespace(teacher=nn.Sequential(nn.Linear(2, 2)))
    with tracelamp.profile(out):
        for model in [holder.teacher]:
            model(critic(vae(torch.ones(2))))
    called = {module for module, op in times(tracelamp.load(out), "module,op") if op == "aten::linear"}
    assert called == {"vae.0", "critic.0", "teacher.0"}


def test_it_leaves_nothing_behind_in_the_job(out):
    def state():
        hooks = sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks
        handlers = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGURG)]
        patched = vars(nn.Module)["_compiled_call_impl"], torch.autograd.profiler._enable_profiler
        return sys.gettrace(), threading.getprofile(), len(hooks), handlers, patched, list(sys.meta_path)

    model, before = trainer()[0], state()
    pickled = pickle.dumps(sorted(vars(model)))
    with tracelamp.profile(out):
        model(torch.ones(4))
        assert pickle.dumps(sorted(vars(copy.deepcopy(model)))) == pickled
        assert torch.equal(torch.jit.trace(model, torch.ones(4))(torch.ones(4)), model(torch.ones(4)))
        brief = nn.Linear(2, 2)
        brief(torch.ones(2))
        gone = weakref.ref(brief)
        del brief
        gc.collect()
        assert gone() is None
    assert state() == before
    assert not torch.autograd._profiler_enabled()


@pytest.mark.parametrize(
    "arguments",
    [{"skip": -1}, {"steps": 0}, {"steps": 1.5}, {"skip": True}, {"max_seconds": 0}, {"max_mb": "9"}],
)
def test_a_wrong_argument_raises_at_once(out, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        tracelamp.profile(out, **arguments)


def test_a_run_is_never_overwritten_and_blocks_do_not_nest(out, tmp_path):
    with (
        tracelamp.profile(out),
        pytest.raises(ValueError, match="nested"),
        tracelamp.profile(tmp_path / "inner"),
    ):
        pass
    with pytest.raises(ValueError, match="never overwritten"):
        tracelamp.profile(out)


def test_an_exception_passes_through_and_the_profile_is_kept(out):
    with pytest.raises(KeyError), tracelamp.profile(out):
        torch.ones(2).sin()
        raise KeyError
    assert calls(tracelamp.load(out), "aten::sin") == 1


@pytest.mark.parametrize("budget", [{"max_seconds": 0.1}, {"max_mb": 0.5}])
def test_a_window_with_no_steps_ends_at_its_budget(out, budget):
    with tracelamp.profile(out, **budget):
        deadline = time.monotonic() + 60
        while torch.autograd._profiler_enabled() and time.monotonic() < deadline:
            torch.ones(2).sin()
        torch.ones(2).erf()
    run = tracelamp.load(out)
    assert findings(run) == {"budget-reached": 1}
    assert calls(run, "aten::sin") > 0
    assert calls(run, "aten::erf") == 0


def test_work_on_another_thread_is_a_finding(out):
    worker = threading.Thread(
        target=lambda: [torch.ones(300, 300) @ torch.ones(300, 300) for _ in range(30)], name="busy"
    )
    with tracelamp.profile(out):
        worker.start()
        worker.join()
    (found,) = (found for found in tracelamp.load(out).findings if found["code"] == "other-thread-missed")
    assert "busy" in found["message"]


def test_the_jobs_own_profiler_wins(out):
    with tracelamp.profile(out):
        torch.ones(2).sin()
        with torch.profiler.profile() as theirs:
            torch.ones(2).cos()
    assert "aten::cos" in {event.name for event in theirs.events()}
    run = tracelamp.load(out)
    assert calls(run, "aten::sin") == 1
    assert "other-profiler-active" in findings(run)


def test_inside_the_jobs_own_profiler_only_lines_are_recorded(out):
    with torch.profiler.profile() as theirs, tracelamp.profile(out):
        torch.ones(2).cos()
    assert "aten::cos" in {event.name for event in theirs.events()}
    run = tracelamp.load(out)
    assert findings(run) == {"other-profiler-active": 1}
    assert run.report()["coverage"]["line"] > 0.5


def test_time_whose_operators_were_not_recorded_is_not_called_python(out):
    matrix = torch.ones(512, 512)
    with torch.profiler.profile(), tracelamp.profile(out):
        for _ in range(30):
            matrix @ matrix
    verdict = tracelamp.load(out).report()["verdict"]
    assert "were not recorded" in verdict and "outside any operator" not in verdict


@pytest.mark.parametrize("action", ["start", "save"])
def test_a_backend_fault_is_a_finding_and_the_job_goes_on(out, monkeypatch, action):
    def fail(*arguments):
        raise RuntimeError("planted")

    monkeypatch.setattr(torch_backend.TorchBackend, action, fail)
    model, optimizer = trainer()
    with tracelamp.profile(out):
        train(model, optimizer, steps=2)
    run = tracelamp.load(out)
    assert findings(run) == {"profiler-fault": 1}
    assert steps_of(run) == [0, 1]


def test_a_folder_that_cannot_be_written_is_said_once(tmp_path, capsys):
    (tmp_path / "file").touch()
    model, optimizer = trainer()
    with tracelamp.profile(tmp_path / "file" / "run", skip=2, steps=1):
        train(model, optimizer, steps=4)
    assert capsys.readouterr().err.count("cannot write") == 1
    assert not torch.autograd._profiler_enabled()


def test_a_moved_hook_is_a_finding(out, monkeypatch):
    monkeypatch.delattr(sys.modules["torch.optim.optimizer"], "register_optimizer_step_post_hook")
    with tracelamp.profile(out):
        torch.ones(2).sin()
    assert findings(tracelamp.load(out)) == {"hook-unavailable": 1}


def test_a_device_whose_tracing_gives_nothing_is_an_error(out, monkeypatch):
    monkeypatch.setattr(torch_backend, "device_in_use", lambda torch: "xpu")
    with tracelamp.profile(out):
        torch.ones(2).sin()
    assert findings(tracelamp.load(out), "error") == {"no-device-events": 1}


def test_a_gpu_that_the_job_has_not_touched_is_left_alone(out, monkeypatch):
    monkeypatch.setattr("tracelamp.capture.frameworks.torch.framework.would_wake_a_gpu", lambda torch: True)
    model = trainer()[0]
    with tracelamp.profile(out, skip=5, steps=1):
        assert not torch.autograd._profiler_enabled()
        model(torch.ones(4))
        assert torch.autograd._profiler_enabled()
    assert calls(tracelamp.load(out), "aten::tanh") == 1


@pytest.mark.parametrize("device", ["cuda", "xpu"])
def test_on_hardware_kernels_have_lines(out, device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    model = nn.Linear(512, 512).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with tracelamp.profile(out, skip=2, steps=2):
        for _ in range(5):
            model(torch.ones(512, 512, device=device)).sum().backward()
            optimizer.step()
    run = tracelamp.load(out)
    assert run.report()["metric"] == "device"
    assert run.report()["coverage"]["line"] >= 0.95
    assert ("Linear", "backward") in times(run, "module,phase")
    assert findings(run, "error") == {}
