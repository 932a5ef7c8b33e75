"""Whether every launch has its kernel, and every kernel its launch."""

import numpy as np

from tracelamp.common.findings import Finding, some_of
from tracelamp.common.text import plural
from tracelamp.model.arrays import NONE, Array, group, pick
from tracelamp.model.owned import Owned
from tracelamp.model.trace import Kind, is_device_work

RANK = "{rank}"  # In a finding's detail, since ranks are numbered later.


def device_findings(part: Owned) -> list[Finding]:
    spans = part.trace.spans
    work = np.flatnonzero(is_device_work(spans.kind))
    launches = np.flatnonzero(spans.kind == Kind.LAUNCH)
    where = f"rank {RANK}"
    if ranges := int(np.count_nonzero(spans.kind == Kind.COUNTER_RANGE)):
        return [Finding("counter-ranges", ranges)]
    if not len(work):
        if len(launches):
            return [Finding("no-device-events", 1, f"{where}: kernel launches: {len(launches):,}")]
        if part.trace.device_expected:
            return [Finding("no-device-events", 1, f"{where} used a device")]
        return []

    lost, late = _launches_without_kernels(part, launches, work)
    orphans, early = _work_without_launches(part, work)
    findings = []
    if not spans.duration[work].any():
        findings.append(
            Finding("impossible-duration", len(work), f"{where}: all device work has zero length")
        )
    if len(lost):
        steps = some_of(
            part.trace.steps[row].number for row in np.unique(part.spans.step[lost]).tolist() if row >= 0
        )
        findings.append(Finding("kernels-missing", len(lost), f"{where}, step {steps}" if steps else where))
    if orphans:
        findings.append(Finding("launches-missing", orphans, where))
    if early or late:
        sides = [f"{plural(early, 'event')} before"] * bool(early) + [
            f"{plural(late, 'kernel')} after"
        ] * bool(late)
        findings.append(Finding("ragged-edge", early + late, f"{where}: {' and '.join(sides)}"))
    return findings


def _launches_without_kernels(part: Owned, launches: Array, work: Array) -> tuple[Array, int]:
    """The launches whose kernels were lost, and how many more only ran after the window's end."""
    spans, parent = part.trace.spans, part.spans.parent
    delivered = np.zeros(len(spans) + 1, np.bool_)
    launchers = parent[work]
    delivered[launchers] = True
    # A runtime call that launches through a driver call, or the reverse, is one launch.
    delivered[pick(parent, launchers)] = True
    delivered[NONE] = False
    has_kernel = delivered[launches] | np.isin(parent[launches], launchers[launchers >= 0])
    if not (spans.kind[work] == Kind.KERNEL).any():
        return launches[~has_kernel], 0

    track, step = spans.track[launches], part.spans.step[launches]
    last_delivered = np.full(len(part.trace.tracks), NONE)
    np.maximum.at(last_delivered, track[has_kernel], launches[has_kernel])
    steps, _ = group(step)
    step_is_empty = (np.bincount(steps, has_kernel)[steps] == 0) & (step != NONE)
    lost = ~has_kernel & ((launches < last_delivered[track]) | step_is_empty)
    return launches[lost], int((~has_kernel & ~lost).sum())


def _work_without_launches(part: Owned, work: Array) -> tuple[int, int]:
    """How many device events lost their launch, and how many were launched before the window."""
    spans = part.trace.spans
    # An event with no id, such as a device's own housekeeping, never had a launch. A thunk needs none.
    alone = work[
        (part.spans.parent[work] == NONE) & (spans.correlation[work] >= 0) & (spans.stack[work] == NONE)
    ]
    launchers = part.spans.parent[work]
    launchers = launchers[launchers >= 0]
    if not len(launchers):
        return len(alone), 0
    early = (spans.correlation[alone] < spans.correlation[launchers].min()) | (
        spans.start[alone] < spans.start[launchers].min()
    )
    return int((~early).sum()), int(early.sum())
