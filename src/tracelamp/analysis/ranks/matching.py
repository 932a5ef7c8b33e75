"""Finds the same collective on each rank."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tracelamp.model.arrays import NONE, Array, Interner, group, pick
from tracelamp.model.owned import Owned
from tracelamp.model.trace import Message

# No rank can finish one of these before all have begun, so they end together.
SYNCHRONISING = frozenset({"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier"})
POINT_TO_POINT = frozenset({"send", "recv", "coalesced", "permute"})
_SAME_SIZE = frozenset({"all_reduce", "broadcast", "reduce"})


@dataclass
class Matched:
    """A row for each rank's part in each matched collective. Times count from the earliest origin."""

    kinds: list[Message]
    part: Array
    collective: Array  # Numbered from 0.
    kind: Array
    step: Array  # A row of its part's steps.
    start: Array
    end: Array
    by_sequence: Array
    unmatched: int

    @property
    def count(self) -> int:
        return int(self.collective.max(initial=NONE)) + 1


def match(parts: list[Owned]) -> Matched:
    """By group and sequence number where both are recorded. Otherwise by order among those alike in a step."""
    kinds, series = Interner[Message](), Interner[tuple[object, ...]]()
    earliest = min((part.trace.origin_ns for part in parts), default=0)
    tables = [_rows(part, number, earliest, kinds, series) for number, part in enumerate(parts)]
    part, kind, step, start, end, of_series, order, count = np.concatenate(
        [np.empty((0, 8), np.int64), *tables]
    ).T
    # Where ranks have different counts, as at a window's edge, order would pair the wrong ones.
    usual = {
        at: Counter(counts).most_common(1)[0][0] for at, counts in _counts(of_series, part, count).items()
    }
    collective = group(of_series, order, count)[0]
    is_usual = count == np.array([usual[at] for at in range(len(series))], np.int64)[of_series]
    kept = is_usual & (np.bincount(collective, minlength=1)[collective] > 1)
    times, collective = (start[kept], end[kept]), group(collective[kept])[0]
    return Matched(
        list(kinds),
        part[kept],
        collective,
        kind[kept],
        step[kept],
        *times,
        (count == 0)[kept],
        int((~kept).sum()),
    )


def _counts(series: Array, part: Array, count: Array) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    rows = group(series, part)[1]
    for at, total in zip(series[rows].tolist(), count[rows].tolist(), strict=True):
        found.setdefault(at, []).append(total)
    return found


def _rows(
    part: Owned, number: int, earliest: int, kinds: Interner[Message], series: Interner[tuple[object, ...]]
) -> Array:
    known, steps, shift = part.digest.collectives, part.trace.steps, part.trace.origin_ns - earliest
    is_shared = np.array([kind.op not in POINT_TO_POINT for kind in known.kinds], np.bool_)
    rows = np.flatnonzero(
        pick(is_shared, known.kind, False) & ((known.step != NONE) | (known.sequence != NONE) | (not steps))
    )
    of_series, order = [], []
    seen: Counter[int] = Counter()
    for at, step, sequence in zip(
        *(column[rows].tolist() for column in (known.kind, known.step, known.sequence)), strict=True
    ):
        kind = known.kinds[at]
        if kind.group and sequence != NONE:
            of_series.append(series[kind.group, kind.op])
            order.append(sequence)
        else:
            when = steps[step].number if step != NONE else f"window {part.window}"
            of_series.append(series[kind.group, kind.op, kind.bytes * (kind.op in _SAME_SIZE), when])
            order.append(seen[of_series[-1]])
            seen[of_series[-1]] += 1
    numbers = kinds.numbers(known.kinds)[known.kind[rows]]
    columns = (
        numbers,
        known.step[rows],
        known.start[rows] + shift,
        known.end[rows] + shift,
        of_series,
        order,
    )
    return (
        np.column_stack([np.full(len(rows), number), *columns, [seen[at] for at in of_series]]).astype(
            np.int64
        )
        if len(rows)
        else np.empty((0, 8), np.int64)
    )
