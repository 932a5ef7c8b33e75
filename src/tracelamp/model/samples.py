"""The samples of a whole run: a tree of frames, with the time that ended at each."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tracelamp.common.runfolder import SampledFrame
from tracelamp.model.arrays import NONE


class Seen(NamedTuple):
    first_step: int
    last_step: int
    steps: int
    visits: int  # Unbroken runs of samples.


class Sum(NamedTuple):
    node: int
    flags: int  # Such as `runfolder.BEFORE_WORK`.
    time_ns: int
    samples: int


@dataclass
class Samples:
    """Lists by node. A parent comes before its children."""

    frames: list[SampledFrame]
    parent: list[int]
    seen: list[Seen]
    sums: list[Sum]
    model_trains: bool

    def with_descendants(self, sums: "list[Sum]", column: str = "time_ns") -> list[int]:
        """By node, and at NONE for all."""
        totals = [0] * (len(self.parent) + 1)
        for known in sums:
            totals[known.node] += getattr(known, column)
        for node in reversed(range(len(self.parent))):
            totals[self.parent[node]] += totals[node]
        return totals

    @cached_property
    def children(self) -> list[list[int]]:
        """By node, and at NONE the roots."""
        children: list[list[int]] = [[] for _ in range(len(self.parent) + 1)]
        for node, parent in enumerate(self.parent):
            children[parent].append(node)
        return children

    def path_to(self, node: int) -> list[int]:
        path = []
        while node != NONE:
            path.append(node)
            node = self.parent[node]
        return path[::-1]
