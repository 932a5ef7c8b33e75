"""Spreads a track's spans over lanes on which they nest, as timeline viewers need."""

import heapq

import numpy as np

from tracelamp.model.arrays import Array
from tracelamp.model.nesting import nest


def lanes(start: Array, end: Array, *, may_nest: bool) -> Array:
    """Each sorted span's lane. Kernels may not nest: one inside another's time is not its child."""
    lane = np.zeros(len(start), np.int32)
    if may_nest:
        rows, first = np.flatnonzero(nest(start, end).end < end), 1
    elif (start[1:] >= end[:-1]).all():
        return lane
    else:
        rows, first = np.arange(len(start)), 0
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    for row, begins, ends in zip(rows.tolist(), start[rows].tolist(), end[rows].tolist(), strict=True):
        while busy and busy[0][0] <= begins:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lane[row] = chosen = heapq.heappop(free) if free else first + len(busy)
        heapq.heappush(busy, (ends, chosen))
    return lane
