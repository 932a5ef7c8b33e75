"""Switching collection off and on: what ran meanwhile is left out, and nothing after it is lost."""

import time

import torch
from harness.rows import NEEDS_GPU, equal, holds
from jobs.device import filled, runtime

import tracelamp
from checks.reading import calls, codes, marked, nothing_lost, report, steps_of, top

HERE, STEPS = "checks/pausing.py", 4


def _pausing(run, activities, *, on_cpu):
    x = filled(1 << 16, dtype=torch.float32)
    with tracelamp.profile(run, skip=2, steps=STEPS) as recorder:
        for _ in range(2 + STEPS):
            with recorder.step():
                x.sin()  # before
                recorder.pause(*activities)
                x.cos()  # paused
                recorder.resume(*activities)
                x.exp()  # after
    found = report(run)
    yield nothing_lost(found)
    yield holds("findings", "paused", codes(found), "paused" in codes(found), on_cpu=on_cpu)
    yield equal("work before the pause", [f"{STEPS} at {marked(HERE, 'before')}"], calls(run, "aten::sin"))
    # By line, since a kernel that leaked while operators were off would have no operator.
    lines = {row["line"] for row in top(run, "line")}
    leaked = sorted(lines & {marked(HERE, "paused"), "[no line]", "[no launch]"})
    yield equal("work in the pause", [], leaked, on_cpu=on_cpu)
    yield equal("work after it", [f"{STEPS} at {marked(HERE, 'after')}"], calls(run, "aten::exp"))


def everything(folder):
    yield from _pausing(folder / "run", (), on_cpu=None)


def device_only(folder):
    yield from _pausing(folder / "run", ("device",), on_cpu=NEEDS_GPU)
    operators = calls(folder / "run", "aten::cos", "--metric", "host")
    yield equal("operators in the pause", [f"{STEPS} at {marked(HERE, 'paused')}"], operators)


def later_windows(folder):
    """Some releases of CUPTI are said to drop a window's first kernels after an idle spell."""
    run, x = folder / "run", filled(1 << 16, dtype=torch.float32)
    with tracelamp.profile(run, skip=2, steps=2, every=4) as recorder:
        for number in range(13):
            with recorder.step():
                for _ in range(10):
                    x.sin()  # each window
                if number % 4 == 0:
                    runtime.synchronize()
                    time.sleep(0.25)
    found = report(run)
    yield nothing_lost(found)
    yield equal("steps", [2, 3, 6, 7, 10, 11], [step["step"] for step in steps_of(found)])
    yield equal("work in them", [f"60 at {marked(HERE, 'each window')}"], calls(run, "aten::sin"))
