"""Compares two views, step against like step."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from tracelamp.analysis.diff import samples, unrecorded, whole_runs
from tracelamp.analysis.diff.changes import LEAST_CHANGE, Change, changes
from tracelamp.analysis.diff.moves import Moves
from tracelamp.analysis.diff.pace import has_controls, lost_to_page_faults, set_paces
from tracelamp.analysis.diff.samples import LEAST_STEPS, Kind, Sample
from tracelamp.analysis.diff.whole_runs import WholeRuns
from tracelamp.analysis.top import source_of, tells_apart, top
from tracelamp.analysis.view import View
from tracelamp.common.errors import NothingToShowError, UsageError
from tracelamp.common.findings import Finding, merged, some_of
from tracelamp.common.text import duration
from tracelamp.measures.allocations import Allocations
from tracelamp.model.work import Metric


@dataclass
class Diff:
    metric: Metric
    keys: tuple[str, ...]
    steps: tuple[int, int] | None  # Compared, before and after. None where totals are compared instead.
    overall: Change  # The step's period. For memory, or with no steps, the metric's total.
    rows: list[Change]
    drift: float  # The share by which operators that did not change took longer.
    findings: list[Finding]
    unrecorded_steps: tuple[int, int] | None = None  # Where `overall` is from those, and not from `steps`.
    runs: WholeRuns | None = None

    @property
    def has_drifted(self) -> bool:
        return abs(self.drift) > LEAST_CHANGE

    def passes(self, limit: float) -> bool:
        overall = self.overall
        if overall.margin is None:
            return False
        return overall.excess <= max(overall.margin, limit * overall.before)


def parse_limit(given: str) -> float:
    try:
        limit = float(given.strip().removesuffix("%")) / 100
    except ValueError:
        limit = -1
    if not 0 <= limit < np.inf or (not given.strip().endswith("%") and 0 < limit < 0.01):
        raise UsageError(f"--fail-over takes a percentage, such as 5%; not {given!r}.")
    return limit


def common_metric(before: View, after: View, asked: str | None) -> Metric:
    if asked is None and before.default_metric != after.default_metric:
        asked = "host"
    if asked is None and not (before.windows and after.windows) and before.sampled and after.sampled:
        asked = "wall"
    # A filter may match on one side only: that work is new, or has gone.
    with suppress(NothingToShowError):
        before.unfiltered.metric(asked)
        return after.metric(asked)
    after.unfiltered.metric(asked)
    return before.metric(asked)


def default_keys(before: View, after: View, metric: Metric) -> tuple[str, ...]:
    if metric == "wall":
        return ("line",)
    views = (before, after)
    known = [key for key in ("line", "module") if all(view.coverage()[key] >= 0.5 for view in views)]
    telling = [key for key in known if any(tells_apart(top(view, (key,), metric, 1)) for view in views)]
    if "line" in known:
        return (next(iter(telling), "line"),)
    return ("kernel",) if metric == "device" else ("op",)


def compare(
    before: View, after: View, keys: tuple[str, ...], metric: Metric, *, allow_for_drift: bool = True
) -> Diff:
    runs = whole_runs.compare_runs(before, after)
    if metric == "wall" and runs:
        findings = merged([*_differences(before, after), *_serious(before, after)])
        return Diff(
            metric, keys, None, runs.overall, whole_runs.rows(before, after, keys), 0, findings, runs=runs
        )
    rename: Callable[[str, str], str] = Moves(before, after, metric).name
    allow_for_drift = (
        allow_for_drift and metric == "host" and not after.selection.where and has_controls(before, after)
    )
    old = samples.by_step(before, keys, metric, rename, with_operators=allow_for_drift)
    new = samples.by_step(after, keys, metric, _as_it_is, with_operators=allow_for_drift)
    shared = [kind for kind in old if kind in new]
    # One step of a kind has no spread, and would pass for certain.
    kinds = [kind for kind in shared if min(len(old[kind]), len(new[kind])) > 1] or shared
    groups = [(old[kind], new[kind]) for kind in kinds]
    steps = (sum(len(at) for at, _ in groups), sum(len(at) for _, at in groups)) if groups else None
    findings = [*_differences(before, after), *_unmatched(old, new, kinds)]
    is_sure = (
        steps is not None
        and min(steps) >= LEAST_STEPS
        and all(len(side) > 1 for sides in groups for side in sides)
    )
    if not is_sure:
        counts = f"{steps[0]} before and {steps[1]} after" if steps else "none can be paired"
        findings.append(Finding("too-few-steps", 1, counts))
    drift = set_paces([at for was, _ in groups for at in was], [at for _, now in groups for at in now])
    groups = groups or [
        ([samples.whole(before, keys, metric, rename)], [samples.whole(after, keys, metric, _as_it_is)])
    ]
    by_wall_time = steps is not None and metric != "memory"
    faults_ns = lost_to_page_faults(before, after, drift)
    overall, *rows = changes(groups, drift, faults_ns, by_wall_time=by_wall_time, is_sure=is_sure)
    logged = unrecorded.judged(overall, before, after, kinds, drift) if by_wall_time else None
    overall, unrecorded_steps = logged or (overall, None)
    if faults_ns > LEAST_CHANGE * overall.before:
        findings.append(Finding("page-faults-differ", 1, f"up to {duration(faults_ns)} a step"))
    if abs(drift.factor - 1) > LEAST_CHANGE:
        findings.append(Finding("machine-speed-differs", 1, f"their time changed by {drift.factor - 1:+.0%}"))
    rows.sort(key=lambda row: (row.status == "unchanged", -abs(row.excess), row.owners))
    for row in rows if "line" in keys else ():
        row.source = source_of(after, row.owners[keys.index("line")])
    findings = merged([*findings, *_serious(before, after)])
    return Diff(metric, keys, steps, overall, rows, drift.factor - 1, findings, unrecorded_steps, runs)


def _serious(before: View, after: View) -> list[Finding]:
    sides = (("before", before), ("after", after))
    return [Finding("run-failed", 1, side) for side, view in sides if view.recording.endings] + [
        replace(finding, detail=f"{side}: {finding.detail}".removesuffix(": "))
        for side, view in sides
        for finding in view.findings
        if finding.severity != "info"
    ]


def _as_it_is(key: str, name: str) -> str:
    return name


def _unmatched(
    old: dict[Kind, list[Sample]], new: dict[Kind, list[Sample]], kinds: list[Kind]
) -> list[Finding]:
    matched = set(kinds)
    left = [(kind, len(steps)) for side in (old, new) for kind, steps in side.items() if kind not in matched]
    names = (f"{stage or 'no stage'}{f' at batch {size}' * (size is not None)}" for (stage, size), _ in left)
    return [Finding("steps-unmatched", sum(count for _, count in left), some_of(names))] if left else []


def _differences(before: View, after: View) -> list[Finding]:
    found = []
    for code, describe in (("hardware-differs", _hardware), ("options-differ", _options)):
        old, new = describe(before), describe(after)
        if differing := [
            f"{old[key]}, then {new[key]}" for key in old if old[key] and new[key] and old[key] != new[key]
        ]:
            found.append(Finding(code, 1, "; ".join(differing)))
    return found


def _hardware(view: View) -> dict[str, str]:
    return {
        "devices": some_of(sorted({name for window in view.windows for name in window.devices_used()})),
        "processors": some_of(sorted({window.process.processor for window in view.windows} - {""})),
        "ranks": f"{len({window.rank for window in view.windows})} ranks",
        "any device": "a device" if view.default_metric == "device" else "no device",
    }


def _options(view: View) -> dict[str, str]:
    lines = {"exact": "exact lines", "def": "stacks", "none": "no stacks"}
    has_shapes = any((work.shape >= 0).any() for window in view.windows for work in window.work.values())
    return {
        "lines": some_of(sorted({lines[window.lines] for window in view.windows})),
        "software": some_of(sorted({window.software for window in view.windows} - {""})),
        "shapes": "shapes" if has_shapes else "no shapes",
        "memory": "memory"
        if any(window.measure(Allocations).devices for window in view.windows)
        else "no memory",
    }
