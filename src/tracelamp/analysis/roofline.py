"""How near each operator comes to the limit of its device: arithmetic or memory, whichever binds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tracelamp.common.findings import Finding, some_of
from tracelamp.measures.costed import CostedOps
from tracelamp.measures.measure import Selected
from tracelamp.model.costs import Cost
from tracelamp.model.devices import Peak
from tracelamp.model.owners import UNOWNED

Bound = Literal["compute", "memory"]


@dataclass(frozen=True)
class GivenPeak:
    tflops: float | None = None
    gbps: float | None = None

    def over(self, peak: Peak | None) -> Peak | None:
        """A given rate of arithmetic holds for every type."""
        if not (self.tflops or self.gbps):
            return peak
        peak = peak or Peak(0, 0, 0, 0, 0)
        rates = Peak._make([self.tflops] * len(peak)) if self.tflops else peak
        return rates._replace(bandwidth=self.gbps or peak.bandwidth)


@dataclass
class Rate:
    """An operator with one shape, at one line. A share that is unknown, or would be over 1, is None."""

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
    category: str
    kernel: str | None
    flops: float  # Of one call.
    bytes: float  # The least that one call must move: each input and output once.
    bound: Bound | None
    limit_share: float | None
    saving_ns: int | None  # In all its calls, if they ran at the limit.


@dataclass
class Modelled:
    """A rate, with the time that all its calls would take at each peak. That is 0 where the peak is unknown."""

    rate: Rate
    compute_ns: float
    memory_ns: float

    @property
    def least_ns(self) -> float:
        return max(self.compute_ns, self.memory_ns)

    @property
    def is_above_peak(self) -> bool:
        return self.least_ns > self.rate.time_ns


def roofline(selection: Sequence[Selected], given: GivenPeak) -> list[Modelled]:
    """The most to save first, and then the longest."""
    kernels: dict[tuple[Cost, Peak | None, str, str], Counter[str]] = {}
    counts: Counter[tuple[Cost, Peak | None, str, str]] = Counter()
    for (cost, peak, category, line, kernel), (time, count) in CostedOps.merge(selection).items():
        # Calls that differ only in what no row shows, such as a layout, are one row.
        key = (Cost(*cost[:6]), peak, category, line)
        kernels.setdefault(key, Counter())[kernel] += time
        counts[key] += count
    rows = [
        _modelled(key[0], given.over(key[1]), *key[2:], times, counts[key]) for key, times in kernels.items()
    ]
    return sorted(
        rows, key=lambda at: (-(at.rate.saving_ns or 0), -at.rate.time_ns, at.rate.op, at.rate.shape)
    )


def least_times(cost: Cost, peak: Peak | None) -> tuple[float, float]:
    """What one call would take at the peak of arithmetic, and at that of memory. 0 where that is unknown."""
    flops, bandwidth = (cost.peak_flops(peak), peak.bandwidth) if peak else (None, 0)
    return cost.flops * 1e9 / flops if flops else 0, cost.bytes / bandwidth if bandwidth else 0


def share_of_peak(least_ns: float, time_ns: float) -> float | None:
    return least_ns / time_ns if 0 < least_ns <= time_ns else None


def _modelled(
    cost: Cost, peak: Peak | None, category: str, line: str, kernels: Counter[str], count: int
) -> Modelled:
    time, kernel = kernels.total(), max(sorted(kernels), key=kernels.__getitem__)
    compute, memory = (least * count for least in least_times(cost, peak))
    # With one peak alone, the other might be the limit.
    is_known = memory > 0 and (compute > 0 or not cost.flops)
    limit_share = share_of_peak(max(compute, memory), time) if is_known else None
    rate = Rate(
        family=cost.family,
        op=cost.op,
        shape=cost.shape,
        dtype=cost.dtype,
        line=None if line in UNOWNED else line,
        count=count,
        time_ns=time,
        flops_per_second=cost.flops * count / time * 1e9,
        bytes_per_second=cost.bytes * count / time * 1e9 or None,
        peak_flops_share=share_of_peak(compute, time),
        peak_bandwidth_share=share_of_peak(memory, time),
        category=category,
        kernel=None if kernel in UNOWNED else kernel,
        flops=cost.flops,
        bytes=cost.bytes,
        bound=("compute" if compute > memory else "memory") if is_known else None,
        limit_share=limit_share,
        saving_ns=None if limit_share is None else round(time * (1 - limit_share)),
    )
    return Modelled(rate, compute, memory)


def findings(rows: list[Modelled]) -> list[Finding]:
    above = sorted((row for row in rows if row.is_above_peak), key=lambda row: -row.rate.time_ns)
    if not above:
        return []
    worst = above[0]
    what = "arithmetic" if worst.compute_ns > worst.rate.time_ns else "memory"
    share = (worst.compute_ns if what == "arithmetic" else worst.memory_ns) / worst.rate.time_ns
    named = some_of([f"{worst.rate.op} {worst.rate.shape}".rstrip()])
    return [
        Finding("above-peak", len(above), f"the longest is {named}, at {share:.0%} of the peak of {what}")
    ]
