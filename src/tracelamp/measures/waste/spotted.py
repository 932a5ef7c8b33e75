"""What a search for one kind of waste returns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracelamp.measures.kernel_calls import KernelCalls
from tracelamp.model.arrays import NONE, Array
from tracelamp.model.costs import Cost


class Example(NamedTuple):
    kernel: str
    cost: Cost | None
    blocks: int  # 0 where the fault is not about them.
    processors: int


@dataclass
class Spotted:
    """Columns beside the calls."""

    chosen: Array
    saved: Array  # The most time that a fix could take off each.
    traffic: Array  # The bytes that it would no longer move.
    counted: Array  # One call of each occurrence.
    kernels: Array | None = None  # Beside the kernels, where only some of a call's are at fault.
    blocks: Array | None = None

    @classmethod
    def of(
        cls, chosen: Array, saved: Array, traffic: Array | int = 0, counted: Array | bool = True
    ) -> "Spotted":
        saved, traffic = (np.where(chosen, np.maximum(at, 0), 0) for at in (saved, traffic))
        return cls(chosen, saved, traffic, chosen & counted)

    def example(self, calls: KernelCalls, at: int) -> Example:
        trace = calls.attributed.trace
        return Example(
            trace.names[trace.spans.name[calls.row[at]]],
            None if calls.cost[at] == NONE else calls.costs[calls.cost[at]],
            0 if self.blocks is None else int(self.blocks[at]),
            trace.device_of(int(calls.track[at])).processors,
        )
