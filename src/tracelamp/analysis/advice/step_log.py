"""What the steps that were not recorded say of those that were."""

from typing import NamedTuple

import numpy as np

from tracelamp.analysis.whole_run import COLD_STEPS, window_costs
from tracelamp.model.arrays import Array
from tracelamp.model.history import History


class Unrecorded(NamedTuple):
    """Means for a step."""

    step_ns: float
    data_wait_ns: float


def with_data_waits(histories: list[History], batches_ahead: int) -> Unrecorded | None:
    """While a job waits for a window to be saved, its loader makes `batches_ahead`. Their steps are left out."""
    logs = [_settled(at.log, batches_ahead) for at in histories if at.log["data_wait_ns"].any()]
    steps, time, wait = (
        sum(int(log[name].sum()) for log in logs) for name in ("count", "time_ns", "data_wait_ns")
    )
    return Unrecorded(time / steps, wait / steps) if wait and steps > batches_ahead * len(logs) else None


def _settled(log: Array, batches_ahead: int) -> Array:
    is_recorded = log["recorded"] == 1
    last_recorded = np.maximum.accumulate(np.where(is_recorded, log["step"] + log["count"] - 1, -np.inf))
    is_settled = (log["step"] > last_recorded + batches_ahead) & (log["step"] >= COLD_STEPS)
    settled: Array = log[is_settled & ~is_recorded]
    return settled


def overhead_ns(histories: list[History], *, without_data_waits: bool) -> float | None:
    """What recording added to a step, by those around its window."""
    added = []
    for history in histories:
        log = history.log.copy()
        log["time_ns"] -= np.minimum(log["data_wait_ns"], log["time_ns"]) * without_data_waits
        added += [
            at.during_ns - max(at.before_ns or 0, at.after_ns or 0)
            for at in window_costs(history, log)
            if at.during_ns and (at.before_ns or at.after_ns)
        ]
    return float(np.mean(added)) if added else None
