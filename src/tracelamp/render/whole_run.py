"""The lines about the whole run and its memory that the terminal and the page share."""

from tracelamp.analysis.advice.whole_run import how_often
from tracelamp.analysis.report import Report
from tracelamp.attribution.wall import RUN_PHASES
from tracelamp.common.text import at_line, duration, size

_PEAK_WORTH_SAYING = 10_000
_LEAST_SHARE = 0.02
_CAUSES_SHOWN = 3
_LEAST_CAUSE_NS = 200_000_000


def run_lines(report: Report) -> list[tuple[str, str]]:
    run = report.run_time
    if run is None:
        return []
    facts = [f"{duration(run.duration_ns)}{f' on rank {run.rank}' * (len(report.runs) > 1)}"]
    facts += ["stopped by a signal"] * run.was_stopped
    facts += ["without its last second or so"] * run.is_cut_short
    if run.first_step_ns is not None:
        facts.append(f"first step after {duration(run.first_step_ns)}")
        steady = f" ({run.steady_useful_share:.0%} in this short trial's steady state)" * (
            run.is_trial and not run.is_cut_short
        )
        facts.append(f"useful steps {run.useful_share:.0%}{steady}")
    shares = {
        phase: time / max(run.duration_ns, 1) for phase, time in run.phases.items() if phase in RUN_PHASES
    }
    facts += [f"{phase} {share:.0%}" for phase, share in shares.items() if share >= _LEAST_SHARE]
    lines = [("Run", ", ".join(facts))]
    advised = {given.line for given in report.diagnosis.advice[:2] if given.scope == "run"}
    shown = [at for at in run.slow_steps if at.time_ns >= _LEAST_CAUSE_NS and at.line not in advised]
    for number, cause in enumerate(shown[:_CAUSES_SHOWN]):
        what = cause.phase if cause.phase in RUN_PHASES else "work"
        lines.append(("" if number else "Stalls", f"{what}{at_line(cause.line)}, {how_often(cause)}"))
    return lines


def memory_lines(report: Report) -> list[tuple[str, str]]:
    use = next((use for use in report.memory if use.peak_bytes >= _PEAK_WORTH_SAYING), None)
    if use is None:
        return []
    said = f"{use.device} peak {size(use.peak_bytes)}{' without earlier allocations' * (not use.has_earlier)}"
    said += f", {'+' * (use.growth_bytes > 0)}{size(use.growth_bytes)} a step" if use.growth_bytes else ""
    said += "".join(f"; most from {held.owner}" for held in use.by_line[:1] if not held.owner.startswith("["))
    kinds = sorted(use.by_kind, key=lambda held: -held.bytes)
    parts = (
        f"{held.owner} {size(held.bytes)}" for held in kinds if held.bytes >= _LEAST_SHARE * use.peak_bytes
    )
    said += f"; {', '.join(parts)}"
    if use.reserved_bytes:
        said += f"; {size(use.reserved_bytes)} reserved, {use.fragmentation:.0%} of it unused"
    return [("Memory", said)]
