"""The checks in order, with their time limits."""

from typing import NamedTuple


class Check(NamedTuple):
    name: str
    module: str  # In the package `checks`.
    function: str
    seconds: int


def _each(module, functions, seconds):
    return [Check(f"{module}.{name}", module, name, seconds) for name in functions.split()]


def _faults(codes, seconds):
    return [Check(f"faults.{code}", "faults", "planted", seconds) for code in codes.split()]


# The first import of torch reads gigabytes from a cold disk.
ENVIRONMENT = Check("environment", "environment", "versions", 120)
# Those that wait for a compiler come last, so that a slow one takes no time from the others.
CHECKS = [
    *_each("lines", "program no_modules", 90),
    *_each("periods", "device_bound host_bound two_streams", 45),
    *_each("pausing", "everything device_only later_windows", 45),
    *_each("memory", "peak", 45),
    *_each("overhead", "dispatch_bound device_bound", 90),
    *_faults(
        "input-bound host-sync launch-bound slow-host pageable-copy host-offload unfused-optimizer fp32-matmul "
        "manual-attention unfused-elementwise repeated-conversion misaligned-matmul small-grid memory-growth "
        "recompile",
        45,
    ),
    *_faults("graph-break", 90),
    *_each("graphs", "replays_as_steps captured_lines", 45),
    *_each("graphs", "reduce_overhead", 90),
    *_each("jax", "alone beside_torch", 90),
    *_each("compiled", "heavy_line", 180),
]
