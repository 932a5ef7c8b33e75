"""Steps in jobs that capture and replay graphs themselves. torch's graph classes are real, and the device a stand-in."""

import pytest
import torch
from support import findings, manifests, steps_of, times
from torch import nn

import tracelamp
from tracelamp.capture.policy.request import Request
from tracelamp.capture.session import Session


@pytest.fixture
def as_under_run(cuda, out):
    """Records a function as `tracelamp run` would a script. Gives the run, its source of steps, and their count."""

    def record(job, **options):
        session = Session(out, Request.checked(whole_block=False, **options), automatic=False)
        session.start(record_now=True)
        try:
            job()
        finally:
            session.stop()
        (manifest,) = manifests(out)
        return tracelamp.load(out), manifest["step_source"], manifest["steps_seen"]

    torch.cuda.init()
    return record


class Trainer:
    def __init__(self):
        self.model, self.batch = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), torch.ones(2, 4)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)

    def backward(self):
        self.model(self.batch).sum().backward()

    def step(self):
        self.backward()
        self.optimizer.step()


def captured(work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph


def repeat(work, count):
    for _ in range(count):
        work()


def replays_by_step(run):
    counted = run.top("step,kernel", metric="device").filter(kernel="replayed")
    return sorted((int(step), calls) for step, calls in counted.select("step", "count").rows())


@pytest.mark.parametrize("warm_ups", [0, 3, 11])
def test_each_replay_of_a_whole_training_step_is_a_step(as_under_run, warm_ups):
    def job():
        trainer = Trainer()
        repeat(trainer.step, warm_ups)
        repeat(captured(trainer.step).replay, 12)

    run, source, count = as_under_run(job)
    assert (source, count) == ("optimizer", warm_ups + 12)
    assert replays_by_step(run) == [(step, 1) for step in steps_of(run)]
    assert (len(steps_of(run)), "steps-before-graph" in findings(run)) == (5, False)
    in_steps = {op for op, step in times(run, "op,step", "host") if str(step).isdigit()}
    assert "aten::addmm" not in in_steps, "the capture is set-up"


def test_steps_that_were_asked_for_are_kept_though_they_are_eager(as_under_run):
    def job():
        trainer = Trainer()
        repeat(trainer.step, 4)
        repeat(captured(trainer.step).replay, 12)

    run, _, _ = as_under_run(job, skip=1, steps=2)
    assert (steps_of(run), findings(run)["steps-before-graph"]) == ([1, 2], 1)


def test_with_the_optimizer_outside_the_graph_several_replays_make_a_step(as_under_run):
    def job():
        trainer = Trainer()
        repeat(trainer.step, 11)
        graph = captured(trainer.backward)
        for _ in range(12):
            repeat(graph.replay, 2)
            trainer.optimizer.step()

    run, source, count = as_under_run(job)
    assert (source, count) == ("optimizer", 23)
    assert replays_by_step(run) == [(step, 2) for step in range(14, 19)]
    assert "replays-not-steps" not in findings(run)


def test_a_step_split_over_two_graphs_is_one_step(as_under_run):
    def job():
        trainer = Trainer()
        repeat(trainer.step, 3)
        graphs = [captured(trainer.backward), captured(trainer.optimizer.step)]
        repeat(lambda: [graph.replay() for graph in graphs], 12)

    run, _, count = as_under_run(job)
    assert (count, replays_by_step(run)) == (15, [(step, 2) for step in range(3, 8)])


def test_graphed_callables_leave_the_steps_to_the_optimizer(as_under_run):
    def job():
        trainer = Trainer()
        torch.cuda.make_graphed_callables(trainer.model, (trainer.batch,))
        repeat(trainer.step, 12)

    run, source, count = as_under_run(job)
    assert (source, count) == ("optimizer", 12)
    assert replays_by_step(run) == [(step, 2) for step in range(3, 8)]


def test_each_replay_of_a_models_call_is_a_step_whichever_graph_holds_it(as_under_run):
    @torch.no_grad()
    def job():
        model = nn.Linear(4, 4)
        repeat(lambda: model(torch.ones(4)), 3)
        graphs = [captured(lambda size=size: model(torch.ones(size, 4))) for size in (1, 2)]
        repeat(lambda: [graph.replay() for graph in graphs], 6)

    run, source, count = as_under_run(job)
    assert (source, count) == ("module", 15)
    assert replays_by_step(run) == [(step, 1) for step in range(3, 8)]


def test_with_no_model_the_first_graph_marks_steps(as_under_run):
    def job():
        graphs = [captured(torch.ones(2).sin), captured(torch.ones(2).cos)]
        repeat(lambda: [graph.replay() for graph in graphs], 12)

    run, source, count = as_under_run(job)
    assert (source, count) == ("graph", 12)
    assert replays_by_step(run) == [(step, 2) for step in range(3, 8)]


def test_a_block_around_the_replays_alone_has_steps(cuda, out):
    graph = captured(Trainer().step)
    with tracelamp.profile(out):
        repeat(graph.replay, 3)
    assert replays_by_step(tracelamp.load(out)) == [(0, 1), (1, 1), (2, 1)]


def test_replays_that_cannot_be_told_to_be_steps_are_a_finding(as_under_run):
    @torch.no_grad()
    def job():
        model = nn.Linear(4, 4)
        repeat(lambda: model(torch.ones(4)), 3)
        repeat(captured(lambda: model.forward(torch.ones(4))).replay, 12)

    run, _, _ = as_under_run(job)
    assert findings(run)["replays-not-steps"] == 1


def test_a_failed_capture_raises_in_the_job_and_holds_no_window_open(cuda, out, monkeypatch):
    def fail(graph, **options):
        raise RuntimeError("planted")

    monkeypatch.setattr(torch._C._CUDAGraph, "capture_begin", fail)
    graph, replay = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph.replay
    with tracelamp.profile(out, skip=0, steps=1) as recorder:
        with recorder.step(), pytest.raises(RuntimeError, match="planted"):
            graph.capture_begin()
        assert not torch.autograd._profiler_enabled()
    assert torch.cuda.CUDAGraph.replay is replay
