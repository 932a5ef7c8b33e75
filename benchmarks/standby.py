"""What a job pays for being watched: time a step in standby, and memory over many steps and windows."""

import gc
import os
import statistics
import tempfile
import time
from contextlib import nullcontext

import psutil
import torch
from common import Targets

import tracelamp

ROUNDS = 15
STEPS_A_TURN = 4000


def resident_mb():
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def per_step(step, recorder=None):
    began = time.perf_counter()
    for _ in range(STEPS_A_TURN):
        step(recorder)
    return (time.perf_counter() - began) / STEPS_A_TURN


def jobs():
    """Steps with next to no work in them, so that microseconds show."""
    model, x = torch.nn.Linear(1, 1), torch.ones(1)

    def explicit(recorder):
        with recorder.step("decode", batch_size=8, tokens=8) if recorder else nullcontext():
            pass

    def inference(recorder):
        with torch.no_grad():
            model(x)

    yield "recorder.step()", explicit, {}
    yield "recorder.step(), with --on-slow", explicit, {"on_slow": 3}
    yield "a module call", inference, {}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    yield "an optimizer", lambda recorder: optimizer.step(), {}


def standby_cost(scratch, targets):
    for name, step, options in jobs():
        costs = []
        for _ in range(ROUNDS):
            before = per_step(step)
            with tracelamp.profile(tempfile.mkdtemp(dir=scratch), standby=True, **options) as recorder:
                watched = per_step(step, recorder)
            costs.append(watched - statistics.mean([before, per_step(step)]))
        targets.hold(
            f"microseconds a step in standby, marked by {name}", statistics.median(costs) * 1e6, at_most=20
        )


def memory(scratch, targets):
    with tracelamp.profile(tempfile.mkdtemp(dir=scratch), standby=True) as recorder:
        sizes = []
        for steps in (20_000, 100_000):
            for _ in range(steps):
                with recorder.step():
                    time.sleep(0)
            sizes.append(resident_mb())
        targets.hold("MB grown over 100,000 steps", sizes[1] - sizes[0], at_most=2)

    model = torch.nn.TransformerEncoderLayer(32, 2, 64)
    optimizer = torch.optim.AdamW(model.parameters())

    def train(steps):
        for _ in range(steps):
            model(torch.ones(8, 2, 32)).sum().backward()
            optimizer.step()

    with tracelamp.profile(tempfile.mkdtemp(dir=scratch), skip=1, steps=5, every=6):
        train(6 * 10)
        first = resident_mb()
        train(6 * 50)
        targets.hold("MB grown over 50 windows", resident_mb() - first, at_most=5)


def main():
    os.environ["KINETO_LOG_LEVEL"] = "6"
    torch.set_num_threads(1)
    targets = Targets()
    with tempfile.TemporaryDirectory() as scratch:
        standby_cost(scratch, targets)
        memory(scratch, targets)
    targets.exit()


if __name__ == "__main__":
    main()
