"""Compares two whole runs by their wall time."""

from dataclasses import dataclass

from tracelamp.analysis.diff.changes import Change, status_of
from tracelamp.analysis.diff.moves import Moves
from tracelamp.analysis.run_causes import Cause
from tracelamp.analysis.run_time import RunTime, run_time
from tracelamp.analysis.top import source_of
from tracelamp.analysis.view import View
from tracelamp.common.runfolder import PROFILER
from tracelamp.model.owners import OUR_OWN
from tracelamp.model.summary import grouped

# One run has no spread to go by, so a change must be this large.
_LEAST_SHARE, _LEAST_NS = 0.1, 500_000_000
_LEAST_ROW_SHARE, _LEAST_ROW_NS = 0.25, 200_000_000
_BEYOND_THE_MACHINE = 1.5


@dataclass
class WholeRuns:
    overall: Change  # Without imports and the profiler's own time, which differ from one start to the next.
    duration_ns: tuple[int, int]
    steps: tuple[int, int]
    phases: list[Change]
    cause: Cause | None  # What went, or came, beside the usual steps.


def compare_runs(before: View, after: View) -> WholeRuns | None:
    old, new = run_time(before.unfiltered), run_time(after.unfiltered)
    if old is None or new is None:
        return None
    was, now = (
        at.duration_ns - sum(known.time_ns for known in at.imports) - at.phases.get(PROFILER, 0)
        for at in (old, new)
    )
    overall = _change((), was, now, max(_LEAST_SHARE * was, _LEAST_NS))
    names = dict.fromkeys([*old.phases, *new.phases])
    phases = [_row((name,), old.phases.get(name, 0), new.phases.get(name, 0)) for name in names]
    steps = _training_steps(before, old), _training_steps(after, new)
    (worse, better), (more, fewer) = ((old, new), steps) if was > now else ((new, old), steps[::-1])
    scale = max(more / max(fewer, 1), 1)
    cause = _cause(worse, better, abs(now - was), scale) if overall.status != "unchanged" else None
    return WholeRuns(overall, (old.duration_ns, new.duration_ns), steps, phases, cause)


def _training_steps(view: View, run: RunTime) -> int:
    """A trainer marks validation batches as steps too, and they say nothing of a run's length."""
    history = next((at for at in view.recording.histories if at.rank == run.rank), None)
    if history is None or "train" not in history.stages:
        return run.steps
    return int(history.log["count"][history.log["stage"] == history.stages.index("train")].sum())


def rows(before: View, after: View, keys: tuple[str, ...]) -> list[Change]:
    """Of each side's first rank."""
    rename = Moves(before, after, "wall").name
    old, new = (
        dict[tuple[str, ...], int](),
        {at: time for at, (time, _) in grouped(after.works("wall")[:1], keys).items()},
    )
    for owners, (time, _) in grouped(before.works("wall")[:1], keys).items():
        name = tuple(map(rename, keys, owners))
        old[name] = old.get(name, 0) + time
    names = (name for name in old.keys() | new.keys() if {OUR_OWN, PROFILER}.isdisjoint(name))
    found = [_row(name, old.get(name, 0), new.get(name, 0)) for name in names]
    for row in found if "line" in keys else ():
        row.source = source_of(after, row.owners[keys.index("line")])
    return sorted(found, key=lambda row: (row.status == "unchanged", -abs(row.excess), row.owners))


def _cause(worse: RunTime, better: RunTime, change_ns: float, scale: float) -> Cause | None:
    """The work beside the steps that explains half the change, where the worse run had `scale` times the steps."""
    for cause in sorted(filter(None, [worse.startup, *worse.slow_steps]), key=lambda at: -at.time_ns):
        alike = [at for at in filter(None, [better.startup, *better.slow_steps]) if at.phase == cause.phase]
        left_ns = sum(at.time_ns for at in alike) * (1 if cause.phase == "startup" else scale)
        if (
            cause.time_ns - left_ns >= max(change_ns / 2, _LEAST_NS)
            and cause.time_ns >= _BEYOND_THE_MACHINE * left_ns
        ):
            return cause
    return None


def _row(owners: tuple[str, ...], was: int, now: int) -> Change:
    return _change(owners, was, now, max(_LEAST_ROW_SHARE * was, _LEAST_ROW_NS))


def _change(owners: tuple[str, ...], was: int, now: int, margin: float) -> Change:
    """A line with a sample or two on one side is neither new nor gone."""
    status = status_of(was, now, now - was, margin, 0) if abs(now - was) > margin else "unchanged"
    return Change(owners, was, now, margin, 0, 0, status, now - was)
