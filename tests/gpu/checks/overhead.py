"""What recording costs, beside the bare job and torch.profiler. They take turns, as a machine's speed drifts."""

import statistics
import tempfile
from contextlib import nullcontext
from pathlib import Path

import torch
from harness.rows import NEEDS_GPU, ratio
from jobs.device import DEVICE, filled, matmuls, mean_step_ns, sized, square
from torch import nn

import tracelamp
from checks.reading import nothing_lost, report

ROUNDS, STEPS = sized(11, 3), sized(8, 3)


def _by_turns(step):
    """Each variant's step in each round, and the report of one recording, lest an empty one pass for cheap."""
    variants = {
        "bare": nullcontext,
        "standby": lambda run: tracelamp.profile(run, standby=True),
        "torch.profiler": lambda run: torch.profiler.profile(with_stack=True, record_shapes=True),
        "recorded": tracelamp.profile,
    }
    times = {name: [] for name in variants}
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        for turn in range(ROUNDS):
            for name, variant in variants.items():
                with variant(run := Path(scratch, f"{name}-{turn}")):
                    step()
                    times[name].append(mean_step_ns(step, STEPS))
        return times, report(run)


def _typical(times, variant, peer):
    """Their two times in the round whose ratio is the median."""
    pairs = sorted(zip(times[variant], times[peer], strict=True), key=lambda pair: pair[0] / pair[1])
    return pairs[len(pairs) // 2]


def dispatch_bound(folder):
    """A transformer so narrow that its time goes to Python and launches, the worst case for a tracer."""
    layers = (nn.TransformerEncoderLayer(32, 2, 64, batch_first=True) for _ in range(sized(4, 2)))
    model, batch = nn.Sequential(*layers).to(DEVICE), filled(2, 16, 32, dtype=torch.float32)
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    mean_step_ns(step, STEPS)
    untouched = statistics.median(mean_step_ns(step, STEPS) for _ in range(ROUNDS))
    times, found = _by_turns(step)
    yield nothing_lost(found)
    yield ratio("recorded step over torch.profiler's", *_typical(times, "recorded", "torch.profiler"), 0, 1.1)
    yield ratio("step in standby over bare", *_typical(times, "standby", "bare"), 0, 1.05)
    after = statistics.median(times["bare"])
    # On a GPU this check starts a process, and CUPTI stays attached to that from the first window on.
    yield ratio("bare step after windows over before any", after, untouched, 0, 1.1, on_cpu=NEEDS_GPU)


def device_bound(folder):
    matrix = square()
    times, found = _by_turns(lambda: matmuls(matrix, 8))
    yield nothing_lost(found)
    yield ratio("recorded step over bare", *_typical(times, "recorded", "bare"), 0, 1.05, on_cpu=NEEDS_GPU)
