"""A device, and what it can do at best."""

from typing import NamedTuple

_SAME_UNIT = {
    "bfloat16": "float16",
    "": "float16",
    "uint8": "int8",
}  # XLA names no type, and multiplies in 16 bits.


class Peak(NamedTuple):
    """Dense TFLOP/s of matmul by type, and GB/s of memory. 0 is unknown.

    A float that a device has no unit for runs at the rate of the next wider.
    """

    float32: float
    tf32: float
    float16: float
    float8: float
    bandwidth: float
    int8: float = 0
    float4: float = 0
    float64: float = 0

    def flops(self, dtype: str) -> float | None:
        name = _SAME_UNIT.get(dtype, dtype)
        return getattr(self, name) * 1e12 or None if name in self._fields else None

    def scaled(self, compute: float, memory: float) -> "Peak":
        return Peak(*(rate * compute for rate in self))._replace(bandwidth=self.bandwidth * memory)


class Device(NamedTuple):
    """What a trace does not say is empty."""

    name: str = ""
    processors: int = 0  # Streaming multiprocessors, or compute units.
    memory_bytes: int = 0
    architecture: str = ""  # The compute capability, such as 9.0.
    peak: Peak | None = None
