"""Turns a thread's stacks over time back into nested spans, for whatever draws them."""

from collections.abc import Iterator

import numpy as np

from tracelamp.model.arrays import NONE, pick
from tracelamp.model.intervals import Intervals
from tracelamp.model.stacks import Frame, Stacks
from tracelamp.model.trace import Timeline


def without(timeline: Timeline, gaps: Intervals) -> Timeline:
    time = np.sort(np.append(timeline.time, gaps.edges), kind="stable")
    stack = pick(timeline.stack, np.searchsorted(timeline.time, time, "right") - 1)
    stack[gaps.holds(time)] = NONE
    return Timeline(time, stack)


def frame_spans(
    timeline: Timeline, stacks: Stacks, within: Intervals | None
) -> Iterator[tuple[Frame, int, int, int]]:
    """Each frame's start, end and depth from 0, as it ends."""
    if within is not None:
        timeline = without(timeline, ~within)
    changes = np.append(True, timeline.stack[1:] != timeline.stack[:-1])[: len(timeline.stack)]
    parent, depth = stacks.parent.tolist(), stacks.depth.tolist()
    open_rows: list[tuple[int, int]] = []
    for time, row in zip(timeline.time[changes].tolist(), timeline.stack[changes].tolist(), strict=True):
        entered = []
        while row != NONE and not (depth[row] <= len(open_rows) and open_rows[depth[row] - 1][0] == row):
            entered.append((row, time))
            row = parent[row]
        while len(open_rows) > (0 if row == NONE else depth[row]):
            left, since = open_rows.pop()
            if time > since:
                yield stacks.frames[stacks.frame[left]], since, time, len(open_rows)
        open_rows += reversed(entered)
