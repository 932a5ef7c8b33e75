"""The summary: steps, devices, the top owners and what the capture lacks."""

from dataclasses import astuple, dataclass
from statistics import median

from tracelamp.analysis.advice.verdict import Diagnosis, diagnose
from tracelamp.analysis.breakdown import Breakdown, breakdown, parts_of
from tracelamp.analysis.compiled import Compiled, compilations, compiled
from tracelamp.analysis.memory import MemoryUse, memory_use
from tracelamp.analysis.peaks import devices_used
from tracelamp.analysis.ranks.cluster import Cluster, cluster
from tracelamp.analysis.rates import GivenPeak, Rate, rates
from tracelamp.analysis.stages import StageRow, by_stage
from tracelamp.analysis.top import Top, sources, top
from tracelamp.analysis.view import View
from tracelamp.analysis.whole_run import WholeRun, whole_runs
from tracelamp.common.findings import Finding, merged
from tracelamp.model import owned
from tracelamp.model.owned import DeviceTime, Metric, Owned
from tracelamp.model.summaries import device_time
from tracelamp.model.trace import Compilation

_TABLES = ("line", "module", "op", "kernel", "phase")


@dataclass
class StepTime:
    step: int
    stage: str | None
    duration_ns: int
    window: int
    batch_size: int | None
    tokens: int | None
    paused_ns: int
    breakdown: dict[str, int]


@dataclass
class RankSummary:
    rank: int
    steps: list[StepTime]
    device: DeviceTime | None


@dataclass
class StepStatistics:
    first: int
    last: int
    median_ns: int
    fastest_ns: int
    slowest_ns: int


@dataclass
class Report:
    metric: Metric
    total_ns: int
    ranks: list[RankSummary]
    steps: StepStatistics | None
    device_names: list[str]
    device_busy_share: float | None
    coverage: dict[str, float]
    tops: dict[str, Top]  # Only those with an owner in them.
    source: dict[str, str]  # For the lines in `tops`.
    compiled: Compiled | None
    compilations: list[Compilation]
    diagnosis: Diagnosis
    breakdown: Breakdown | None
    rates: list[Rate]
    memory: list[MemoryUse]
    cluster: Cluster | None
    stages: list[StageRow]
    runs: list[WholeRun]
    findings: list[Finding]


def report(view: View, rows: int = 10, peak: GivenPeak | None = None) -> Report:
    metric = view.default_metric
    ranks: dict[int, RankSummary] = {}
    for part in view.parts:
        summary = ranks.setdefault(part.rank, RankSummary(part.rank, [], None))
        summary.steps += [
            StepTime(
                step.number,
                step.stage,
                step.time,
                part.window,
                step.batch_size,
                step.tokens,
                step.paused,
                parts_of(part, row),
            )
            for row, step in enumerate(part.trace.steps)
            if view.selection.admits(step)
        ]
        _add_device_time(view, part, summary)
    tops = {key: top(view, (key,), metric, rows) for key in _TABLES}
    devices = [summary.device for summary in ranks.values() if summary.device]
    span_ns = sum(device.span_ns for device in devices)
    together = cluster(view)
    return Report(
        metric=metric,
        total_ns=tops["op"].total_ns,
        ranks=list(ranks.values()),
        steps=_statistics([step for summary in ranks.values() for step in summary.steps]),
        device_names=sorted({name for part in view.parts for name in devices_used(part)}),
        device_busy_share=sum(device.busy_ns for device in devices) / span_ns if span_ns else None,
        coverage=view.coverage(),
        tops={
            key: found
            for key, found in tops.items()
            if any(at.owners[0] not in owned.UNOWNED for at in found.rows)
        },
        source=sources(view, tops["line"]),
        compiled=compiled(view, rows),
        compilations=compilations(view),
        diagnosis=diagnose(view, together.stragglers if together else []),
        cluster=together,
        breakdown=breakdown(view),
        rates=rates(view, peak or GivenPeak()),
        memory=memory_use(view),
        stages=by_stage(view),
        runs=whole_runs(view),
        findings=merged([*view.findings, *(together.findings if together else [])]),
    )


def _statistics(steps: list[StepTime]) -> StepStatistics | None:
    if not steps:
        return None
    numbers, times = [step.step for step in steps], [step.duration_ns for step in steps]
    return StepStatistics(min(numbers), max(numbers), round(median(times)), min(times), max(times))


def _add_device_time(view: View, part: Owned, summary: RankSummary) -> None:
    added = part.device_time or device_time(part, view.selection)
    if added.events:
        summary.device = DeviceTime(
            *map(sum, zip(astuple(summary.device or DeviceTime()), astuple(added), strict=True))
        )
