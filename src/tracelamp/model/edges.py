"""Causes: what a span could not start or end without. The order on a thread or stream is implicit."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tracelamp.model.arrays import Array, none


class EdgeKind(IntEnum):
    LAUNCH = 0  # A runtime call → its device work.
    BACKWARD = 1  # A forward operator → the backward node that it made.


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
