"""FLOP/s and bytes a second of matmul, convolution and attention."""

from dataclasses import dataclass

from tracelamp.analysis.view import View
from tracelamp.measures.costed import CostedOps
from tracelamp.model.owners import UNOWNED


@dataclass(frozen=True)
class GivenPeak:
    tflops: float | None = None
    gbps: float | None = None


@dataclass
class Rate:
    """`bytes` is the least that must move: each input and output once."""

    family: str
    op: str
    shape: str
    dtype: str
    line: str | None
    count: int
    time_ns: int
    flops_per_second: float
    bytes_per_second: float | None
    peak_flops_share: float | None
    peak_bandwidth_share: float | None


def rates(view: View, given: GivenPeak) -> list[Rate]:
    """The longest first."""
    peak, found = next(filter(None, (window.peak for window in view.windows)), None), []
    for (cost, name), (time, count) in CostedOps.merge(view.selected).items():
        flops, moved = cost.flops * count / time * 1e9, cost.bytes * count / time * 1e9 or None
        most_flops = given.tflops * 1e12 if given.tflops else peak and peak.flops(cost.dtype)
        most_moved = 1e9 * (given.gbps or (peak.bandwidth if peak else 0))
        shares = (
            flops / most_flops if most_flops else None,
            moved / most_moved if moved and most_moved else None,
        )
        where = None if name in UNOWNED else name
        found.append(
            Rate(cost.family, cost.op, cost.shape, cost.dtype, where, count, time, flops, moved, *shares)
        )
    return sorted(found, key=lambda rate: (-rate.time_ns, rate.op, rate.shape))
