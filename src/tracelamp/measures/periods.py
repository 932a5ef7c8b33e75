"""Steps on the device's clock."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracelamp.common.findings import Finding
from tracelamp.common.stages import IDLE
from tracelamp.common.text import duration
from tracelamp.measures.activity import Activity
from tracelamp.measures.completion import Bounds, completing_steps
from tracelamp.measures.measure import Selected
from tracelamp.model.arrays import NONE, Array, sum_by
from tracelamp.model.intervals import Intervals, unions_by
from tracelamp.model.summary import Summary

_WORTH_SAYING_NS = 1_000_000


@dataclass
class Periods:
    """Columns by step."""

    bounds: Bounds
    period: Array  # Less what a pause hid.
    busy: Array  # The union of the device work that the step launched.
    working: Array  # How much of the period a device, or with none an operator, ran in.
    unseen: Intervals  # When nothing was recorded.
    unrecorded_ns: int

    @classmethod
    def of(cls, activity: Activity) -> "Periods":
        bounds, states = activity.bounds, activity.states
        period = bounds.end - bounds.start - activity.unseen.within(bounds.start, bounds.end)
        step, start, end = unions_by(
            completing_steps(activity.attributed, states.work) + 1, states.start, states.end
        )
        busy = np.append(sum_by(step, end - start, len(period))[1:], activity.by_step(states.any_busy)[-1])
        working = activity.by_step(
            states.any_busy if activity.devices else activity.cover(activity.outer_ops)
        )
        first = bounds.start[0] - (activity.attributed.trace.steps[0].start if len(period) > 1 else 0)
        before = first - int(states.any_busy.within(bounds.start[:1] - first, bounds.start[:1])[0])
        within = activity.by_step(states.unrecorded)
        return cls(
            bounds,
            period,
            busy,
            working,
            activity.unseen,
            int(before + (within[:-1].sum() if len(period) > 1 else within[0])),
        )

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> list[Finding]:
        """What a reader of periods must know. Their mean is in the breakdown."""
        findings = []
        for window in (at.window for at in selection):
            periods = window.measure(cls)
            if periods.unrecorded_ns >= _WORTH_SAYING_NS:
                findings.append(
                    Finding("unrecorded-work", 1, f"rank {window.rank}: {duration(periods.unrecorded_ns)}")
                )
            findings += [
                Finding("step-cut-short", 1, f"step {step.number}")
                for step, is_whole in zip(window.steps, periods.bounds.is_whole, strict=False)
                if not is_whole and step.stage != IDLE
            ]
        return findings


def whole_steps(selection: Sequence[Selected]) -> list[Array]:
    """For each window, the selected rows of a column by step that means are taken over.

    The row for the whole trace stands in where no window has steps. Steps that were cut short count only where no
    others are selected.
    """
    if not any(at.window.steps for at in selection):
        return [np.array([NONE]) for _ in selection]
    whole = [
        np.flatnonzero((at.admitted & at.window.measure(Periods).bounds.is_whole)[:-1]) for at in selection
    ]
    return whole if any(map(len, whole)) else [np.flatnonzero(at.admitted[:-1]) for at in selection]


def period_of(window: Summary, row: int) -> int:
    return int(window.measure(Periods).period[row])
