"""FLOP/s and bytes a second of matmul, convolution and attention."""

from dataclasses import dataclass

from tracelamp.analysis.peaks import peak_of
from tracelamp.analysis.view import View
from tracelamp.model import owned
from tracelamp.model.arrays import group, sum_by
from tracelamp.model.trace import Cost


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
    sums: dict[tuple[Cost, str], list[int]] = {}
    for part in view.parts:
        work = view.selected(part, part.digest.costed)
        line = part.owners["line"][work.stack]
        groups, samples = group(work.shape, line)
        totals = (sum_by(groups, values, len(samples)) for values in (work.time, work.count))
        for cost, name, time, count in zip(
            *(at.tolist() for at in (work.shape[samples], line[samples], *totals)), strict=True
        ):
            known = sums.setdefault((part.digest.costs[cost], part.owner_names[name]), [0, 0])
            known[0] += time
            known[1] += count
    peak, found = next(filter(None, map(peak_of, view.parts)), None), []
    for (cost, name), (time, count) in sums.items():
        flops, moved = cost.flops * count / time * 1e9, cost.bytes * count / time * 1e9 or None
        most_flops = given.tflops * 1e12 if given.tflops else peak and peak.flops(cost.dtype)
        most_moved = 1e9 * (given.gbps or (peak.bandwidth if peak else 0))
        shares = (
            flops / most_flops if most_flops else None,
            moved / most_moved if moved and most_moved else None,
        )
        where = None if name in owned.UNOWNED else name
        found.append(
            Rate(cost.family, cost.op, cost.shape, cost.dtype, where, count, time, flops, moved, *shares)
        )
    return sorted(found, key=lambda rate: (-rate.time_ns, rate.op, rate.shape))
