"""The sentences and table titles that the terminal and the page share."""

from tracelamp.analysis.compiled import Fusion
from tracelamp.analysis.report import Report
from tracelamp.common.catalogue import CATALOGUE
from tracelamp.common.findings import Finding, some_of
from tracelamp.common.text import duration, plural


def overview(report: Report) -> list[tuple[str, str]]:
    """Labelled lines that say what was recorded."""
    ranks = report.ranks
    who = f"rank {ranks[0].rank}" if len(ranks) == 1 else plural(len(ranks), "rank")
    lines = [("Recorded", f"{duration(report.total_ns)} of {report.metric} time, {who}")]
    if steps := report.steps:
        if steps.first == steps.last and len(ranks) == 1:
            lines.append(("Step", f"{steps.first}: {duration(steps.median_ns)}"))
        else:
            numbers = str(steps.first) if steps.first == steps.last else f"{steps.first}-{steps.last}"
            spread = f"{duration(steps.fastest_ns)} to {duration(steps.slowest_ns)}"
            lines.append(("Steps", f"{numbers}: median {duration(steps.median_ns)} ({spread})"))
    if report.device_busy_share is not None:
        busy = f"busy {report.device_busy_share:.0%} of the time from first event to last"
        lines.append(("Device", ", ".join([*report.device_names, busy])))
    if phases := report.tops.get("phase"):
        lines.append(("Phases", ", ".join(f"{row.owners[0]} {row.share:.0%}" for row in phases.rows)))
    lines.append(("Coverage", coverage(report.coverage)))
    if compiled := report.compiled:
        direct, inferred = f"{compiled.direct_share:.1%}", f"{compiled.inferred_share:.1%}"
        lines.append(("Thunks", f"{direct} with a direct line, {inferred} with an inferred one"))
    if report.compilations:
        times = [
            f"{made.function} {duration(made.duration)} ({plural(made.times, 'time')})"
            for made in report.compilations
        ]
        lines.append(("Compiling", some_of(times)))
    return lines


def fusions(report: Report) -> dict[str, str]:
    """What is inside each of the top fusions, by its name."""
    return {
        fused.kernel: _contents(fused)
        for fused in reversed(report.compiled.fusions if report.compiled else [])
    }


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
