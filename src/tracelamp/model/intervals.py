"""Interval arithmetic."""

import numpy as np

from tracelamp.model.arrays import Array


def union_ns(start: Array, end: Array) -> int:
    """The time that at least one interval covers."""
    if not len(start):
        return 0
    order = np.argsort(start, kind="stable")
    start, reach = start[order], np.maximum.accumulate(end[order])
    gaps = np.maximum(start[1:] - reach[:-1], 0)
    return int(reach[-1] - start[0] - gaps.sum())
