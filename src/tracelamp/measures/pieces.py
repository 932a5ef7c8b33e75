"""Cuts stretches of a window's time into pieces that each have one owner."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from tracelamp.model.arrays import NONE, Array, pick
from tracelamp.model.attributed import Attributed
from tracelamp.model.intervals import Intervals
from tracelamp.model.meanings import Meaning
from tracelamp.model.nesting import nest
from tracelamp.model.trace import Kind
from tracelamp.model.work import Work

# An operator that is this quick, with the profiler's cost in it, spent its time on dispatch.
TINY_OP_NS = 30_000


class Cause(IntEnum):
    """The kinds of work that a bottleneck can be."""

    COMPUTE = 0
    COMMUNICATION = 1
    COPIES = 2
    INPUT = 3
    HOST = 4
    UNKNOWN = 5

    def __str__(self) -> str:
        return self.name.lower()


@dataclass
class Pieces:
    track: Array
    start: Array
    end: Array
    stack: Array
    shape: Array
    span: Array  # The innermost, or NONE.
    outer_op: Array  # The outermost operator around it, or NONE.
    cause: Array

    def __len__(self) -> int:
        return len(self.start)

    @classmethod
    def joined(cls, tables: "list[Pieces]") -> "Pieces":
        empty = np.empty(0, np.int32)
        return cls(
            *(
                np.concatenate([empty, *(getattr(at, name) for at in tables)])
                for name in cls.__dataclass_fields__
            )
        )

    def take(self, rows: Array) -> "Pieces":
        return Pieces(*(column[rows] for column in vars(self).values()))

    def cut(self, times: Array) -> "Pieces":
        """At each of those sorted times that is inside a piece."""
        first, last = np.searchsorted(times, self.start, "right"), np.searchsorted(times, self.end)
        counts = np.maximum(last - first, 0) + 1
        if (counts == 1).all():
            return self
        rows = np.repeat(np.arange(len(self)), counts)
        nth, cut = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows], self.take(rows)
        padded, at = np.append(times, 0), first[rows] + nth
        return replace(
            cut,
            start=np.where(nth == 0, cut.start, padded[at - 1]),
            end=np.where(nth == counts[rows] - 1, cut.end, padded[at]),
        )

    def with_doubts(self, doubtful: Intervals) -> "Pieces":
        """In those intervals nobody can say what the job waited for."""
        if not doubtful:
            return self
        cut = self.cut(doubtful.edges)
        return replace(cut, cause=np.where(doubtful.holds(cut.start), Cause.UNKNOWN, cut.cause))

    def as_work(self, attributed: Attributed, step: Array) -> Work:
        """A piece counts as a call if it begins an operator or a kernel."""
        spans = attributed.trace.spans
        kind = pick(spans.kind, self.span)
        begun = pick(spans.start, self.span)
        counts = ((kind == Kind.OP) | (kind >= Kind.KERNEL)) & (self.start <= begun) & (begun < self.end)
        return Work(self.stack, self.shape, step, self.end - self.start, counts, self.track)


def of_work(attributed: Attributed, rows: Array, start: Array, end: Array) -> Pieces:
    """Those stretches, charged to that device work or those collectives."""
    spans = attributed.trace.spans
    meaning = attributed.trace.meanings[spans.name[rows]]
    is_copy = (spans.kind[rows] > Kind.KERNEL) | Meaning.TRANSFER.among(meaning)
    cause = np.where(
        Meaning.COLLECTIVE.among(meaning), Cause.COMMUNICATION, np.where(is_copy, Cause.COPIES, Cause.COMPUTE)
    )
    return Pieces(
        spans.track[rows],
        start,
        end,
        attributed.stack[rows],
        attributed.shape[rows],
        rows,
        np.full(len(rows), NONE),
        cause,
    )


def of_thread(attributed: Attributed, track: int, within: Intervals) -> Pieces:
    """All of that thread's time in those intervals, in order."""
    spans, stretches = attributed.trace.spans, attributed.stretches
    if not within:
        return Pieces.joined([])
    first, last = np.searchsorted(spans.track, [track, track + 1])
    rows = np.arange(first, first + np.searchsorted(spans.start[first:last], within.end[-1]))
    rows = rows[within.meets(spans.start[rows], spans.start[rows] + spans.duration[rows])]
    tree = nest(spans.start[rows], spans.start[rows] + spans.duration[rows])
    changes, innermost = tree.timeline(np.arange(len(rows), dtype=np.int32))
    python = np.arange(*np.searchsorted(stretches.track, [track, track + 1]))
    python = python[within.meets(stretches.start[python], stretches.end[python])]

    cuts = np.sort(
        np.concatenate([changes, stretches.start[python], stretches.end[python], within.edges]), kind="stable"
    )
    kept = np.flatnonzero(cuts[1:] > cuts[:-1])
    kept = kept[within.holds(cuts[kept])]
    start, end = cuts[kept], cuts[kept + 1]
    inner = pick(innermost, np.searchsorted(changes, start, "right") - 1)
    span, outer_op = pick(rows, inner), pick(rows, pick(tree.outermost(spans.kind[rows] == Kind.OP), inner))
    stretch = pick(python, np.searchsorted(stretches.start[python], start, "right") - 1)
    in_python = pick(stretches.end, stretch) > start
    stack = np.where(
        in_python, pick(stretches.stack, stretch), pick(attributed.stack, span, attributed.unowned)
    )
    shape = np.where(in_python, pick(stretches.shape, stretch), pick(attributed.shape, span))
    return Pieces(
        np.full(len(start), track),
        start,
        end,
        stack,
        shape,
        span,
        outer_op,
        _causes(attributed, stack, outer_op),
    )


def _causes(attributed: Attributed, stack: Array, outer_op: Array) -> Array:
    """With a device, nothing that the host does is the job's computation."""
    owners, cause = attributed.owners, np.full(len(stack), Cause.HOST, np.int8)
    if not len(attributed.work["device"]):
        cause[pick(attributed.trace.spans.duration, outer_op, 0) > TINY_OP_NS] = Cause.COMPUTE
        cause[owners.are("category", "communication")[stack]] = Cause.COMMUNICATION
    cause[owners.are("phase", "data")[stack]] = Cause.INPUT
    return cause
