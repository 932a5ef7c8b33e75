"""Chooses the boxes that a zoom shows. Those too narrow to tell apart are merged, and never dropped."""

from dataclasses import dataclass

import numpy as np

from tracelamp.analysis.timeline.layout import Boxes
from tracelamp.model.arrays import Array, none


@dataclass
class Shown:
    """A merged box stands for `count` others, under the id of the longest."""

    id: Array
    start: Array
    end: Array
    count: Array
    busy: Array  # The time of those that it stands for.

    def __len__(self) -> int:
        return len(self.id)


def whole(boxes: Boxes, rows: Array) -> Shown:
    return Shown(
        rows, boxes.start[rows], boxes.end[rows], np.ones_like(rows), boxes.end[rows] - boxes.start[rows]
    )


def between(boxes: Boxes, since: int, until: int, pixel_ns: float, most: int) -> Shown:
    rows = np.flatnonzero((boxes.start <= until) & (boxes.end >= since))
    if len(rows) <= most:
        return whole(boxes, rows)
    length = boxes.end[rows] - boxes.start[rows]
    lanes = 1 + int(np.count_nonzero(np.diff(boxes.track[rows]) | np.diff(boxes.depth[rows])))
    narrowest = max(int(2 * pixel_ns), (until - since) * min(lanes, 16) // most, 1)
    while (
        len(shown := merged(boxes, rows, length >= narrowest, narrowest)) > most and narrowest < until - since
    ):
        narrowest *= 2
    return shown


def merged(boxes: Boxes, rows: Array, is_kept: Array, bucket_ns: int) -> Shown:
    """Neighbours in a row that are not kept, and start in the same stretch of that length, become one."""
    if not len(rows):
        return whole(boxes, none(0))
    start, end = boxes.start[rows], boxes.end[rows]
    apart = np.diff(boxes.track[rows]) | np.diff(boxes.depth[rows]) | np.diff(start // bucket_ns)
    firsts = np.flatnonzero(np.append(True, (apart != 0) | is_kept[1:] | is_kept[:-1]))
    length, count = end - start, np.diff(firsts, append=len(rows))
    is_longest = np.flatnonzero(length == np.repeat(np.maximum.reduceat(length, firsts), count))
    longest = is_longest[np.searchsorted(is_longest, firsts)]
    return Shown(
        rows[longest], start[firsts], np.maximum.reduceat(end, firsts), count, np.add.reduceat(length, firsts)
    )
