"""Causes: what a span could not start or end without. The order on a thread or stream is implicit."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tracelamp.model.arrays import NONE, Array, none


class EdgeKind(IntEnum):
    LAUNCH = 0  # A runtime call → its device work.
    BACKWARD = 1  # A forward operator → the backward node that it made.
    WAIT = 2  # Device work → later work on another stream.
    SYNC = 3  # Device work → the host call that blocked on it.
    HANDOFF = 4  # A span on one thread → the one that followed from it on another.
    COLLECTIVE = 5  # The last rank's arrival → its end on every rank. No one trace has these.


@dataclass
class Edges:
    """`source` and `target` are rows of a trace's spans."""

    kind: Array
    source: Array
    target: Array
    inferred: Array  # False where the trace itself links the two.

    def __len__(self) -> int:
        return len(self.kind)

    @classmethod
    def of(cls, kind: EdgeKind, source: Array, target: Array, *, inferred: Array | bool = False) -> "Edges":
        """A pair with NONE at either end is no edge."""
        whole = (source >= 0) & (target >= 0)
        return cls(
            np.full(int(whole.sum()), kind, np.int8),
            source[whole].astype(np.int32),
            target[whole].astype(np.int32),
            np.broadcast_to(inferred, len(whole))[whole],
        )

    @classmethod
    def joined(cls, *tables: "Edges") -> "Edges":
        tables = (cls.of(EdgeKind.LAUNCH, none(0), none(0)), *tables)
        return cls(
            *(np.concatenate([getattr(at, name) for at in tables]) for name in cls.__dataclass_fields__)
        )

    def take(self, rows: Array) -> "Edges":
        return Edges(self.kind[rows], self.source[rows], self.target[rows], self.inferred[rows])

    def of_kind(self, *kinds: EdgeKind) -> "Edges":
        return self.take(np.isin(self.kind, kinds))


@dataclass
class Waits:
    """Stretches in which a thread could not go on before something else had ended.

    They are edges too, but a thread can wait outside any span, and for a moment in the middle of one. A stretch is
    listed even where what it needed had ended before it began, since after a change that may not be so.
    """

    kind: Array
    track: Array
    start: Array
    end: Array
    source_track: Array  # NONE where it waited for work that the trace lacks.
    source_time: Array
    source: Array  # These two are rows of spans, or NONE.
    target: Array
    inferred: Array

    def __len__(self) -> int:
        return len(self.kind)

    @classmethod
    def of(cls, count: int, **columns: Array | int) -> "Waits":
        """A single value stands for all rows."""
        types = {
            "kind": np.int8,
            "start": np.int64,
            "end": np.int64,
            "source_time": np.int64,
            "inferred": np.bool_,
        }
        return cls(
            **{
                name: np.full(count, columns.get(name, NONE), types.get(name, np.int32))
                for name in cls.__dataclass_fields__
            }
        )

    @classmethod
    def joined(cls, *tables: "Waits") -> "Waits":
        tables = (cls.of(0), *tables)
        return cls(
            *(np.concatenate([getattr(at, name) for at in tables]) for name in cls.__dataclass_fields__)
        )

    def take(self, rows: Array) -> "Waits":
        return Waits(*(getattr(self, name)[rows] for name in self.__dataclass_fields__))

    def edges(self) -> Edges:
        whole = self.take((self.source != NONE) & (self.target != NONE))
        return Edges(whole.kind, whole.source, whole.target, whole.inferred)
