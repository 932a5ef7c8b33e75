"""What a pinned box leads to: its launch and callers, its kernels, what it waited for, and its rates."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracelamp.analysis.roofline import GivenPeak, least_times, share_of_peak
from tracelamp.analysis.timeline.layout import BoxKind, Layout
from tracelamp.measures import idle_gaps
from tracelamp.measures.activity import Activity
from tracelamp.model.arrays import NONE, Array, find, none, pick, runs
from tracelamp.model.edges import EdgeKind
from tracelamp.model.trace import Kind

_MOST_NEIGHBOURS = 24
_MOST_CALLERS = 40


class Link(NamedTuple):
    kind: str
    source: int  # These two are ids of boxes.
    target: int
    inferred: bool


class CallRate(NamedTuple):
    """Of the whole call that the box is, or is a kernel of."""

    id: int
    flops_per_second: float
    bytes_per_second: float
    bound: str | None
    limit_share: float | None


class Details:
    def __init__(self, layout: Layout, activity: Activity, peak: GivenPeak) -> None:
        self._layout, self._activity, self._peak = layout, activity, peak
        self._boxes, self._attributed = layout.boxes, layout.attributed

    def parents(self, ids: Array) -> Array:
        """The box around each, or for device work its launch. A piece of the path leads to its span."""
        span = self._boxes.span[ids]
        above = np.where(self._boxes.kind[ids] == BoxKind.PATH, span, pick(self._attributed.parent, span))
        return pick(self._layout.box_of_span, above)

    def around(self, box: int) -> Array:
        """The ids of that box and of all that its details name."""
        own = np.array([box])
        links = self.links(own)[:_MOST_NEIGHBOURS]
        ids = np.unique([box, *self._launched_by(box), *(end for link in links for end in link[1:3])])
        reached = ids
        for _ in range(_MOST_CALLERS):
            reached = self.parents(reached)
            ids = np.union1d(ids, reached := reached[reached != NONE])
        return ids.astype(np.int64)

    def links(self, ids: Array) -> list[Link]:
        """Those with an end among the boxes. A launch is no link, since it is a parent."""
        edges, box_of = self._attributed.edges, self._layout.box_of_span
        is_named = np.zeros(len(box_of) + 1, np.bool_)
        is_named[self._boxes.span[ids[self._boxes.kind[ids] != BoxKind.PATH]]] = True
        edges = edges.take(
            (edges.kind != EdgeKind.LAUNCH) & (is_named[edges.source] | is_named[edges.target])
        )
        columns = (edges.kind, box_of[edges.source], box_of[edges.target], edges.inferred)
        found = [
            Link(EdgeKind(kind).name.lower(), *rest)
            for kind, *rest in zip(*(at.tolist() for at in columns), strict=True)
        ]
        gaps, _, cause, following = self._gap_causes(ids)
        for gap, held, work in zip(
            gaps.tolist(), pick(box_of, cause).tolist(), pick(box_of, following).tolist(), strict=True
        ):
            found += [Link("cause", held, gap, False), Link("next", gap, work, False)]
        return [link for link in found if NONE not in link[1:3]]

    def stacks(self, ids: Array) -> Array:
        """Beside the ids, which ascend. A gap has the stack that held the host."""
        stack: Array = self._boxes.stack[ids]
        gaps, held, _, _ = self._gap_causes(ids)
        stack[np.searchsorted(ids, gaps)] = held
        return stack

    def rates(self, ids: Array) -> list[CallRate]:
        trace, (call, cost, time, track) = self._attributed.trace, self._calls
        span = np.where(self._boxes.kind[ids] == BoxKind.PATH, NONE, self._boxes.span[ids])
        of_kernel, _ = self._attributed.costed.of(span)
        at = np.where(span == NONE, NONE, find(call, np.where(of_kernel >= 0, of_kernel, span)))
        costs, found = self._activity.calls.costs if self._activity.devices else trace.costs.table, []
        for box, row in zip(ids[at != NONE].tolist(), at[at != NONE].tolist(), strict=True):
            known, took = costs[cost[row]], int(time[row])
            compute, memory = least_times(known, self._peak.over(trace.device_of(track[row]).peak))
            is_known = memory > 0 and (compute > 0 or not known.flops)
            bound = ("compute" if compute > memory else "memory") if is_known else None
            share = share_of_peak(max(compute, memory), took) if is_known else None
            found.append(CallRate(box, known.flops * 1e9 / took, known.bytes * 1e9 / took, bound, share))
        return found

    @cached_property
    def _calls(self) -> tuple[Array, Array, Array, Array]:
        """Each costed call's row of the spans, its cost, its time and its track."""
        costed, spans = self._attributed.costed, self._attributed.trace.spans
        if self._activity.devices:
            calls = self._activity.calls
            columns = (costed.of(calls.row)[0], calls.cost, calls.time, calls.track)
        else:
            columns = (costed.rows, costed.cost, spans.duration[costed.rows], spans.track[costed.rows])
        call, cost, time, track = (at[(columns[1] != NONE) & (columns[2] > 0)] for at in columns)
        return call, cost, time, track

    def _gap_causes(self, ids: Array) -> tuple[Array, Array, Array, Array]:
        boxes = self._boxes
        gaps = ids[boxes.kind[ids] == BoxKind.GAP]
        found = [(none(0), none(0), none(0))]
        for device, its in runs(boxes.subject[gaps]):
            rows = gaps[its]
            period = np.maximum(boxes.step[rows], 0)
            found.append(idle_gaps.causes(self._activity, device, boxes.start[rows], boxes.end[rows], period))
        stack, span, following = map(np.concatenate, zip(*found, strict=True))
        return gaps, stack, span, following

    def _launched_by(self, box: int) -> list[int]:
        """The longest device work of the calls inside it."""
        spans, row, work = self._attributed.trace.spans, int(self._boxes.span[box]), self._activity.work
        if row == NONE or spans.kind[row] >= Kind.KERNEL:
            return []
        launch = self._attributed.parent[work]
        is_inside = (launch >= row) & (spans.track[launch] == spans.track[row])
        rows = work[is_inside & (spans.start[launch] <= spans.start[row] + spans.duration[row])]
        longest = rows[np.argsort(-spans.duration[rows], kind="stable")[:_MOST_NEIGHBOURS]]
        return [int(at) for at in self._layout.box_of_span[longest]]
