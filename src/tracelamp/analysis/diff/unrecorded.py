"""Judges the whole step by the step log's unrecorded steps, which no profiler has slowed."""

from dataclasses import replace

import numpy as np

from tracelamp.analysis.diff import noise
from tracelamp.analysis.diff.changes import ALPHA, Change, status_of
from tracelamp.analysis.diff.pace import Drift
from tracelamp.analysis.diff.samples import LEAST_STEPS, Kind
from tracelamp.analysis.view import View
from tracelamp.analysis.whole_run import COLD_STEPS
from tracelamp.model.arrays import Array
from tracelamp.model.history import History

# Neighbouring steps are not independent, so a long log is cut into this many runs of steps.
_MOST_SAMPLES = 10
_OUTLIER = 5  # Times the median. A step that long saved a checkpoint, evaluated or compiled.


def judged(
    recorded: Change, before: View, after: View, kinds: list[Kind], drift: Drift
) -> tuple[Change, tuple[int, int]] | None:
    """The change, and how many steps it rests on. None where the logs cannot stand for those kinds of step."""
    stages = [stage for stage, _ in kinds]
    if (
        not kinds
        or len(set(stages)) < len(stages)
        or any(at.selection.step is not None for at in (before, after))
    ):
        return None  # The log has no batch sizes.
    logs = [[_steady(view, stage) for view in (before, after)] for stage in stages]
    logs = [sides for sides in logs if min(map(len, sides)) >= LEAST_STEPS]
    if not logs:
        return None
    groups = [(_samples(old, "time_ns"), _samples(new, "time_ns")) for old, new in logs]
    was, now = (float(mean[0]) for mean in noise.means(groups, 1))
    counts = [sum(int(sides[side]["count"].sum()) for sides in logs) for side in (0, 1)]
    margin = float(noise.margin(groups, np.array([ALPHA]))[0]) + was * min(drift.doubt, abs(drift.factor - 1))
    if min(counts) < _MOST_SAMPLES and recorded.margin is not None:  # So few can agree by chance.
        margin = max(margin, recorded.margin * was / max(recorded.before, 1))
        # Recording speeds nothing up, so steps that are slower without it met a slow moment of the machine's.
        waits = [(_samples(old, "data_wait_ns"), _samples(new, "data_wait_ns")) for old, new in logs]
        waited, waits_now = (float(mean[0]) for mean in noise.means(waits, 1))
        margin += max(was - waited - recorded.before, now - waits_now - recorded.after, 0)
    # The machine's speed is known only for the windows, so it can excuse a difference but not make one.
    allowance = (recorded.after - recorded.before - recorded.excess) * now / max(recorded.after, 1)
    excess = now - was - float(np.clip(allowance, min(now - was, 0), max(now - was, 0)))
    status = status_of(was, now, excess, margin, 0)
    return replace(recorded, before=was, after=now, margin=margin, excess=excess, status=status), (
        counts[0],
        counts[1],
    )


def _steady(view: View, stage: str | None) -> Array:
    """Of the first rank: the others keep step with it."""
    history: History | None = min(view.histories, key=lambda at: at.rank, default=None)
    if history is None or (stage is not None and stage not in history.stages):
        return np.empty(0)
    log = history.log
    number = -1 if stage is None else history.stages.index(stage)
    log = log[(log["recorded"] == 0) & (log["step"] >= COLD_STEPS) & (log["stage"] == number)]
    means = log["time_ns"] / log["count"]
    steady: Array = log[means <= _OUTLIER * np.median(means)] if len(log) else log
    return steady


def _samples(log: Array, field: str) -> noise.Steps:
    parts = np.array_split(log, min(len(log), _MOST_SAMPLES))
    means = np.array([part[field].sum() / part["count"].sum() for part in parts])
    return noise.Steps(len(parts), np.zeros(len(parts), np.intp), means)
