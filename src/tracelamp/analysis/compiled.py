"""What is particular to compiled programs: how their lines are known, their fusions and their compilations."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tracelamp.analysis.top import top
from tracelamp.analysis.view import View
from tracelamp.common.runfolder import CompileCause
from tracelamp.model.owners import NO_PROGRAM
from tracelamp.model.trace import Compilation


@dataclass
class Fusion:
    program: str
    kernel: str
    time_ns: int
    contents: list[tuple[str, str]]  # Operation and line, the costliest first.


@dataclass
class Compiled:
    """The shares are of the time in compiled programs."""

    direct_share: float
    inferred_share: float
    fusions: list[Fusion]
    lines: dict[str, str]  # By thunk, the line that has most of its time.


def compiled(view: View, rows: int) -> Compiled | None:
    by_link: Counter[str] = Counter()
    for row in top(view, ("program", "link"), "device").rows:
        by_link[row.owners[1]] += row.time_ns * (row.owners[0] != NO_PROGRAM)
    if not by_link.total():
        return None
    contents: dict[tuple[str, ...], dict[tuple[str, str], None]] = {}
    for fused in (fused for window in view.windows for fused in window.fused_ops):
        contents.setdefault((fused.program, fused.kernel), {})[fused.op, fused.line] = None
    fusions = [
        Fusion(row.owners[0], row.owners[1], row.time_ns, list(contents[row.owners]))
        for row in top(view, ("program", "kernel"), "device").rows
        if row.owners in contents
    ]
    lines = {row.owners[0]: row.owners[1] for row in reversed(top(view, ("kernel", "line"), "device").rows)}
    direct, inferred = (by_link[link] / by_link.total() for link in ("direct", "inferred"))
    return Compiled(direct, inferred, fusions[:rows], lines)


def compilations(view: View) -> list[Compilation]:
    """By function, summed over ranks, the slowest first."""
    counted = view.recording.compilations
    found = [made for rank in {window.rank for window in view.windows} for made in counted.get(rank, [])]
    found += [made for window in view.windows if window.rank not in counted for made in window.compilations]
    by_function: dict[str, list[Compilation]] = {}
    for made in found:
        by_function.setdefault(made.function, []).append(made)
    summed = (
        Compilation(
            function,
            sum(made.times for made in same),
            sum(made.duration for made in same),
            same[0].line,
            _summed(cause for made in same for cause in made.graph_breaks),
            _summed(cause for made in same for cause in made.recompiles),
        )
        for function, same in by_function.items()
    )
    return sorted(summed, key=lambda made: -made.duration)


def _summed(causes: Iterable[CompileCause]) -> tuple[CompileCause, ...]:
    """The costliest first."""
    known: dict[tuple[str, str], CompileCause] = {}
    for cause in causes:
        total = known.setdefault((cause.line, cause.reason), replace(cause, times=0, duration_ns=0))
        total.times += cause.times
        total.duration_ns += cause.duration_ns
    return tuple(sorted(known.values(), key=lambda cause: -cause.duration_ns))
