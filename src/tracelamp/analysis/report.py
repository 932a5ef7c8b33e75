"""The summary: steps, devices, the top owners and what the capture lacks."""

from dataclasses import dataclass
from itertools import groupby
from statistics import median

from tracelamp.analysis import transfers
from tracelamp.analysis.advice.verdict import Diagnosis, diagnose
from tracelamp.analysis.advice.weighing import weighed
from tracelamp.analysis.compiled import Compiled, compilations, compiled
from tracelamp.analysis.failure import Failed, failed
from tracelamp.analysis.growth import Growth, growth
from tracelamp.analysis.kernel_lines import is_mostly_uncaptured
from tracelamp.analysis.kernels import launch_sizes
from tracelamp.analysis.ranks.cluster import Cluster, cluster
from tracelamp.analysis.recomputation import Recomputation, recomputation
from tracelamp.analysis.roofline import Rate
from tracelamp.analysis.run_time import RunTime, run_time
from tracelamp.analysis.stages import StageRow, by_stage
from tracelamp.analysis.top import Top, sources, top
from tracelamp.analysis.transfers import CollectiveRate, CopyRate
from tracelamp.analysis.utilisation import CategoryTime, Utilisation, categories, utilisation
from tracelamp.analysis.view import View
from tracelamp.analysis.whole_run import WholeRun, whole_runs
from tracelamp.common.findings import Finding
from tracelamp.common.stages import is_serving
from tracelamp.measures.allocations import Allocations, MemoryUse
from tracelamp.measures.breakdown import BUSY_PARTS, Breakdown, StepParts
from tracelamp.measures.contents import Contents
from tracelamp.measures.device_time import DeviceTime, DeviceUse
from tracelamp.measures.idle_gaps import IdleGap, IdleGaps
from tracelamp.measures.launch_sizes import LaunchSize
from tracelamp.measures.periods import Periods
from tracelamp.measures.pieces import Cause
from tracelamp.model.categories import PRODUCTS
from tracelamp.model.owners import UNOWNED
from tracelamp.model.trace import Compilation, Step
from tracelamp.model.work import Metric

MOST_RATES = 100  # In the JSON and the page. SQL has them all.
_TABLES = ("line", "module", "op", "kernel", "phase", "category")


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
    period_ns: int
    busy_ns: int


@dataclass
class RankSummary:
    rank: int
    steps: list[StepTime]
    device: DeviceTime | None


@dataclass
class StepStatistics:
    """Of periods."""

    first: int
    last: int
    median_ns: int
    mean_ns: int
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
    path_shares: dict[str, float]
    idle_gaps: list[IdleGap]
    is_mostly_uncaptured: bool
    has_shapes: bool
    categories: list[CategoryTime]
    roofline: list[Rate]  # The most to save first.
    utilisation: Utilisation | None
    launches: dict[str, LaunchSize]  # Of the kernels in `tops` and `roofline`.
    collectives: list[CollectiveRate]
    copies: list[CopyRate]
    memory: list[MemoryUse]
    cluster: Cluster | None
    stages: list[StageRow]
    runs: list[WholeRun]
    run_time: RunTime | None
    failed: Failed | None
    growth: Growth | None
    recomputation: Recomputation | None
    findings: list[Finding]

    @property
    def rates(self) -> list[Rate]:
        """Of matrix products, the longest first."""
        products = (rate for rate in self.roofline if rate.family in PRODUCTS)
        return sorted(products, key=lambda rate: (-rate.time_ns, rate.op, rate.shape))


def report(view: View, rows: int = 10) -> Report:
    metric = view.default_metric
    ranks: dict[int, RankSummary] = {}
    for window in view.windows:
        summary = ranks.setdefault(window.rank, RankSummary(window.rank, [], None))
        summary.steps += [
            StepTime(
                step.number,
                step.stage,
                step.time,
                window.number,
                step.batch_size,
                step.tokens,
                step.paused,
                window.measure(StepParts).of_step(row),
                int(window.measure(Periods).period[row]),
                int(window.measure(Periods).busy[row]),
            )
            for row, step in enumerate(window.steps)
            if view.selection.admits(step)
        ]
    for rank, of_rank in groupby(view.selected, lambda at: at.window.rank):
        device = DeviceUse.merge(list(of_rank))
        ranks[rank].device = device if device.events else None
    tops = {key: top(view, (key,), metric, rows) for key in _TABLES}
    parts = StepParts.merge(view.selected)
    is_on_a_device = parts is not None and parts.step_ns > 0 and BUSY_PARTS[0] in parts.parts
    together, rates = cluster(view), [row.rate for row in view.roofline]
    kernels = {row.owners[0] for row in tops["kernel"].rows} | {
        rate.kernel for rate in rates[:MOST_RATES] if rate.kernel
    }
    is_a_job = Contents.merge(view.selected).is_of_a_framework
    run, failure, grown = run_time(view), failed(view), _growth(view)
    return Report(
        metric=metric,
        total_ns=tops["op"].total_ns,
        ranks=list(ranks.values()),
        steps=_statistics([pair for window in view.windows for pair in view.periods(window)]),
        device_names=sorted({name for window in view.windows for name in window.devices_used()}),
        device_busy_share=sum(map(parts.parts.__getitem__, BUSY_PARTS)) / parts.step_ns
        if parts and is_on_a_device
        else None,
        coverage=view.coverage(),
        tops={
            key: found for key, found in tops.items() if any(at.owners[0] not in UNOWNED for at in found.rows)
        },
        source=sources(view, tops["line"]),
        compiled=compiled(view, rows),
        compilations=compilations(view),
        diagnosis=weighed(view, diagnose(view, together.stragglers if together else []), run, failure, grown),
        cluster=together,
        breakdown=parts,
        path_shares={
            str(cause): share * is_a_job
            for cause, share in zip(Cause, view.paths.whole_steps.shares(), strict=True)
        },
        idle_gaps=IdleGaps.merge(view.selected),
        is_mostly_uncaptured=is_mostly_uncaptured(view.works(metric)),
        has_shapes=any(any(window.shapes) for window in view.windows),
        categories=categories(view),
        roofline=rates,
        utilisation=utilisation(view),
        launches=launch_sizes(view, kernels),
        collectives=transfers.collectives(view),
        copies=transfers.copies(view),
        memory=Allocations.merge(view.selected),
        stages=by_stage(view),
        runs=whole_runs(view),
        run_time=run,
        failed=failure,
        growth=grown,
        recomputation=recomputation(view),
        findings=view.findings,
    )


def _growth(view: View) -> Growth | None:
    """The greatest of any rank's. A server's cache is meant to grow."""
    histories = [at for at in view.histories if view.is_whole_run and not is_serving(at.stages)]
    return max(filter(None, map(growth, histories)), key=lambda at: at.total_bytes, default=None)


def _statistics(steps: list[tuple[Step, int]]) -> StepStatistics | None:
    if not steps:
        return None
    numbers, times = [step.number for step, _ in steps], [period for _, period in steps]
    return StepStatistics(
        min(numbers), max(numbers), round(median(times)), sum(times) // len(times), min(times), max(times)
    )
