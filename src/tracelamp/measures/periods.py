"""How long each step takes until its device has finished it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracelamp.measures.activity import Activity
from tracelamp.measures.measure import Selected, gathered
from tracelamp.model.arrays import NONE, Array
from tracelamp.model.trace import paused


@dataclass
class Periods:
    """Columns by step."""

    until_done: (
        Array  # Until its last kernel has ended. Where the host runs ahead, from the end of the one before.
    )
    working: Array
    until_next: Array

    @classmethod
    def of(cls, activity: Activity) -> "Periods":
        attributed, start, end = activity.attributed, activity.step_start[:-1], activity.step_end[:-1].copy()
        step = attributed.step[activity.work]
        np.maximum.at(end, step[step != NONE], activity.end(activity.work)[step != NONE])
        start = np.minimum(np.maximum(start, np.append(start[:1], np.maximum.accumulate(end)[:-1])), end)
        unseen = paused(attributed.trace.pauses, "device" if activity.devices else "ops")
        working = activity.cover(activity.work if activity.devices else activity.outer_ops) - unseen
        columns = (
            end - start - unseen.within(start, end),
            working.within(start, end),
            np.maximum(np.append(start[1:], end[-1:]) - end, 0),
        )
        return cls(*(np.append(column, 0) for column in columns))

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> "Periods":
        """The selected steps of every window, end to end."""
        every = [at.window.measure(cls) for at in selection]
        return cls(
            *(gathered(selection, [getattr(at, name) for at in every]) for name in cls.__dataclass_fields__)
        )
