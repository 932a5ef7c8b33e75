"""Device work whose times cannot be right."""

import numpy as np

from tracelamp.common.findings import Finding
from tracelamp.common.text import duration as shown
from tracelamp.model.arrays import NONE, Array, Interner, find, runs
from tracelamp.model.trace import Kind, is_device_work
from tracelamp.readers.builder import TraceBuilder

_LEAST_OVERRUN_NS, _LEAST_OVERRUN_SHARE = 1_000_000, 0.05
# Healthy traces have kernels that start some tens of microseconds before their launch.
_LEAST_SKEW_NS = 500_000


def drop_overlong(builder: TraceBuilder) -> None:
    """A stream runs in order, so work that covers later work there and outlasts all else has a wrong end."""
    kind, start, track = (builder.column(name) for name in ("kind", "start", "track"))
    work, end = np.flatnonzero(is_device_work(kind)), start + builder.column("duration")
    work = work[np.lexsort([start[work], track[work]])]
    one, following = work[:-1], work[1:]
    covers = (track[one] == track[following]) & (end[following] + _LEAST_OVERRUN_NS < end[one])
    if not len(suspects := one[covers]):
        return
    is_sound = kind <= Kind.MEMSET
    is_sound[suspects] = False
    horizon = int(end[is_sound].max())
    margin = max(_LEAST_OVERRUN_NS, _LEAST_OVERRUN_SHARE * (horizon - int(start[is_sound].min())))
    if len(wrong := suspects[end[suspects] > horizon + margin]):
        name = list(builder.names)[builder.column("name")[wrong[0]]]
        builder.findings.append(Finding("impossible-duration", len(wrong), f"such as {name[:80]}"))
        builder.keep(np.delete(np.arange(len(builder)), wrong))


def align_clocks(builder: TraceBuilder) -> None:
    """Where a device's work starts before its launches, all of it is moved later, by the least that ends that."""
    kind, start, correlation = (builder.column(name) for name in ("kind", "start", "correlation"))
    work = np.flatnonzero(is_device_work(kind))
    calls = np.flatnonzero((kind == Kind.RUNTIME) & (correlation >= 0))
    at = find(correlation[calls], correlation[work])
    work, lead = work[at != NONE], start[calls[at[at != NONE]]] - start[work[at != NONE]]
    work, lead = work[lead > _LEAST_SKEW_NS], lead[lead > _LEAST_SKEW_NS]
    if not len(work):
        return
    names = Interner[str | None]()
    device = names.numbers(track.device for track in builder.tracks)[builder.column("track")]
    order = np.lexsort([lead, device[work]])
    for number, rows in runs(device[work][order]):
        leads = lead[order[rows]]
        said = f"work on device {list(names)[number]} starts up to {shown(int(leads[-1]))} before its launch"
        if _is_an_offset(leads):
            start[device == number] += leads[-1]
            tracks = list(builder.tracks)
            builder.steps = [
                step._replace(start=step.start + int(leads[-1]))
                if names[tracks[step.track].device] == number
                else step
                for step in builder.steps
            ]
            said += ", and was moved later by that"
        builder.findings.append(Finding("clocks-disagree", len(leads), said))


def _is_an_offset(leads: Array) -> bool:
    """One far beyond the others is a fault of that event, and not of the clock."""
    return len(leads) > 1 and bool(leads[-1] < 2 * leads[-2])
