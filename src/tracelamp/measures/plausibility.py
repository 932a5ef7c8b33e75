"""What a trace says that cannot be so. An unknown fault of a collector should be a finding, and not a verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracelamp.common.findings import Finding
from tracelamp.common.text import duration
from tracelamp.measures.activity import Activity
from tracelamp.measures.measure import Selected
from tracelamp.model.arrays import NONE, pick, runs
from tracelamp.model.intervals import union_ns
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind

# Kernels may begin before the one ahead has ended, and so overlap a little.
_MOST_OVERLAP = 0.1
_LEAST_NS = 500_000
_MOST_TIMES_ITS_LIKE = 20
_MOST_UNRECORDED = 0.1


@dataclass
class Plausibility:
    findings: list[Finding]

    @classmethod
    def of(cls, activity: Activity) -> "Plausibility":
        checks = (
            (_overlaps, _beyond_the_trace, _after_a_sync, _graphs_cut_short) if len(activity.work) else ()
        )
        return cls([finding for check in checks for finding in check(activity)])

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> list[Finding]:
        return [
            replace(finding, detail=f"rank {at.window.rank}: {finding.detail}")
            for at in selection
            for finding in at.window.measure(cls).findings
        ]


def _overlaps(activity: Activity) -> Iterator[Finding]:
    """A graph's branches run at once, and may be filed under one stream. So each launch counts once."""
    attributed, states = activity.attributed, activity.states
    trace, launch = attributed.trace, attributed.parent[states.work]
    is_graph = pick(Meaning.GRAPH_LAUNCH.among(trace.meanings), pick(trace.spans.name, launch), False)
    plain = np.flatnonzero(~is_graph & (activity.kind[states.work] == Kind.KERNEL))
    total, twice, worst = int((states.end - states.start).sum()), 0, (0, NONE)
    for track, rows in runs(trace.spans.track[states.work[plain]]):
        start, end = states.start[plain[rows]], states.end[plain[rows]]
        overlap = int((end - start).sum()) - union_ns(start, end)
        twice, worst = twice + overlap, max(worst, (overlap, track))
    if twice > max(_MOST_OVERLAP * total, _LEAST_NS):
        said = f"{duration(twice)}, {twice / total:.0%} of device time, most on {trace.tracks[worst[1]].name}"
        yield Finding("stream-overlap", 1, said)


def _beyond_the_trace(activity: Activity) -> Iterator[Finding]:
    """The last work, where it alone is most of the trace and unlike the other runs of its kernel."""
    spans, states = activity.attributed.trace.spans, activity.states
    last = int(states.work[states.end.argmax()])
    others = np.flatnonzero(activity.kind <= Kind.MEMSET)
    others = others[others != last]
    like = others[spans.name[others] == spans.name[last]]
    if len(like) < 2 or spans.duration[last] < _MOST_TIMES_ITS_LIKE * spans.duration[like].max():
        return
    horizon = int(activity.end(others).max())
    if (beyond := int(states.end.max()) - horizon) > max(horizon, _LEAST_NS):
        name = activity.attributed.trace.names[spans.name[last]]
        yield Finding("beyond-trace", 1, f"{name[:80]} ends {duration(beyond)} after all else")


def _after_a_sync(activity: Activity) -> Iterator[Finding]:
    """With one device, all that was launched before a sync of it has ended when that returns."""
    states, syncs = activity.states, activity.meaning(Meaning.DEVICE_SYNC)
    launched = np.flatnonzero(states.launched != NONE)
    if len(activity.devices) > 1 or not len(launched):
        return
    syncs = syncs[activity.kind[syncs] == Kind.RUNTIME]
    launched = launched[np.argsort(states.launched[launched], kind="stable")]
    reached = np.append(0, np.maximum.accumulate(states.end[launched]))
    late = reached[np.searchsorted(states.launched[launched], activity.start[syncs])] - activity.end(syncs)
    if count := int((late > _LEAST_NS).sum()):
        said = f"work ends up to {duration(int(late.max()))} after the sync that waited for it"
        yield Finding("clocks-disagree", count, said)


def _graphs_cut_short(activity: Activity) -> Iterator[Finding]:
    """CUPTI records only the first pass of a loop inside a graph, and the host then waits for the rest."""
    states, unrecorded = activity.states, activity.states.unrecorded
    if not len(activity.attributed.trace.graphs.replays) or not unrecorded:
        return
    order = np.argsort(states.end, kind="stable")
    before = pick(states.work[order], np.searchsorted(states.end[order], unrecorded.start, "right") - 1)
    follows = np.isin(pick(activity.attributed.parent, before), activity.attributed.trace.graphs.replays)
    lacking = int((unrecorded.end - unrecorded.start)[follows].sum())
    if lacking > _MOST_UNRECORDED * states.any_busy.total_ns:
        yield Finding("graph-incomplete", int(follows.sum()), f"{duration(lacking)} of waiting")
