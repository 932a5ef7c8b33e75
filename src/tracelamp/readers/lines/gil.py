"""Finds where a thread waited for the GIL, which makes a quick line that gave it up look slow."""

import ast
import warnings
from collections.abc import Sequence

import numpy as np

from tracelamp.model.arrays import NONE, Array, pick
from tracelamp.model.edges import EdgeKind, Waits
from tracelamp.model.intervals import Intervals
from tracelamp.model.trace import Timeline

_LEAST_WAIT_NS = 1_000_000
_TIMES_ITS_QUICKEST = 10
_LEAST_COVERED = 0.8
_MAY_RELEASE_THE_GIL = (ast.Call, ast.Await, ast.MatMult)


def waits_for_the_gil(
    timelines: dict[int, Timeline], is_traced: Array, in_python: dict[int, Intervals]
) -> Waits:
    """A line waited if it can be far quicker, and other threads ran plain Python for nearly all of it.

    `is_traced` is beside the stacks. `timelines` and `in_python` are by track.
    """
    quickest = _quickest(list(timelines.values()), len(is_traced))
    found = [Waits.of(0)]
    for track, timeline in timelines.items() if in_python else ():
        stack, lengths = timeline.stack[:-1], np.diff(timeline.time)
        is_slow = pick(is_traced, stack, False) & (lengths >= _LEAST_WAIT_NS)
        rows = np.flatnonzero(is_slow & (lengths >= _TIMES_ITS_QUICKEST * pick(quickest, stack, 0)))
        start, end = timeline.time[rows], timeline.time[rows + 1]
        held, source, released = Intervals.of_pairs([]), np.full(len(rows), NONE), start
        for other, running in in_python.items():
            if other != track and running:
                held |= running
                last = np.minimum(pick(running.end, np.searchsorted(running.start, end) - 1, 0), end)
                source, released = np.where(last > released, other, source), np.maximum(last, released)
        waits = Waits.of(
            len(rows),
            kind=EdgeKind.HANDOFF,
            track=track,
            start=start,
            end=end,
            source_track=source,
            source_time=released - 1,
            inferred=True,
        )
        found.append(waits.take(held.within(start, end) >= _LEAST_COVERED * (end - start)))
    return Waits.joined(*found)


def is_a_plain_loop(line: str) -> bool:
    """Whether that line holds a whole loop that calls nothing. sys.monitoring has no event for its turns."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About the job's source, such as a bad escape.
            tree = ast.parse(line.strip())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    turns = filter(None, map(_each_turn, ast.walk(tree)))
    return any(
        not any(isinstance(node, _MAY_RELEASE_THE_GIL) for part in turn for node in ast.walk(part))
        for turn in turns
    )


def _each_turn(node: ast.AST) -> Sequence[ast.AST]:
    if isinstance(node, ast.For):
        return node.body
    if isinstance(node, ast.While):
        return [node.test, *node.body]
    if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp):
        first = node.generators[0]
        return [*(part for part in ast.iter_child_nodes(node) if part is not first), *first.ifs]
    return []


def _quickest(timelines: Sequence[Timeline], stacks: int) -> Array:
    quickest = np.full(stacks, np.iinfo(np.int32).max, np.int64)
    for timeline in timelines:
        stack = timeline.stack[1:-2]  # The window cuts the first and the last.
        np.minimum.at(quickest, stack[stack != NONE], np.diff(timeline.time)[1:-1][stack != NONE])
    return quickest
