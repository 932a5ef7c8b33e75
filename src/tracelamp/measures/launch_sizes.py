"""Kernels' time by how they were launched: grid, block, registers, shared memory and occupancy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracelamp.measures.activity import Activity
from tracelamp.measures.measure import Selected
from tracelamp.model.arrays import NONE
from tracelamp.model.summary import Summary
from tracelamp.model.trace import Kind
from tracelamp.model.work import Work


class LaunchSize(NamedTuple):
    """What the trace does not say is None."""

    grid: str
    block: str | None
    registers: int | None  # Of each thread.
    shared_memory: int | None
    occupancy: int | None  # In percent.


@dataclass
class LaunchSizes:
    sizes: list[LaunchSize]
    work: Work  # Its `shape` indexes `sizes`.

    @classmethod
    def of(cls, activity: Activity) -> "LaunchSizes":
        attributed, attributes = activity.attributed, activity.attributed.trace.attributes
        rows = activity.work[activity.kind[activity.work] == Kind.KERNEL]
        rows = rows[attributes.has("grid", rows)]
        _, first, size = np.unique(attributes.sets_of(rows), return_index=True, return_inverse=True)
        texts = (attributes.text(key, rows[first]) for key in ("grid", "block"))
        numbers = (
            attributes.integers(key, rows[first]).tolist()
            for key in ("registers", "shared_memory", "occupancy")
        )
        sizes = [
            # Kineto gives an occupancy of 0 where a kernel opts into more shared memory than it knows of.
            LaunchSize(
                grid,
                block or None,
                *(None if at == NONE else at for at in (registers, shared, occupancy or NONE)),
            )
            for grid, block, registers, shared, occupancy in zip(*texts, *numbers, strict=True)
        ]
        time = attributed.trace.spans.duration[rows]
        return cls(
            sizes,
            Work(attributed.stack[rows], size, attributed.step[rows], time, np.ones_like(rows)).summed(),
        )

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> list[tuple[Summary, Work]]:
        return [(at.window, at.work(at.window.measure(cls).work)) for at in selection]
