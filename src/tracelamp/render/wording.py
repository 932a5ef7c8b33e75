"""The sentences and table titles that the terminal and the page share."""

import math
from typing import TYPE_CHECKING

from tracelamp.analysis.compiled import Fusion
from tracelamp.analysis.critical import Bottleneck
from tracelamp.analysis.report import Report
from tracelamp.analysis.stages import StageRow
from tracelamp.analysis.whole_run import Point
from tracelamp.common.catalogue import CATALOGUE
from tracelamp.common.findings import Finding, some_of
from tracelamp.common.runfolder import SlowStep
from tracelamp.common.text import duration, plural
from tracelamp.measures.idle_gaps import IdleGap
from tracelamp.model.owners import UNOWNED
from tracelamp.render import device
from tracelamp.render.ranks import overview as overview_of_ranks
from tracelamp.render.whole_run import memory_lines, run_lines

if TYPE_CHECKING:
    from tracelamp.analysis.whatif import WhatIf

PART_NAMES = {
    **{phase: phase for phase in ("data", "forward", "backward", "optimizer", "other", "compute", "paused")},
    "communication": "exposed communication",
    "copies": "exposed copies",
    "idle_data": "starved loading data",
    "idle_sync": "starved in a sync",
    "idle_launching": "starved in operators",
    "idle_python": "starved in Python",
    "idle_compiling": "starved compiling",
    "idle_queued": "idle with work queued",
    "idle_unknown": "idle for no known cause",
    "unrecorded": "unrecorded work",
}
_BARS = "▁▂▃▄▅▆▇█"
_LEAST_SHARE_LISTED = 0.005
_NO_GAIN = 0.0005
_SPARK_WIDTH = 50
_LEAST_TO_DRAW = 12
_SLOW_STEPS_SHOWN = 2


def overview(report: Report) -> list[tuple[str, str]]:
    """Labelled lines that say what was recorded."""
    ranks = report.ranks
    if not ranks:
        return run_lines(report) + whole_run(report)
    if report.metric == "memory":
        return memory_lines(report)
    whole = whole_of(report)
    who = f"rank {ranks[0].rank}" if len(ranks) == 1 else plural(len(ranks), "rank")
    lines = [*run_lines(report), ("Recorded", f"{duration(report.total_ns)} of {report.metric} time, {who}")]
    if steps := report.steps:
        if steps.first == steps.last and len(ranks) == 1:
            lines.append(("Step", f"{steps.first}: {duration(steps.median_ns)}"))
        else:
            numbers = str(steps.first) if steps.first == steps.last else f"{steps.first}-{steps.last}"
            spread = f"{duration(steps.fastest_ns)} to {duration(steps.slowest_ns)}"
            lines.append(
                (
                    "Steps",
                    f"{numbers}: mean {duration(steps.mean_ns)}, median {duration(steps.median_ns)} ({spread})",
                )
            )
    if (parts := report.breakdown) and parts.step_ns and any(report.path_shares.values()):
        shares = {PART_NAMES[name]: time / parts.step_ns for name, time in parts.parts.items()}
        lines.append(("Breakdown", f"of {whole}: {_largest_first(shares)}"))
    if any(report.path_shares.values()):
        lines.append(("Waits for", f"of the critical path: {_largest_first(report.path_shares)}"))
    if report.device_busy_share is not None:
        delay = parts and parts.launch_delay_ns
        facts = [
            f"busy for {report.device_busy_share:.0%} of {whole}",
            *([f"launch delay {duration(delay)}"] if delay else []),
        ]
        lines.append(("Device", ", ".join([*report.device_names, *facts])))
    lines += device.overview(report)
    if again := report.recomputation:
        lines.append(
            ("Recompute", f"activation checkpointing takes {again.share:.0%} of {report.metric} time")
        )
    lines += memory_lines(report)
    lines += overview_of_ranks(report.cluster)
    lines.append(("Coverage", f"of {report.metric} time: {coverage(report.coverage)}"))
    if compiled := report.compiled:
        direct, inferred = f"{compiled.direct_share:.1%}", f"{compiled.inferred_share:.1%}"
        lines.append(("Thunks", f"{direct} with a direct line, {inferred} with an inferred one"))
    if report.compilations:
        times = [
            f"{made.function} {duration(made.duration)}" + f" ({made.times} times)" * (made.times > 1)
            for made in report.compilations
        ]
        lines.append(("Compiling", some_of(times)))
    return lines + whole_run(report)


def whole_of(report: Report) -> str:
    return "a step" if report.steps else "the trace"


def _largest_first(shares: dict[str, float]) -> str:
    largest = sorted(shares.items(), key=lambda pair: -pair[1])
    return ", ".join(f"{name} {share:.0%}" for name, share in largest if share >= _LEAST_SHARE_LISTED)


def gap_cause(gap: IdleGap) -> str:
    inside = " in ".join(filter(None, (gap.call, gap.op))) or (
        "Python" if gap.line else gap.range or "no recorded span"
    )
    return f"{inside} at {gap.line.rpartition('/')[2]}" if gap.line else inside


def prediction(found: "WhatIf") -> list[tuple[str, str]]:
    faster = "took no time" if math.isinf(found.speedup) else f"ran {found.speedup:g} times as fast"
    each, whole = (" a step", "a step") if found.has_steps else ("", "the trace")
    change = (
        f"{duration(abs(found.gain_ns))}, {abs(found.gain_ns) / max(found.measured_ns, 1):.1%} of {whole} now"
    )
    gain = (
        "no gain"
        if abs(found.gain_ns) < _NO_GAIN * found.measured_ns
        else f"{'a gain' if found.gain_ns > 0 else 'a loss'} of {change}"
    )
    work = f"{found.metric} work with {' and '.join(map(str, found.conditions))}, {duration(found.matched_ns)}{each}"
    return [
        ("If", f"{work}, {faster}"),
        ("Now", f"{duration(found.measured_ns)}{each}, bound by {_bound_by(found.before)}"),
        ("Predicted", f"{duration(found.predicted_ns)}{each}: {gain}"),
        ("Then", f"bound by {_bound_by(found.bottleneck)}"),
    ]


