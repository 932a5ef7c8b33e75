"""Whether every launch has its kernel, and every kernel its launch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracelamp.common.findings import Finding, some_of
from tracelamp.common.text import plural
from tracelamp.measures.activity import Activity
from tracelamp.measures.measure import Selected
from tracelamp.model.arrays import NONE, Array
from tracelamp.model.attributed import Attributed
from tracelamp.model.trace import Kind

_RANK = "{rank}"  # In a finding's detail, since ranks are numbered later.


@dataclass
class LaunchAudit:
    findings: list[Finding]

    @classmethod
    def of(cls, activity: Activity) -> "LaunchAudit":
        return cls(_findings(activity))

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> list[Finding]:
        """Of whole windows: a step filter does not hide a fault."""
        return [
            replace(finding, detail=finding.detail.replace(_RANK, str(at.window.rank)))
            for at in selection
            for finding in at.window.measure(cls).findings
        ]


def _findings(activity: Activity) -> list[Finding]:
    attributed, spans = activity.attributed, activity.attributed.trace.spans
    work = activity.work
    launches = np.flatnonzero(spans.kind == Kind.LAUNCH)
    where = f"rank {_RANK}"
    if ranges := int(np.count_nonzero(spans.kind == Kind.COUNTER_RANGE)):
        return [Finding("counter-ranges", ranges)]
    if not len(work):
        if len(launches):
            return [Finding("no-device-events", 1, f"{where}: kernel launches: {len(launches):,}")]
        if attributed.trace.device_expected:
            return [Finding("no-device-events", 1, f"{where} used a device")]
        return []

    lost, late = activity.states.lost_launches, len(activity.states.late_launches)
    orphans, early = _work_without_launches(attributed, work)
    findings = []
    if not spans.duration[work].any():
        findings.append(
            Finding("impossible-duration", len(work), f"{where}: all device work has zero length")
        )
    if len(lost):
        steps = some_of(
            attributed.trace.steps[row].number
            for row in np.unique(attributed.step[lost]).tolist()
            if row >= 0
        )
        findings.append(Finding("kernels-missing", len(lost), f"{where}, step {steps}" if steps else where))
    if orphans:
        findings.append(Finding("launches-missing", orphans, where))
    if early or late:
        sides = [f"{plural(early, 'event')} before"] * bool(early) + [
            f"{plural(late, 'kernel')} outside"
        ] * bool(late)
        findings.append(Finding("ragged-edge", early + late, f"{where}: {' and '.join(sides)}"))
    return findings


def _work_without_launches(attributed: Attributed, work: Array) -> tuple[int, int]:
    """How many device events lost their launch, and how many were launched before the window."""
    spans = attributed.trace.spans
    # An event with no id, such as a device's own housekeeping, never had a launch. A thunk needs none.
    alone = work[
        (attributed.parent[work] == NONE) & (spans.correlation[work] >= 0) & (spans.stack[work] == NONE)
    ]
    launchers = attributed.parent[work]
    launchers = launchers[launchers >= 0]
    if not len(launchers):
        return len(alone), 0
    early = (spans.correlation[alone] < spans.correlation[launchers].min()) | (
        spans.start[alone] < spans.start[launchers].min()
    )
    return int((~early).sum()), int(early.sum())
