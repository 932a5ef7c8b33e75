"""Periods against CUDA events, and what the steps waited for."""

import itertools
import time

from harness.rows import NEEDS_GPU, equal, ratio
from jobs.device import matmuls, runtime, square

from checks.reading import ask, codes, marked, nothing_lost, report, steps_of
from checks.recording import SKIP, STEPS, periods_match, record, record_with_events


def _periods(run, step, bottleneck):
    """Returns the report."""
    between_events = record_with_events(run, step)
    found = report(run)
    steps = steps_of(found)
    yield nothing_lost(found)
    yield equal("steps", list(range(SKIP, SKIP + STEPS)), [step["step"] for step in steps])
    yield periods_match(found, between_events)
    critical = ask("top", run, "--metric", "critical")["total_ns"]
    yield equal("critical path's ns, as the periods' sum", sum(step["period_ns"] for step in steps), critical)
    yield equal("bottleneck", bottleneck, found["bottleneck"]["kind"], on_cpu=NEEDS_GPU)
    return found


def _mean(report, key):
    return sum(step[key] or 0 for step in steps_of(report)) / STEPS


def device_bound(folder):
    """Steps differ, so that a period given to its neighbour shows."""
    matrix, counts = square(), itertools.cycle([4, 8, 6])
    found = yield from _periods(folder / "run", lambda: matmuls(matrix, next(counts)), "compute")
    period = _mean(found, "period_ns")
    yield ratio("host's time over period", _mean(found, "duration_ns"), period, 0, 0.5, on_cpu=NEEDS_GPU)
    yield ratio("busy time over period", _mean(found, "busy_ns"), period, 0.9, 1.0, on_cpu=NEEDS_GPU)
    mfu = (found["utilisation"] or {}).get("mfu") or 0
    yield ratio("MFU: time at the peak over period", mfu * period, period, 0.5, 1.0, on_cpu=NEEDS_GPU)


def host_bound(folder):
    matrix, seconds = square(), itertools.cycle([0.015, 0.025, 0.02])
    found = yield from _periods(
        folder / "run", lambda: (matmuls(matrix, 2), time.sleep(next(seconds))), "host"
    )
    yield ratio(
        "busy time over period",
        _mean(found, "busy_ns"),
        _mean(found, "period_ns"),
        0.05,
        0.3,
        on_cpu=NEEDS_GPU,
    )


def two_streams(folder):
    """Each stream waits for the other, so the side stream's work is on the critical path."""
    matrix, main, side = square(), runtime.current_stream(), runtime.Stream()

    def step(count):
        matmuls(matrix, 2)
        side.wait_stream(main)
        with runtime.stream(side):
            for _ in range(count):
                matrix @ matrix  # side stream
        main.wait_stream(side)

    yield from _periods(folder / "run", lambda: step(6), "compute")
    record(folder / "twin", lambda: step(2))
    line = marked("checks/periods.py", "side stream")
    answer = ask("whatif", folder / "run", "--where", f"line=*{line}", "--speedup", 3)
    twin = report(folder / "twin")["breakdown"]["step_ns"]
    yield ratio("what-if over the twin's period", answer["predicted_ns"], twin, 0.9, 1.1)
    yield equal("waits are inferred", False, "waits-inferred" in codes(answer), on_cpu=NEEDS_GPU)
