"""Interval arithmetic."""

import numpy as np

from tracelamp.model.arrays import NONE, Array, pick


def union_ns(start: Array, end: Array) -> int:
    """The time that at least one interval covers."""
    if not len(start):
        return 0
    order = np.argsort(start, kind="stable")
    start, reach = start[order], np.maximum.accumulate(end[order])
    gaps = np.maximum(start[1:] - reach[:-1], 0)
    return int(reach[-1] - start[0] - gaps.sum())


def containing(start: Array, end: Array, times: Array) -> Array:
    """For each time, the latest of the sorted half-open intervals that has begun, unless it has ended."""
    rows = (np.searchsorted(start, times, "right") - 1).astype(np.int32)
    rows[times >= pick(end, rows)] = NONE
    return rows
