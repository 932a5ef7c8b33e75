"""Records a step function in this process."""

from itertools import pairwise

from harness.rows import ratio
from jobs.device import elapsed_ns, recorded_event, runtime

import tracelamp
from checks.reading import steps_of

SKIP, STEPS, AFTER = 5, 5, 3


def record(run, step, **options):
    """Unrecorded steps surround the window, as in a real job, so that tracelamp can measure its own cost."""
    runtime.synchronize()
    with tracelamp.profile(run, skip=SKIP, steps=STEPS, **options) as recorder:
        for _ in range(SKIP + STEPS + AFTER):
            with recorder.step():
                step()
    runtime.synchronize()


def record_with_events(run, step):
    """For each step's number, the time from the CUDA event that ends the step before to the one that ends it."""
    events = []
    record(run, lambda: (step(), events.append(recorded_event())))
    return {number: elapsed_ns(*pair) for number, pair in enumerate(pairwise(events), 1)}


def periods_match(report, between_events):
    """The events around the first step also hold the opening of the window, which is in no period."""
    pairs = [(step["period_ns"], between_events[step["step"]]) for step in steps_of(report)[1:]]
    worst = max(pairs, key=lambda pair: abs(pair[0] / pair[1] - 1))
    return ratio("period over CUDA events, worst step", *worst, 0.95, 1.05)
