"""How much work devices ran, and for how long they were busy with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracelamp.measures.activity import Activity
from tracelamp.measures.measure import Selected
from tracelamp.model.arrays import Array, sum_by
from tracelamp.model.intervals import Intervals, unions_by
from tracelamp.model.trace import paused


@dataclass
class DeviceTime:
    """Busy time and span are taken for each device, then summed."""

    events: int = 0
    sum_ns: int = 0
    busy_ns: int = 0
    span_ns: int = 0


@dataclass
class OneDevice:
    """Columns by the step that launched the work, with a last row for work outside any."""

    events: Array
    sum_ns: Array
    first: Array
    last: Array
    alone_ns: Array  # Busy time that meets neither another step's work nor a pause, and so adds up.
    shared: Array  # The rest, as rows of (step, start, end).


@dataclass
class DeviceUse:
    devices: list[OneDevice]

    @classmethod
    def of(cls, activity: Activity) -> "DeviceUse":
        return cls([_one_device(activity, rows) for rows in activity.devices])

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> DeviceTime:
        total = DeviceTime()
        for at in selection:
            for device in at.window.measure(cls).devices:
                chosen = at.admitted & (device.events > 0)
                if not chosen.any():
                    continue
                _, start, end = device.shared[chosen[device.shared[:, 0]]].T
                shared = Intervals.of(start, end)
                span = Intervals.of_pairs([(device.first[chosen].min(), device.last[chosen].max())])
                total.events += int(device.events[chosen].sum())
                total.sum_ns += int(device.sum_ns[chosen].sum())
                total.busy_ns += int(device.alone_ns[chosen].sum()) + shared.total_ns
                total.span_ns += (span - (paused(at.window.pauses, "device") - shared)).total_ns
        return total


def _one_device(activity: Activity, rows: Array) -> OneDevice:
    size = len(activity.step_start)
    step, start, end = activity.attributed.step[rows] % size, activity.start[rows], activity.end(rows)
    first, last = np.full(size, np.iinfo(np.int64).max), np.zeros(size, np.int64)
    np.minimum.at(first, step, start)
    np.maximum.at(last, step, end)
    counted = np.bincount(step, minlength=size), sum_by(step, end - start, size)

    step, start, end = unions_by(step, start, end)
    order = np.argsort(start, kind="stable")
    overlaps = Intervals.of(
        start[order][1:], np.minimum(end[order][1:], np.maximum.accumulate(end[order])[:-1])
    )
    is_shared = (overlaps | paused(activity.attributed.trace.pauses, "device")).within(start, end) > 0
    alone = sum_by(step[~is_shared], (end - start)[~is_shared], size)
    return OneDevice(*counted, first, last, alone, np.column_stack([step, start, end])[is_shared])
