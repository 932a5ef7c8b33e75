"""CUDA graphs, written by hand and made by torch.compile."""

import statistics

import torch
from harness.rows import NEEDS_GPU, equal, holds, ratio
from jobs.device import DEVICE, HALF, compiled, filled, graphed, mean_step_ns, sized, square
from torch import nn

import tracelamp
from checks.reading import codes, marked, nothing_lost, report, steps_of, top
from checks.recording import STEPS, periods_match, record_with_events

HERE = "checks/graphs.py"


def _replayed(run, steps):
    """Each of that many steps has a graph's kernels, and as many as any other."""
    counts = [row["count"] for row in top(run, "step,call") if "GraphLaunch" in row["call"]]
    is_even = len(counts) == steps and len(set(counts)) == 1
    return holds("replayed kernels by step", f"{steps} equal counts", counts, is_even, on_cpu=NEEDS_GPU)


def replays_as_steps(folder):
    """Nothing marks steps here. The optimizer runs in the warm-up and the capture, and never again."""
    run, width = folder / "run", sized(8192, 128)
    model = nn.Linear(width, width, device=DEVICE, dtype=HALF)
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=1e-4), filled(2 * width, width)

    def train():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    with tracelamp.profile(run, skip=3, steps=STEPS):
        replay = graphed(train)
        for _ in range(12):
            replay()
    unrecorded, found = mean_step_ns(replay, 10), report(run)
    periods = [step["period_ns"] for step in steps_of(found)]
    yield nothing_lost(found)
    yield equal("steps", STEPS, len(periods), on_cpu=NEEDS_GPU)
    yield _replayed(run, STEPS)
    yield ratio(
        "period over an unrecorded replay",
        statistics.median(periods or [0]),
        unrecorded,
        0.9,
        1.1,
        on_cpu=NEEDS_GPU,
    )


def captured_lines(folder):
    """The window holds the capture too, so replayed kernels can be given its lines."""
    run, matrix = folder / "run", square()

    def work():
        product = matrix @ matrix  # captured matmul
        product.sin()  # captured sine

    with tracelamp.profile(run) as recorder:
        replay = graphed(work)
        for _ in range(STEPS):
            with recorder.step():
                replay()
    found = report(run)
    yield nothing_lost(found)
    yield _replayed(run, STEPS)
    owners = {
        f"{row['op']} at {row['line']}" for row in top(run, "op,line,call") if "GraphLaunch" in row["call"]
    }
    expected = [
        f"aten::mm at {marked(HERE, 'captured matmul')}",
        f"aten::sin at {marked(HERE, 'captured sine')}",
    ]
    yield equal("their owners", expected, sorted(owners), on_cpu=NEEDS_GPU)
    yield equal(
        "findings on graphs", [], [code for code in codes(found) if "graph-capture" in code], on_cpu=NEEDS_GPU
    )


def reduce_overhead(folder):
    run, matrix = folder / "run", square()
    layers = compiled(lambda x: ((x @ x).relu() @ x).relu() @ x, mode="reduce-overhead")

    def step():
        torch.compiler.cudagraph_mark_step_begin()
        layers(matrix)

    between_events = record_with_events(run, step)
    found = report(run)
    yield nothing_lost(found)
    yield _replayed(run, STEPS)
    yield periods_match(found, between_events)
