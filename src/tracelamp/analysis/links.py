"""Joins ranks at their collectives, sends and receives: who waited for whom, on one clock."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracelamp.measures.collectives import POINT_TO_POINT, SEND_RECV, Collectives, Matched
from tracelamp.model.arrays import NONE, Array, group, quantile_by
from tracelamp.model.summary import Summary

# A send and its receive end within this time of each other.
_TOGETHER_NS = 50_000
_CANDIDATES_TRIED = 8


@dataclass
class Links:
    """A row for each window's share of each joined collective, by window and then by span."""

    window: Array
    row: Array  # Of its span.
    collective: Array  # Numbered from 0.
    start: Array  # On the aligned clock.
    end: Array
    last: Array  # The row here of the member that arrived last.
    inferred: Array  # Matched by order or by timing, for want of sequence numbers.

    @property
    def waits(self) -> Array:
        """Whether it outlasted the last arrival. A broadcast's root and a buffered send need not."""
        found: Array = self.end >= self.start[self.last]
        return found

    def of_window(self, number: int) -> slice:
        first, last = np.searchsorted(self.window, [number, number + 1]).tolist()
        return slice(first, last)

    def components(self, count: int) -> Array:
        """For each window, the lowest that collectives join it to."""
        lowest = np.arange(count)
        while True:
            of_collective = np.full(len(self.window), count)
            np.minimum.at(of_collective, self.collective, lowest[self.window])
            lower = lowest.copy()
            np.minimum.at(lower, self.window, of_collective[self.collective])
            if np.array_equal(lower := lower[lower], lowest):
                return lowest
            lowest = lower


def links(windows: list[Summary], origins: Array, matched: Matched) -> Links:
    """`origins` is beside the windows, on the aligned clock."""
    every = [window.measure(Collectives) for window in windows]
    counts = np.array([len(at.row) for at in every])
    window, first = np.repeat(np.arange(len(windows)), counts), np.cumsum(counts) - counts
    row, start, end = (
        np.concatenate([getattr(at, name) for at in every]) for name in ("row", "start", "end")
    )
    start, end = start + origins[window], end + origins[window]
    collective, is_stated = np.full(len(row), NONE), np.zeros(len(row), np.bool_)
    shares = first[matched.window] + matched.position
    collective[shares], is_stated[shares] = matched.collective, matched.by_sequence

    # Order alone can pair calls that have nothing to do with each other, as in a pipeline. Those do not overlap.
    ops = [at.kinds[kind] for at in every for kind in at.kind.tolist()] if _may_have_pairs(every) else []
    if ops:
        latest = quantile_by(matched.collective, start[shares], matched.count, 1)[matched.collective]
        apart = np.unique(matched.collective[(end[shares] < latest) & ~matched.by_sequence])
        is_plain = np.array([ops[at].op == SEND_RECV for at in shares], np.bool_)
        collective[shares[np.isin(matched.collective, apart) & is_plain]] = NONE
        free = [
            at
            for at in np.flatnonzero(collective == NONE).tolist()
            if ops[at].op in (*POINT_TO_POINT, SEND_RECV)
        ]
        ranks = [windows[at].rank for at in window.tolist()]
        ends = [_End(at, ranks[at], ops[at].op, ops[at].peer, int(start[at]), int(end[at])) for at in free]
        for number, pair in enumerate(_pairs(ends), matched.count):
            collective[list(pair)] = number

    kept = np.flatnonzero(collective != NONE)
    kept = kept[np.lexsort([row[kept], window[kept]])]
    collective = group(collective[kept])[0]
    last = last_to_arrive(collective, start[kept])
    return Links(window[kept], row[kept], collective, start[kept], end[kept], last, ~is_stated[kept])


def last_to_arrive(collective: Array, arrival: Array) -> Array:
    """For each member, the position of its collective's latest."""
    by_arrival, last = np.argsort(arrival, kind="stable"), np.zeros(len(collective), np.int64)
    last[collective[by_arrival]] = by_arrival
    found: Array = last[collective]
    return found


def _may_have_pairs(every: list[Collectives]) -> bool:
    return any(kind.op in POINT_TO_POINT or kind.op == SEND_RECV for at in every for kind in at.kinds)


class _End(NamedTuple):
    share: int
    rank: int
    op: str
    peer: int
    start: int
    end: int

    def fits(self, other: "_End") -> bool:
        is_alike = self.op == other.op and self.op in ("send", "recv")
        knows_better = self.peer not in (NONE, other.rank) or other.peer not in (NONE, self.rank)
        return (
            self.rank != other.rank
            and not (is_alike or knows_better)
            and max(self.start, other.start) <= self.end
        )


def _pairs(ends: list[_End]) -> Iterator[tuple[int, int]]:
    """By their order where both name each other and were recorded equally often. The rest by ending together."""
    channels: dict[tuple[int, int], tuple[list[_End], list[_End]]] = {}
    for end in ends:
        if end.peer != NONE and end.op in ("send", "recv"):
            is_recv = end.op == "recv"
            channels.setdefault((end.peer, end.rank) if is_recv else (end.rank, end.peer), ([], []))[
                is_recv
            ].append(end)
    taken: set[int] = set()
    for sent, received in channels.values():
        if len(sent) == len(received) and all(a.start <= b.end for a, b in zip(sent, received, strict=True)):
            for pair in zip(sent, received, strict=True):
                taken.update(end.share for end in pair)
                yield pair[0].share, pair[1].share
    left = sorted((end for end in ends if end.share not in taken), key=lambda end: (end.end, end.rank))
    for at, end in enumerate(left):
        following = () if end.share in taken else left[at + 1 : at + 1 + _CANDIDATES_TRIED]
        for other in following:
            if other.share not in taken and other.end - end.end <= _TOGETHER_NS and end.fits(other):
                taken.add(other.share)
                yield end.share, other.share
                break
