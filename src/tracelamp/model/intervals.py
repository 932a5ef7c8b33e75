"""Interval arithmetic."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tracelamp.model.arrays import Array

_NEVER = 2**62


@dataclass(frozen=True)
class Intervals:
    """A set of moments, as sorted half-open intervals that do not touch."""

    start: Array
    end: Array

    @classmethod
    def of(cls, start: Array, end: Array) -> "Intervals":
        """The union of any intervals."""
        solid = end > start
        start, end = start[solid].astype(np.int64), end[solid].astype(np.int64)
        if not len(start):
            return cls(start, end)
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(end[order])
        breaks = start[1:] > reach[:-1]
        return cls(start[np.append(True, breaks)], reach[np.append(breaks, True)])

    @classmethod
    def of_pairs(cls, pairs: Iterable[tuple[int, int]]) -> "Intervals":
        return cls.of(*np.array(list(pairs), np.int64).reshape(-1, 2).T)

    def __bool__(self) -> bool:
        return bool(len(self.start))

    def __or__(self, other: "Intervals") -> "Intervals":
        return Intervals.of(np.append(self.start, other.start), np.append(self.end, other.end))

    def __invert__(self) -> "Intervals":
        return Intervals.of(np.append(-_NEVER, self.end), np.append(self.start, _NEVER))

    def __and__(self, other: "Intervals") -> "Intervals":
        return ~(~self | ~other)

    def __sub__(self, other: "Intervals") -> "Intervals":
        return ~(~self | other) if other else self

    @property
    def total_ns(self) -> int:
        return int((self.end - self.start).sum())

    @property
    def edges(self) -> Array:
        return np.column_stack([self.start, self.end]).ravel()

    def holds(self, times: Array) -> Array:
        inside: Array = np.searchsorted(self.edges, times, "right") % 2 == 1
        return inside

    def meets(self, start: Array, end: Array) -> Array:
        """Which of these intervals it overlaps."""
        following = np.append(self.start, _NEVER)[np.searchsorted(self.end, start, "right")]
        overlaps: Array = following < end
        return overlaps

    def within(self, start: Array, end: Array) -> Array:
        """How much of each of these intervals it covers."""
        covered: Array = self._before(end) - self._before(start)
        return covered

    def _before(self, times: Array) -> Array:
        if not self:
            return np.zeros(len(times), np.int64)
        begun = np.searchsorted(self.start, times, "right")
        whole = np.append(0, np.cumsum(self.end - self.start))[begun]
        covered: Array = whole - np.where(begun > 0, np.maximum(self.end[begun - 1] - times, 0), 0)
        return covered


def union_ns(start: Array, end: Array) -> int:
    """The time that at least one interval covers."""
    return Intervals.of(start, end).total_ns


def unions_by(groups: Array, start: Array, end: Array) -> tuple[Array, Array, Array]:
    """The union of each group's intervals, as columns of group, start and end."""
    rows = np.flatnonzero(end > start)
    rows = rows[np.lexsort([start[rows], groups[rows]])]
    groups, start, end = groups[rows], start[rows], end[rows]
    if not len(rows):
        return groups, start, end
    # Ranks in place of times, so that one running maximum serves all groups and cannot overflow.
    ends, rank = np.unique(end, return_inverse=True)
    shift = groups.astype(np.int64) * len(ends)
    reach = ends[np.maximum.accumulate(rank + shift) - shift]
    breaks = (start[1:] > reach[:-1]) | (groups[1:] != groups[:-1])
    firsts = np.append(True, breaks)
    return groups[firsts], start[firsts], reach[np.append(breaks, True)]
