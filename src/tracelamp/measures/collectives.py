"""A process's collectives, and the same collective found on each rank."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracelamp.measures import exposure
from tracelamp.measures.activity import Activity
from tracelamp.measures.measure import Selected
from tracelamp.model.arrays import NONE, Array, Interner, group, pick
from tracelamp.model.meanings import Meaning
from tracelamp.model.summary import Summary
from tracelamp.model.trace import Kind
from tracelamp.readers.dialects import c10d, xla

# A kernel's name says only that it sends and receives. It may serve a pipeline's two stages, or an exchange among all.
SEND_RECV = "send_recv"
# No rank can finish one of these before all have begun, so they end together.
SYNCHRONISING = frozenset({"all_reduce", "all_gather", "reduce_scatter", "all_to_all", SEND_RECV, "barrier"})
POINT_TO_POINT = frozenset({"send", "recv", "coalesced", "permute"})
_SAME_SIZE = frozenset({"all_reduce", "broadcast", "reduce"})
# From a kernel up through its launch to the operators and annotations that describe it.
_LEVELS_SEARCHED = 6


class Message(NamedTuple):
    """What a trace says about a collective. What it does not say is empty."""

    op: str = ""
    group: str = ""
    group_size: int = 0
    bytes: int = 0
    peer: int = NONE  # The rank at the other end of a send or receive.
    group_name: str = ""  # `group` tells groups apart, and this is what the job calls it.


@dataclass
class Matched:
    """A row for each rank's share of each matched collective. Times count from the earliest origin."""

    kinds: list[Message]
    window: Array
    position: Array  # Among its window's collectives.
    collective: Array  # Numbered from 0.
    kind: Array
    step: Array  # A row of its window's steps.
    start: Array
    end: Array
    by_sequence: Array
    unmatched: int

    @property
    def count(self) -> int:
        return int(self.collective.max(initial=NONE)) + 1


@dataclass
class Collectives:
    """Those of its first device, or with none, of its host. In order of time."""

    kinds: list[Message]
    row: Array  # Of its span.
    kind: Array  # Indexes `kinds`.
    sequence: Array
    start: Array
    end: Array
    step: Array
    stack: Array
    exposed: Array  # Its time with no computation beside it.
    on_device: bool
    frames: Array  # The frames of the window's stacks that they are.

    @classmethod
    def of(cls, activity: Activity) -> "Collectives":
        attributed, rows = activity.attributed, activity.meaning(Meaning.COLLECTIVE)
        of_devices = (np.intersect1d(rows, device) for device in activity.devices if len(rows))
        on_device = next(filter(len, of_devices), None)
        rows = rows[activity.kind[rows] <= Kind.OP] if on_device is None else on_device
        rows = rows[~activity.means(Meaning.ASYNC_START, rows)]
        rows = rows[np.argsort(activity.start[rows], kind="stable")]
        kinds: Interner[Message] = Interner()
        messages, sequence = _described(activity, rows)
        kind, frames = kinds.numbers(messages), np.unique(attributed.stacks.frame[attributed.stack[rows]])
        times = activity.start[rows], activity.end(rows)
        return cls(
            list(kinds),
            rows.astype(np.int32),
            kind,
            sequence,
            *times,
            attributed.step[rows],
            attributed.stack[rows],
            exposure.on_host(activity, rows) if on_device is None else exposure.on_devices(activity, rows),
            on_device is not None,
            frames,
        )

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> Matched:
        """Of whole windows: a rank is matched with all its peers, whichever steps a question is about."""
        return _match([at.window for at in selection])


def _described(activity: Activity, rows: Array) -> tuple[list[Message], Array]:
    """Each one's message and sequence number. A fact comes from the nearest span around it that states it."""
    trace, around = activity.attributed.trace, [rows]
    if not len(rows):
        return [], rows
    while len(around) < _LEVELS_SEARCHED:
        around.append(pick(activity.attributed.parent, around[-1]))
    spans = np.column_stack(around).ravel()

    def nearest(values: Array, blank: object) -> Array:
        table = values.reshape(len(rows), _LEVELS_SEARCHED)
        found: Array = table[np.arange(len(rows)), (table != blank).argmax(axis=1)]
        return found

    stated = zip(
        *(
            nearest(np.array(trace.attributes.text(key, spans), object), "")
            for key in ("collective", "group")
        ),
        *(nearest(trace.attributes.integers(key, spans, 0), 0).tolist() for key in ("group_size", "bytes")),
        nearest(trace.attributes.integers("peer", spans), NONE).tolist(),
        strict=True,
    )
    messages = []
    for row, (op, of_group, size, moved, peer) in zip(rows.tolist(), stated, strict=True):
        name = trace.names[trace.spans.name[row]]
        named = c10d.group_name(of_group)
        of_group = of_group if trace.spans.stack[row] == NONE else xla.collective_series(name)
        messages.append(Message(op or c10d.operation(name) or "other", of_group, size, moved, peer, named))
    return messages, nearest(trace.attributes.integers("sequence", spans), NONE)


def _match(windows: list[Summary]) -> Matched:
    """By group and sequence number where both are recorded. Otherwise by order among those alike in a step."""
    kinds, series = Interner[Message](), Interner[tuple[object, ...]]()
    earliest = min((window.origin_ns for window in windows), default=0)
    tables = [_rows(window, number, earliest, kinds, series) for number, window in enumerate(windows)]
    window, position, kind, step, start, end, of_series, order, count = np.concatenate(
        [np.empty((0, 9), np.int64), *tables]
    ).T
    # Where ranks have different counts, as at a window's edge, order would pair the wrong ones.
    usual = {
        at: Counter(counts).most_common(1)[0][0] for at, counts in _counts(of_series, window, count).items()
    }
    collective = group(of_series, order, count)[0]
    is_usual = count == np.array([usual[at] for at in range(len(series))], np.int64)[of_series]
    kept = is_usual & (np.bincount(collective, minlength=1)[collective] > 1)
    times, collective = (start[kept], end[kept]), group(collective[kept])[0]
    return Matched(
        list(kinds),
        window[kept],
        position[kept],
        collective,
        kind[kept],
        step[kept],
        *times,
        (count == 0)[kept],
        int((~kept).sum()),
    )


def _counts(series: Array, window: Array, count: Array) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    rows = group(series, window)[1]
    for at, total in zip(series[rows].tolist(), count[rows].tolist(), strict=True):
        found.setdefault(at, []).append(total)
    return found


def _rows(
    window: Summary,
    number: int,
    earliest: int,
    kinds: Interner[Message],
    series: Interner[tuple[object, ...]],
) -> Array:
    known, steps, shift = window.measure(Collectives), window.steps, window.origin_ns - earliest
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
            when = steps[step].number if step != NONE else f"window {window.number}"
            of_series.append(series[kind.group, kind.op, kind.bytes * (kind.op in _SAME_SIZE), when])
            order.append(seen[of_series[-1]])
            seen[of_series[-1]] += 1
    numbers = kinds.numbers(known.kinds)[known.kind[rows]]
    columns = (
        rows,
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
        else np.empty((0, 9), np.int64)
    )
