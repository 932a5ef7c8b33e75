"""Jobs that do something awkward, which must neither be harmed nor misread."""

import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import Script, findings, folded, steps_of, times
from torch import nn

import tracelamp

X = torch.ones(4)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


def test_windows_never_open_or_close_where_torch_would_crash(tmp_path):
    source = """
    import torch, tracelamp
    from torch.utils.checkpoint import checkpoint
    model, x = torch.nn.Linear(4, 4), torch.ones(4, requires_grad=True)
    with tracelamp.profile("inside-a-function", skip=1, steps=2):
        for _ in range(8):
            [x + 1 for _ in range(3000)]
            checkpoint(model, x, use_reentrant=True).sum().backward()
    for weight in model.parameters():
        weight.register_post_accumulate_grad_hook(lambda _, own=torch.optim.SGD([weight], lr=0.1): own.step())
    with tracelamp.profile("inside-backward", skip=3, steps=2):
        for _ in range(8):
            model(x).sum().backward()
    """
    Script(tmp_path, source).record(env={"MALLOC_PERTURB_": "165", "MALLOC_MMAP_THRESHOLD_": "4096"})
    assert steps_of(tracelamp.load(tmp_path / "inside-a-function"))
    assert steps_of(tracelamp.load(tmp_path / "inside-backward")) == [3, 4]


def test_tensors_can_be_swapped(out):
    model = nn.Linear(4, 4)
    with tracelamp.profile(out), torch.no_grad():
        model(X)
        torch.utils.swap_tensors(model.weight, nn.Parameter(torch.zeros(4, 4)))
        assert torch.equal(model(X), model.bias)
    assert "window-cut" in findings(tracelamp.load(out), "info")


def test_a_job_that_chains_sigterm_handlers_finds_the_default(out):
    with tracelamp.profile(out):
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        assert signal.signal(signal.SIGTERM, signal.SIG_DFL) is signal.SIG_DFL


def test_the_budget_holds_with_a_thousand_files_open_and_inside_one_long_step(out):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2000), limits[1]))
    files = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
    with tracelamp.profile(out, skip=2, steps=1, max_seconds=0.5) as recorder:
        for number in range(3):
            with recorder.step():
                deadline = time.monotonic() + 30 * (number == 2)
                while torch.autograd._profiler_enabled() and time.monotonic() < deadline:
                    time.sleep(0.01)
    for file in files:
        os.close(file)
    run = tracelamp.load(out)
    assert (steps_of(run), findings(run)) == ([], {"budget-reached": 1})


def test_one_call_on_a_pool_thread_does_not_strand_the_window(out):
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with ThreadPoolExecutor(1) as pool, tracelamp.profile(out, skip=3, steps=2):
        pool.submit(model, X).result()
        for _ in range(6):
            model(X).sum().backward()
            optimizer.step()
    assert {step for step, op in times(tracelamp.load(out), "step,op") if op == "aten::linear"} == {"3", "4"}


def test_steps_on_another_thread_are_a_finding_and_not_empty_steps(out):
    def step():
        with recorder.step():
            X.sin()

    with ThreadPoolExecutor(1) as pool, tracelamp.profile(out) as recorder:
        step()
        pool.submit(step).result()
    run = tracelamp.load(out)
    assert steps_of(run) == [0]
    assert "other-thread-missed" in findings(run)


def test_an_encoder_that_runs_first_gives_way_to_its_model(out):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    with tracelamp.profile(out, skip=2, steps=2), torch.no_grad():
        model[0](X)
        for _ in range(6):
            model(X)
    assert steps_of(tracelamp.load(out)) == [2, 3]


@pytest.mark.parametrize("trains", [False, True])
def test_an_optimizer_that_is_unused_or_used_once_does_not_hide_the_steps(out, trains):
    model = nn.Linear(4, 4)
    once, usual = (torch.optim.SGD(model.parameters(), lr=0.1) for _ in range(2))
    with tracelamp.profile(out, skip=2, steps=2):
        if trains:
            once.step()
        for _ in range(20):
            loss = model(X).sum()
            if trains:
                loss.backward()
                usual.step()
    assert steps_of(tracelamp.load(out)) == [2, 3]


def test_a_span_on_a_generator_covers_its_work_and_not_its_consumers(out, tmp_path):
    @tracelamp.span("batches")
    def batches():
        yield X.sin()
        yield X.sin()

    with tracelamp.profile(out):
        assert len([batch.cos() for batch in batches()]) == 2
    inside = {
        stack.rpartition(";")[2] for stack in folded(tracelamp.load(out), tmp_path) if ";batches;" in stack
    }
    assert "aten::sin" in inside
    assert "aten::cos" not in inside
