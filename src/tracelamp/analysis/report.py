"""The summary: steps, devices, the top owners and what the capture lacks."""

from dataclasses import dataclass
from statistics import median

import numpy as np

from tracelamp.analysis.advice.verdict import Diagnosis, diagnose
from tracelamp.analysis.breakdown import Breakdown, breakdown, parts_of
from tracelamp.analysis.compiled import Compiled, compilations, compiled
from tracelamp.analysis.memory import MemoryUse, memory_use
from tracelamp.analysis.peaks import devices_used
from tracelamp.analysis.rates import GivenPeak, Rate, rates
from tracelamp.analysis.stages import StageRow, by_stage
from tracelamp.analysis.top import Top, sources, top
from tracelamp.analysis.view import View
from tracelamp.analysis.whole_run import WholeRun, whole_runs
from tracelamp.common.findings import Finding
from tracelamp.model import owned
from tracelamp.model.arrays import Interner
from tracelamp.model.intervals import Cover
from tracelamp.model.owned import Metric, Owned
from tracelamp.model.trace import Compilation, is_device_work, paused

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
class DeviceTime:
    events: int = 0
    sum_ns: int = 0
    busy_ns: int = 0
    span_ns: int = 0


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
        diagnosis=diagnose(view),
        breakdown=breakdown(view),
        rates=rates(view, peak or GivenPeak()),
        memory=memory_use(view),
        stages=by_stage(view),
        runs=whole_runs(view),
        findings=view.findings,
    )


def _statistics(steps: list[StepTime]) -> StepStatistics | None:
    if not steps:
        return None
    numbers, times = [step.step for step in steps], [step.duration_ns for step in steps]
    return StepStatistics(min(numbers), max(numbers), round(median(times)), min(times), max(times))


def _add_device_time(view: View, part: Owned, summary: RankSummary) -> None:
    """Busy time and span are taken per device and window, then summed."""
    spans = part.trace.spans
    rows = np.flatnonzero(is_device_work(spans.kind))
    rows = rows[view.admitted(part, part.spans.step[rows])]
    if not len(rows):
        return
    total = summary.device = summary.device or DeviceTime()
    devices: Interner[str | None] = Interner()
    device = devices.numbers(track.device for track in part.trace.tracks)[spans.track[rows]]
    for number in np.flatnonzero(np.bincount(device)).tolist():
        start, duration = spans.start[rows[device == number]], spans.duration[rows[device == number]]
        total.events += len(start)
        total.sum_ns += int(duration.sum())
        busy, span = (
            Cover.of(start, start + duration),
            Cover.of_pairs([(start.min(), (start + duration).max())]),
        )
        total.busy_ns += busy.total_ns
        total.span_ns += (span - (paused(part.trace.pauses, "device") - busy)).total_ns
