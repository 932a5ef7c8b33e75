"""Collects one process's spans a row at a time, for the formats that are read that way."""

from array import array
from typing import NamedTuple

import numpy as np

from tracelamp.common.findings import Finding, some_of
from tracelamp.model.arrays import NONE, Array, runs
from tracelamp.model.nesting import nest
from tracelamp.model.trace import Kind, Process, Track
from tracelamp.readers.builder import COLUMNS, TraceBuilder

_STORED = (
    "track",
    "start",
    "duration",
    "correlation",
    "kind",
    "name",
    "sequence",
    "shape",
    "attributes",
    "stack",
)
_LATEST_NS = 2**62


class Described(NamedTuple):
    kind: Kind
    name: str
    sequence: int = NONE
    shape: str = ""
    attributes: str = ""  # From `encoded.encode`.
    origin: int = NONE  # For device work, a row of the builder's stacks.
    # A range that was started and ended by id. It may overlap others, and end on another thread.
    is_free: bool = False


class SpanRows:
    def __init__(self, source: str, process: Process) -> None:
        self.builder = TraceBuilder(source, process)
        self._values = array("q")
        self._unfinished: list[int] = []
        self._free: list[int] = []
        self._dropped = 0

    def __len__(self) -> int:
        return len(self._values) // len(_STORED)

    def add(
        self, track: Track, start: int, end: int | None, what: Described, correlation: int = NONE
    ) -> None:
        """With no end, it lasts to the trace's."""
        if not (abs(start) < _LATEST_NS > abs(end or 0)):
            self._dropped += 1
            return
        if end is None:
            self._unfinished.append(len(self))
        if what.is_free:
            self._free.append(len(self))
        names = self.builder.names
        self._values.extend(
            (
                self.builder.tracks[track],
                start,
                0 if end is None else end - start,
                correlation if correlation == NONE else correlation % 2**47,
                what.kind,
                names[what.name],
                what.sequence,
                names[what.shape] if what.shape else NONE,
                names[what.attributes] if what.attributes else NONE,
                what.origin,
            )
        )

    def finish(self) -> TraceBuilder:
        """Its rows are in the order in which they were added."""
        builder, table = self.builder, np.frombuffer(self._values, np.int64).reshape(-1, len(_STORED))
        builder.columns = {name: table[:, at].astype(COLUMNS[name]) for at, name in enumerate(_STORED)}
        del table
        self._values = array("q")
        if rows := self._unfinished:
            start, duration = builder.column("start"), builder.column("duration")
            duration[rows] = (start + duration).max() - start[rows]
            builder.column("unfinished")[rows] = 1
            builder.findings.append(Finding("unfinished-spans", len(rows)))
        if self._free:
            _place_free_ranges(builder, np.array(self._free))
        if self._dropped:
            builder.findings.append(Finding("events-dropped", self._dropped))
        return builder


def _place_free_ranges(builder: TraceBuilder, free: Array) -> None:
    """They never take a kernel from a pushed range. Those that do not nest go to a track of their own."""
    kind, track, start = (builder.column(name) for name in ("kind", "track", "start"))
    end, is_free = start + builder.column("duration"), np.zeros(len(builder), np.bool_)
    is_free[free] = True
    ranges = np.flatnonzero((kind == Kind.OP) | (kind == Kind.ANNOTATION))
    if (kind[ranges[~is_free[ranges]]] == Kind.OP).any():
        kind[free] = Kind.ANNOTATION
    ranges = ranges[np.lexsort([-end[ranges], start[ranges], track[ranges]])]
    tracks, names, count = list(builder.tracks), list(builder.names), 0
    said: list[str] = []
    for number, of_track in runs(track[ranges]):
        rows = ranges[of_track]
        if not is_free[rows].any() or not (nest(start[rows], end[rows]).end < end[rows]).any():
            continue
        # Where some overlap, they are of concurrent things, and one that nests does so by chance.
        rows, own = rows[is_free[rows]], tracks[number]
        track[rows] = builder.tracks[Track(None, f"{own.thread} ranges", f"{own.name} ranges")]
        kind[rows], count = Kind.ANNOTATION, count + len(rows)
        said += [names[at] for at in builder.column("name")[rows[:5]].tolist()]
    if count:
        builder.findings.append(Finding("ranges-not-nested", count, some_of(said)))
