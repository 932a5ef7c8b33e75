"""Compares two views, step against like step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tracelamp.analysis.diff import noise, samples
from tracelamp.analysis.diff.drift import drift
from tracelamp.analysis.diff.moves import Moves
from tracelamp.analysis.diff.samples import Kind, Owners, Sample
from tracelamp.analysis.peaks import devices_used
from tracelamp.analysis.top import source_of
from tracelamp.analysis.view import View
from tracelamp.common.errors import UsageError
from tracelamp.common.findings import Finding, merged, some_of
from tracelamp.model.arrays import Array
from tracelamp.model.owned import Metric

LEAST_STEPS = 3
_ALPHA = 0.05
# Below these, a change is not worth naming, however sure it is.
_LEAST_CHANGE = 0.02
_LEAST_SHARE = 0.005

Status = Literal["slower", "faster", "unchanged", "new", "vanished", "unknown"]
_Group = tuple[list[Sample], list[Sample]]


@dataclass
class Change:
    """Amounts are a step's, or where there are no steps the whole trace's. For memory, "slower" is more."""

    owners: Owners
    before: float
    after: float
    margin: float | None  # Of the difference.
    calls_before: float
    calls_after: float
    status: Status
    drift: float  # What the machine's speed alone multiplied it by.
    source: str = ""

    @property
    def excess(self) -> float:
        return self.after - self.before * self.drift

    @property
    def share(self) -> float | None:
        return self.excess / (self.before * self.drift) if self.before else None

    @property
    def per_call_share(self) -> float | None:
        known = self.before and self.calls_before and self.calls_after
        return (
            self.after / self.calls_after / (self.before * self.drift / self.calls_before) - 1
            if known
            else None
        )

    @property
    def per_call_is_unchanged(self) -> bool:
        return self.per_call_share is not None and abs(self.per_call_share) < _LEAST_CHANGE


@dataclass
class Diff:
    metric: Metric
    keys: tuple[str, ...]
    steps: tuple[int, int] | None  # Compared, before and after. None where totals are compared instead.
    overall: Change  # The step's wall time. For memory, or with no steps, the metric's total.
    rows: list[Change]
    findings: list[Finding]

    def passes(self, limit: float) -> bool:
        overall = self.overall
        if overall.margin is None:
            return False
        return overall.excess <= max(overall.margin, limit * overall.before * overall.drift)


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
    before.metric(asked)
    return after.metric(asked)


def default_keys(before: View, after: View, metric: Metric) -> tuple[str, ...]:
    if all(view.coverage()["line"] >= 0.5 for view in (before, after)):
        return ("line",)
    return ("kernel",) if metric == "device" else ("op",)


def compare(
    before: View, after: View, keys: tuple[str, ...], metric: Metric, *, allow_for_drift: bool = True
) -> Diff:
    rename: Callable[[str, str], str] = Moves(before, after).name
    old, new = samples.by_step(before, keys, metric, rename), samples.by_step(after, keys, metric, _as_it_is)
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
        findings.append(
            Finding(
                "too-few-steps",
                1,
                f"{steps[0]} before and {steps[1]} after" if steps else "none can be paired",
            )
        )
    groups = groups or [
        ([samples.whole(before, keys, metric, rename)], [samples.whole(after, keys, metric, _as_it_is)])
    ]
    by_wall_time = steps is not None and metric != "memory"
    factor = drift(before, after) if by_wall_time and allow_for_drift else 1.0
    overall, *rows = _changes(groups, factor, by_wall_time=by_wall_time, is_sure=is_sure)
    if abs(overall.drift - 1) > _LEAST_CHANGE:
        findings.append(Finding("machine-speed-differs", 1, f"{overall.drift - 1:+.0%} of the time"))
    rows.sort(key=lambda row: (row.status == "unchanged", -abs(row.excess), row.owners))
    for row in rows if "line" in keys else ():
        row.source = source_of(after, row.owners[keys.index("line")])
    lost = [finding for view in (before, after) for finding in view.findings if finding.severity != "info"]
    return Diff(metric, keys, steps, overall, rows, merged([*findings, *lost]))


def _as_it_is(key: str, name: str) -> str:
    return name


def _changes(groups: list[_Group], factor: float, *, by_wall_time: bool, is_sure: bool) -> list[Change]:
    """The whole, and then each owner."""
    owners = sorted(
        {name for sides in groups for side in sides for sample in side for name in sample.amounts}
    )

    def tabulated(row: Callable[[Sample], list[int]]) -> list[tuple[Array, Array]]:
        def table(side: list[Sample]) -> Array:
            return np.array([np.array(row(sample), float) / sample.ranks for sample in side])

        return [(table(old), table(new)) for old, new in groups]

    amounts = tabulated(
        lambda at: [
            at.step_ns if by_wall_time else at.amounts.total(),
            *(at.amounts[name] for name in owners),
        ]
    )
    calls = tabulated(lambda at: [at.calls.total(), *(at.calls[name] for name in owners)])
    alpha = np.full(len(owners) + 1, _ALPHA)
    old, new, _ = noise.difference(amounts, alpha)
    least = _LEAST_SHARE * max(old[1:].sum(), new[1:].sum())
    # Of many rows some would differ by chance, so the margins hold for all that matter together.
    alpha[1:] /= max(int((np.maximum(old, new)[1:] >= least).sum()), 1)
    columns = (*noise.difference(amounts, alpha), *noise.difference(calls, alpha)[:2])
    changes = []
    for name, was, now, margin, *counts in zip(
        [(), *owners], *(column.tolist() for column in columns), strict=True
    ):
        status = _status(was * factor, now, margin if is_sure else None, least if name else 0)
        changes.append(
            Change(name, was, now, margin if is_sure else None, counts[0], counts[1], status, factor)
        )
    return changes


def _status(before: float, after: float, margin: float | None, least: float) -> Status:
    if bool(before) != bool(after):
        return "new" if after else "vanished"
    if margin is None:
        return "unknown"
    if abs(after - before) <= max(margin, least, _LEAST_CHANGE * before if least else 0):
        return "unchanged"
    return "slower" if after > before else "faster"


def _unmatched(
    old: dict[Kind, list[Sample]], new: dict[Kind, list[Sample]], kinds: list[Kind]
) -> list[Finding]:
    left = [(kind, len(steps)) for side in (old, new) for kind, steps in side.items() if kind not in kinds]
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
        "devices": some_of(sorted({name for part in view.parts for name in devices_used(part)})),
        "processors": some_of(sorted({part.trace.process.processor for part in view.parts} - {""})),
        "ranks": f"{len({part.rank for part in view.parts})} ranks",
        "any device": "a device" if view.default_metric == "device" else "no device",
    }


def _options(view: View) -> dict[str, str]:
    lines = {"exact": "exact lines", "def": "stacks", "none": "no stacks"}
    has_shapes = any((work.shape >= 0).any() for part in view.parts for work in part.work.values())
    return {
        "lines": some_of(sorted({lines[part.trace.lines] for part in view.parts})),
        "shapes": "shapes" if has_shapes else "no shapes",
        "memory": "memory" if any(part.digest.memory for part in view.parts) else "no memory",
    }
