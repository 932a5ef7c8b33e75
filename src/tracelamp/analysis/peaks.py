"""What devices can do at best, by their makers' data sheets. Rates are dense, not sparse."""

import re
from typing import NamedTuple

from tracelamp.model.owned import Owned


class Peak(NamedTuple):
    """TFLOP/s by type, and GB/s. A type that a device has no unit for runs at the rate of the next wider."""

    float32: float
    tf32: float
    float16: float
    float8: float
    bandwidth: float

    def flops(self, dtype: str) -> float | None:
        """XLA names no type, and multiplies in 16 bits."""
        rate = self._asdict().get({"bfloat16": "float16", "": "float16"}.get(dtype, dtype))
        return rate and rate * 1e12


# The first that matches wins.
_PEAKS = {
    r"V100.*PCIE": Peak(14, 14, 112, 112, 900),
    r"V100": Peak(15.7, 15.7, 125, 125, 900),
    r"\bT4\b": Peak(8.1, 8.1, 65, 65, 320),
    r"A100.*80GB.*PCIe": Peak(19.5, 156, 312, 312, 1935),
    r"A100.*80GB": Peak(19.5, 156, 312, 312, 2039),
    r"\bA100\b": Peak(19.5, 156, 312, 312, 1555),
    r"\bA10\b": Peak(31.2, 62.5, 125, 125, 600),
    r"\bL4\b": Peak(30.3, 60, 121, 242, 300),
    r"L40S": Peak(91.6, 183, 362, 733, 864),
    r"H100.*PCIe": Peak(51, 378, 756, 1513, 2000),
    r"H100.*HBM3": Peak(67, 495, 989, 1979, 3350),
    r"\bH200$": Peak(67, 495, 989, 1979, 4800),
    r"RTX 3090$": Peak(35.6, 35.6, 71, 71, 936),
    r"RTX 4090$": Peak(82.6, 82.6, 165, 330, 1008),
    r"MI210": Peak(45.3, 45.3, 181, 181, 1638),
    r"MI300X": Peak(163.4, 653.7, 1307.4, 2614.9, 5300),
}


def devices_used(part: Owned) -> set[str]:
    names = part.trace.device_names
    return {names[track.device] for track in part.trace.tracks if track.device in names} - {""}


def peak_of(part: Owned) -> Peak | None:
    if stated := part.trace.stated_peak:
        rate = stated[0] / 1e12
        return Peak(rate, rate, rate, rate, stated[1] / 1e9)
    names = sorted(devices_used(part))
    return next(
        (peak for pattern, peak in _PEAKS.items() if names and re.search(pattern, names[0], re.IGNORECASE)),
        None,
    )