def _bound_by(bottleneck: Bottleneck) -> str:
    if not bottleneck.share:
        return "nothing that is left in the trace"
    where = " at ".join(filter(None, (bottleneck.op, bottleneck.line)))
    kind = {"host": "the host", "unknown": "an unknown cause"}.get(bottleneck.kind, bottleneck.kind)
    return f"{kind} ({bottleneck.share:.0%} of the critical path){f', most of all {where}' * bool(where)}"


def whole_run(report: Report) -> list[tuple[str, str]]:
    """Of the rank with the slowest steps. The slow steps are any rank's."""
    if not report.runs:
        return []
    run, several = max(report.runs, key=lambda run: run.median_ns), len(report.runs) > 1
    facts = [f"median {duration(run.median_ns)}", f"longest {duration(run.longest_ns)}"]
    facts += [] if run.data_wait_ns is None else [f"mean data wait {duration(run.data_wait_ns)}"]
    lines = [("All steps", f"{run.steps:,}{f' on rank {run.rank}' * several}: {', '.join(facts)}")]
    if len(run.points) >= _LEAST_TO_DRAW:
        lines.append(
            ("", _sparkline(run.points) + "  [recorded]" * any(point.recorded for point in run.points))
        )
    if run.windows:
        cost = run.windows[-1]
        times = zip(
            (cost.before_ns, cost.during_ns, cost.after_ns), ("before", "during", "after"), strict=True
        )
        around = ", ".join(f"{duration(time)} {when}" for time, when in times if time is not None)
        steps = f"a step took {around} recording; " * bool(around)
        lines.append(("Overhead", f"{steps}saving the window held the job for {duration(cost.stop_wait_ns)}"))
    slow = [(step, known.rank) for known in report.runs for step in known.slow_steps]
    for step, rank in sorted(slow, key=lambda pair: -pair[0].duration_ns)[:_SLOW_STEPS_SHOWN]:
        lines.append(("Slow step", f"{step.step}{f' on rank {rank}' * several}: {slow_step(step)}"))
    return lines


def slow_step(step: SlowStep) -> str:
    said = f"{duration(step.duration_ns)}, usually {duration(step.usual_ns)}"
    if step.gc_ns * 10 >= step.duration_ns:
        said += f"; {duration(step.gc_ns)} in garbage collection"
    return f"{said}; at {step.lines[0].line}  {step.lines[0].source}".rstrip() if step.lines else said


def _sparkline(points: list[Point]) -> str:
    """The longest step in each stretch of the run. Recorded stretches are in brackets."""
    width = min(len(points), _SPARK_WIDTH)
    stretches = [points[len(points) * at // width : len(points) * (at + 1) // width] for at in range(width)]
    heights = [max(point.longest_ns for point in stretch) for stretch in stretches]
    top = max(min(max(heights), 4 * sorted(heights)[width // 2]), 1)
    bars = [_BARS[min(height * len(_BARS) // top, len(_BARS) - 1)] for height in heights]
    recorded = [any(point.recorded for point in stretch) for stretch in stretches]
    return "".join(f"[{bar}]" if inside else bar for bar, inside in zip(bars, recorded, strict=True)).replace(
        "][", ""
    )


def thunk_notes(report: Report) -> dict[str, str]:
    """By a thunk's name: its line, or for one of the top fusions, what is inside it."""
    if report.compiled is None:
        return {}
    lines = {
        name: line.rpartition("/")[2] for name, line in report.compiled.lines.items() if line not in UNOWNED
    }
    return lines | {fused.kernel: _contents(fused) for fused in reversed(report.compiled.fusions)}


def _contents(fused: Fusion) -> str:
    by_line: dict[str, list[str]] = {}
    for op, line in fused.contents:
        by_line.setdefault(line, []).append(op)
    return some_of((f"{line.rpartition('/')[2]} {some_of(ops)}" for line, ops in by_line.items()), "; ")


def coverage(shares: dict[str, float]) -> str:
    return ", ".join(f"{key} {share:.1%}" for key, share in shares.items())


def heading(finding: Finding) -> str:
    counted = f" ({finding.count:,} {CATALOGUE[finding.code].counts})" if finding.count > 1 else ""
    return f"{finding.severity} {finding.code}{counted}"


STAGE_TITLES = ("stage", "batch", "steps", "p50", "p90", "p99", "tok/s", "busy", "host gap", "top op")


def stage_cells(row: StageRow) -> tuple[str, ...]:
    """Beside STAGE_TITLES. Work outside any step has no step times, so its total goes with its operator."""
    p50, p90, p99, gap = (
        "" if at is None else duration(at) for at in (row.p50_ns, row.p90_ns, row.p99_ns, row.host_gap_ns)
    )
    op = f"{row.top_ops[0].op} {row.top_ops[0].time_ns / (row.time_ns or 1):.0%}" if row.top_ops else "none"
    rate = row.tokens_per_second
    return (
        row.stage,
        "" if row.batch_size is None else str(row.batch_size),
        str(row.steps or ""),
        *(p50, p90, p99),
        "" if rate is None else f"{rate:,.{int(rate < 100)}f}",
        "" if row.device_busy_share is None else f"{row.device_busy_share:.0%}",
        gap,
        op if row.steps else f"{duration(row.time_ns)}: {op}",
    )
