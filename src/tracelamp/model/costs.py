"""What an operator has to compute and move, and which kernels did that."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracelamp.model.arrays import NONE, Array, find, pick
from tracelamp.model.categories import PRODUCTS
from tracelamp.model.devices import Peak

# In place of a type, for a list of tensors: torch records none. Its bytes are counted as float32's.
UNTYPED_LIST = "list"


class Cost(NamedTuple):
    """The arithmetic and the least memory traffic of one call."""

    op: str
    family: str  # Its category.
    shape: str
    dtype: str
    flops: float
    bytes: float
    rows: int = 0  # Of a matmul's first input.
    input_elements: tuple[int, ...] = ()
    output_elements: int = 0
    output_bytes: float = 0
    misaligned: int = 0  # A matmul's size that is no multiple of what tensor cores load at once.
    converts: tuple[str, ...] = ()  # For a copy: from which type or layout, and to which.

    def typed(self, *, is_tf32: bool, is_sixteen_bit: bool) -> "Cost":
        """With what its kernels' names say of its type."""
        if self.dtype == UNTYPED_LIST:
            share = 0.5 if is_sixteen_bit else 1
            return self._replace(dtype="", bytes=self.bytes * share, output_bytes=self.output_bytes * share)
        return self._replace(dtype="tf32") if is_tf32 and self.dtype in ("float32", "") else self

    def peak_flops(self, peak: Peak) -> float | None:
        """What multiplies no matrices runs on the vector units."""
        return peak.flops(self.dtype if self.family in PRODUCTS else "float32")


@dataclass
class Costs:
    table: list[Cost]
    rows: Array  # Of the spans that have one.
    cost: Array  # Beside `rows`.


@dataclass
class CostedSpans:
    """The spans that did the work of an operator with a cost: its kernels, or with no device the operator itself."""

    rows: Array  # Ascending.
    call: Array  # The same for the kernels of one call.
    cost: Array  # Indexes `Costs.table`.

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Each one's call and cost. A span with no cost is a call of its own, numbered below 0."""
        at = find(self.rows, rows)
        return np.where(at == NONE, -1 - rows, pick(self.call, at)), pick(self.cost, at)
