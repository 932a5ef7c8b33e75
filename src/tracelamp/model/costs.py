"""What an operator has to compute and move, and what a device can do at best."""

from dataclasses import dataclass
from typing import NamedTuple

from tracelamp.model.arrays import Array


class Cost(NamedTuple):
    """The arithmetic and the least memory traffic of one call."""

    op: str
    family: str  # matmul, convolution or attention.
    shape: str
    dtype: str
    flops: float
    bytes: float
    rows: int = 0  # Of its first input.


@dataclass
class Costs:
    table: list[Cost]
    rows: Array  # Of the spans that have one.
    cost: Array  # Beside `rows`.


class Peak(NamedTuple):
    """Dense TFLOP/s by type, and GB/s. A type that a device has no unit for runs at the rate of the next wider."""

    float32: float
    tf32: float
    float16: float
    float8: float
    bandwidth: float

    def flops(self, dtype: str) -> float | None:
        """XLA names no type, and multiplies in 16 bits."""
        rate = self._asdict().get({"bfloat16": "float16", "": "float16"}.get(dtype, dtype))
        return rate and rate * 1e12
