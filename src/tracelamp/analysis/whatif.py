"""What the period would be if some work ran faster."""

import math
from dataclasses import dataclass

import numpy as np

from tracelamp.analysis import where
from tracelamp.analysis.critical import Bottleneck
from tracelamp.analysis.replay.binding import path_after
from tracelamp.analysis.replay.choosing import whole_replay
from tracelamp.analysis.replay.engine import Replay
from tracelamp.analysis.replay.subject import Change, Subject
from tracelamp.analysis.view import View
from tracelamp.common.errors import NothingToShowError, UsageError
from tracelamp.common.findings import Finding, merged, some_of
from tracelamp.measures.collectives import Collectives
from tracelamp.measures.periods import whole_steps
from tracelamp.measures.pieces import Cause
from tracelamp.model.edges import EdgeKind
from tracelamp.model.selection import Condition
from tracelamp.model.summary import Works
from tracelamp.model.work import TIME_METRICS, Metric, Work

_SLOWEST = 1e-3
_DOUBTFUL_SHARE = 0.1
_LOSSES = {
    "kernels-missing": "kernels were lost",
    "no-device-events": "the device's work is missing",
    "launches-missing": "some device work has no launch",
    "truncated": "the trace is cut off",
    "event-cap": "the collector stopped early",
}


@dataclass
class WhatIf:
    """Mean periods, or with no steps the whole trace's time."""

    metric: Metric
    conditions: tuple[Condition, ...]
    speedup: float
    has_steps: bool
    matched_ns: int  # How much of that work there is in a step.
    measured_ns: int
    predicted_ns: int
    before: Bottleneck
    bottleneck: Bottleneck
    findings: list[Finding]

    @property
    def gain_ns(self) -> int:
        return self.measured_ns - self.predicted_ns


def parse_speedup(given: float | str) -> float:
    try:
        speedup = float(given.strip().lower().removesuffix("x") if isinstance(given, str) else given)
    except (TypeError, ValueError):
        speedup = math.nan
    if not speedup >= _SLOWEST:
        raise UsageError(
            f"--speedup takes a factor such as 2 or 1.5, or inf for work that takes no time; not {given!r}."
        )
    return speedup


def whatif(view: View, conditions: tuple[Condition, ...], speedup: float, metric: str | None) -> WhatIf:
    if not conditions:
        raise UsageError("Say which work would be faster, with --where KEY=GLOB, such as 'phase=data'.")
    if metric is not None and metric not in TIME_METRICS:
        raise UsageError(f"The metric of a what-if must be device or host, not {metric!r}.")
    side = view.metric(metric)
    counted = {
        id(at.window): rows for at, rows in zip(view.selected, whole_steps(view.selected), strict=True)
    }
    replay = whole_replay(view, counted)
    selected, matched_ns = set(map(id, view.windows)), 0

    def factors(subject: Subject, work: Work) -> Change:
        nonlocal matched_ns
        chosen = where.matching(subject.window, work, conditions)
        if id(subject.window) in selected:
            matched_ns += int(work.time[chosen & np.isin(work.step, counted[id(subject.window)])].sum())
        factor = np.where(chosen, 1 / speedup, 1)
        return Change(device=factor) if work is subject.device else Change(host=factor)

    def fix(subject: Subject) -> Change:
        change = Change()
        for work in _work_on(subject, side):
            change &= factors(subject, work)
        return change

    if not where.matches_any(_works_on(replay, side), conditions):
        sides: dict[str, Works] = {name: _works_on(replay, name) for name in (side, *TIME_METRICS)}
        if not where.matches_any(view.works(side), conditions):
            raise NothingToShowError(where.why_nothing(conditions, side, sides))
    replayed = replay.run(fix)
    return WhatIf(
        metric=side,
        conditions=conditions,
        speedup=speedup,
        has_steps=any(window.steps for window in view.windows),
        matched_ns=matched_ns // sum(map(len, counted.values())),
        measured_ns=int(replay.measured_ns),
        predicted_ns=int(replayed.period_ns),
        before=view.paths.whole_steps.bottleneck(),
        bottleneck=path_after(replay, replayed).bottleneck(),
        findings=merged([*view.findings, *_weaknesses(view, replay)]),
    )


def _work_on(subject: Subject, side: Metric) -> list[Work]:
    """With no device, collectives run on the host's threads."""
    if len(subject.window.work["device"]):
        return [subject.device if side == "device" else subject.host]
    return [subject.host, subject.device] if side == "host" else []


def _works_on(replay: Replay, side: Metric) -> Works:
    return [(subject.window, work) for subject in replay.subjects for work in _work_on(subject, side)]


def _weaknesses(view: View, replay: Replay) -> list[Finding]:
    subjects, codes = replay.subjects, {finding.code for finding in view.findings}
    reasons = [said for code, said in _LOSSES.items() if code in codes]
    collectives = sum(len(at.window.measure(Collectives).row) for at in subjects)
    present, world = (
        len({at.window.rank for at in subjects}),
        max(at.window.process.world_size or 0 for at in subjects),
    )
    if collectives and (present < max(world, 2) or len(replay.links.row) < collectives / 2):
        seen = (
            f"{present} of {world} ranks"
            if present < world
            else "ranks whose collectives could not be joined"
        )
        reasons.append(
            f"it has {seen if present > 1 or world else 'one rank'}, so a wait for any other is taken to stay as it was"
        )
    if (unknown := view.paths.whole_steps.shares()[Cause.UNKNOWN]) > _DOUBTFUL_SHARE:
        reasons.append(f"{unknown:.0%} of the critical path has no known cause")
    if any(len(at.window.work["device"]) and (at.graph.launch < 0).all() for at in subjects):
        reasons.append("no device work is tied to a launch, so the host may take over sooner")
    inferred = sum(
        int(at.attributed.edges.of_kind(EdgeKind.WAIT, EdgeKind.SYNC).inferred.sum()) for at in subjects
    )
    return [
        *([Finding("prediction-uncertain", len(reasons), some_of(reasons, "; "))] if reasons else []),
        *([Finding("waits-inferred", inferred)] if inferred else []),
    ]
