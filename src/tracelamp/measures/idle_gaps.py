"""The longest times that a device was starved, what held the host in each, and the work that came next."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracelamp.measures.activity import Activity
from tracelamp.measures.graph import Link, Role
from tracelamp.measures.measure import Selected
from tracelamp.measures.path import Leg, Walker, charged, period_edges
from tracelamp.model.arrays import NONE, Array, group, pick, sum_by
from tracelamp.model.intervals import Intervals
from tracelamp.model.owners import UNOWNED

_LONGEST_KEPT = 10
_STEPS_WITH_ONE = 50  # So that a filter on steps finds some too.
_LEAST_NS = 20_000


@dataclass
class IdleGap:
    rank: int
    step: int | None
    start_ns: int
    duration_ns: int
    # What the host spent most of it on.
    op: str | None
    call: str | None
    line: str | None
    next_kernel: str | None
    range: str | None = None  # The annotation around what the host spent it on.


@dataclass
class IdleGaps:
    """Of the window's busiest device."""

    start: Array
    duration: Array
    step: Array
    cause: Array  # These two are rows of the window's stacks.
    next_work: Array

    @classmethod
    def of(cls, activity: Activity) -> "IdleGaps":
        states, attributed = activity.states, activity.attributed
        if (states.launched == NONE).all():
            return cls(*[np.empty(0, np.int64)] * 5)
        device = max(range(len(states.devices)), key=lambda at: len(states.devices[at]))
        gaps, period = starved(activity, device)
        longest = np.argsort(gaps.start - gaps.end, kind="stable")
        of_steps = longest[np.sort(np.unique(period[longest], return_index=True)[1])]
        kept = np.union1d(longest[:_LONGEST_KEPT], of_steps[:_STEPS_WITH_ONE])
        start, end, period = gaps.start[kept], gaps.end[kept], period[kept]
        step = period if attributed.trace.steps else np.full(len(kept), NONE)
        cause, _, following = causes(activity, device, start, end, period)
        return cls(start, end - start, step, cause, pick(attributed.stack, following))

    @classmethod
    def merge(cls, selection: Sequence[Selected], most: int = _LONGEST_KEPT) -> list[IdleGap]:
        """The longest first."""
        found = [
            (int(gaps.duration[row]), at, gaps, row)
            for at in selection
            for gaps in [at.window.measure(cls)]
            for row in np.flatnonzero(at.admitted[gaps.step]).tolist()
        ]
        found.sort(key=lambda gap: -gap[0])
        return [_described(at, gaps, row) for _, at, gaps, row in found[:most]]


def starved(activity: Activity, device: int) -> tuple[Intervals, Array]:
    """The device's gaps, and their periods. A gap belongs to the one that it ends in, whose work it delayed."""
    began, ended = period_edges(activity.bounds)
    gaps = activity.states.starved[device] & Intervals.of(began, ended)
    long = gaps.end - gaps.start >= _LEAST_NS
    return Intervals(gaps.start[long], gaps.end[long]), np.searchsorted(ended, gaps.end[long])


def causes(
    activity: Activity, device: int, start: Array, end: Array, period: Array
) -> tuple[Array, Array, Array]:
    """For each of those gaps: the stack and the span that held the host the longest, and the work that came next.

    The chain that led to the next launch is walked, since it may cross from one thread to another.
    """
    graph, owners, states = activity.graph, activity.attributed.owners, activity.states
    launched = states.devices[device][states.launched[states.devices[device]] != NONE]
    launched = launched[np.lexsort([states.start[launched], states.launched[launched]])]
    following = np.append(states.work[launched], NONE)[np.searchsorted(states.launched[launched], end)]
    launches = np.flatnonzero(graph.link == Link.LAUNCH)
    launches = launches[graph.role[graph.target[launches]] > Role.HOST]
    at = np.minimum(np.searchsorted(graph.row[graph.target[launches]], following), len(launches) - 1)
    edge = pick(launches, at)
    is_launched = (following != NONE) & (pick(graph.row, pick(graph.target, edge)) == following)
    nodes = np.where(is_launched, pick(graph.source, edge), graph.completed[period])
    walker = Walker(graph.time, graph.measured_causes)
    legs = [walker.walk(*gap)[0] for gap in zip(nodes.tolist(), start.tolist(), end.tolist(), strict=True)]
    held = charged(activity.attributed, graph, Leg.joined(legs))
    gap = np.searchsorted(start, held.start, "right") - 1
    alike, samples = group(gap, *(owners[key][held.stack] for key in ("op", "call", "line")))
    heaviest_last = samples[np.argsort(sum_by(alike, held.end - held.start, len(samples)), kind="stable")]
    cause, span = np.full((2, len(start)), NONE)
    cause[gap[heaviest_last]] = held.stack[heaviest_last]
    of_cause = np.flatnonzero(held.stack == cause[gap])
    longest_last = of_cause[np.argsort((held.end - held.start)[of_cause], kind="stable")]
    span[gap[longest_last]] = held.span[longest_last]
    return cause, span, following


def _described(selected: Selected, gaps: IdleGaps, row: int) -> IdleGap:
    window, step = selected.window, int(gaps.step[row])

    def owner(key: str, stacks: Array) -> str | None:
        name = None if stacks[row] == NONE else window.owners.names[window.owners[key][stacks[row]]]
        return None if name in UNOWNED else name

    return IdleGap(
        window.rank,
        None if step == NONE else window.steps[step].number,
        int(gaps.start[row]),
        int(gaps.duration[row]),
        op=owner("op", gaps.cause),
        call=owner("call", gaps.cause),
        line=owner("line", gaps.cause),
        next_kernel=owner("kernel", gaps.next_work),
        range=owner("range", gaps.cause),
    )
