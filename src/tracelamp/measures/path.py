"""The critical path: the one chain of spans, along edges, that ends with the last step and sets every period."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracelamp.measures import pieces
from tracelamp.measures.activity import Activity
from tracelamp.measures.completion import Bounds
from tracelamp.measures.graph import BACKLOG, Graph, Role
from tracelamp.measures.measure import Selected
from tracelamp.measures.pieces import Cause, Pieces
from tracelamp.model.arrays import NONE, Array, pick
from tracelamp.model.attributed import Attributed
from tracelamp.model.intervals import Intervals
from tracelamp.model.summary import Summary
from tracelamp.model.trace import Kind
from tracelamp.model.work import Work

# Work that starts this long after all that it is known to need waited for something else.
UNEXPLAINED_NS = 200_000


class Leg(NamedTuple):
    """A stretch of the path inside one window: its nodes in order, and the time that each stands for."""

    nodes: Array
    start: Array
    end: Array

    @classmethod
    def joined(cls, legs: "list[Leg]") -> "Leg":
        return cls(*(np.concatenate([np.empty(0, np.int64), *(leg[at] for leg in legs)]) for at in range(3)))


class Walker:
    """Follows causes backwards. It passes a whole run of one thread or stream at a time."""

    def __init__(self, time: Array, cause: Array, stops: Array | None = None) -> None:
        nodes = np.arange(len(time))
        self._time, self._cause = time, cause
        self._stops = np.zeros(len(time), np.bool_)
        self._stops[[] if stops is None else stops] = True
        self._run_start = np.maximum.accumulate(
            np.where((cause != nodes - 1) | self._stops | (nodes <= BACKLOG + 1), nodes, 0)
        )

    def walk(self, node: int, since: int, until: int) -> tuple[Leg, int]:
        """Back to the time `since`, or to one of the stops. Gives that stop too, or NONE."""
        runs, stop = [], NONE
        time, cause, run_start, stops = self._time, self._cause.data, self._run_start.data, self._stops.data
        while node > BACKLOG and time[node] > since:
            first = run_start[node]
            if time[first] < since:
                first += int(np.searchsorted(time[first : node + 1], since)) - 1
            runs.append((first, node))
            node = cause[first]
            if stops[first]:
                stop = first
                break
        firsts, lasts = np.array(runs[::-1], np.int64).reshape(-1, 2).T
        counts = lasts - firsts + 1
        nodes = np.arange(counts.sum()) + np.repeat(firsts - (np.cumsum(counts) - counts), counts)
        # A source can outlast what waited for it, as when kernels overlap a little.
        edges = np.minimum.accumulate(np.minimum(np.append(time[node], time[nodes]), until)[::-1])[::-1]
        edges = np.maximum(edges, since)
        return Leg(nodes, edges[:-1], edges[1:]), stop


def charged(attributed: Attributed, graph: Graph, leg: Leg) -> Pieces:
    """Every nanosecond of a leg, with the span that it belongs to."""
    nodes, start, end = (column[leg.end > leg.start] for column in leg)
    role, found = graph.role[nodes], []
    # Until work is launched, the gap before it is the host's. From then on it is the work's own.
    launch = graph.launch[nodes]
    on_host = (role == Role.HOST) | ((role == Role.MARK) & (attributed.main_track != NONE))
    launched = np.where(on_host, end, np.clip(pick(graph.time, launch), start, end))
    thread = np.where(role == Role.HOST, graph.track[nodes], pick(graph.track, launch, attributed.main_track))
    for track in np.unique(thread[launched > start]).tolist():
        its = thread == track
        found.append(pieces.of_thread(attributed, track, Intervals.of(start[its], launched[its])))
    works = role > Role.HOST
    rows, began, ended = graph.row[nodes[works]], launched[works], end[works]
    running = np.clip(attributed.trace.spans.start[rows], began, ended)
    is_late = running - began > UNEXPLAINED_NS
    found.append(pieces.of_work(attributed, rows, np.where(is_late, running, began), ended))
    found.append(pieces.of_work(attributed, rows[is_late], began[is_late], running[is_late]))
    found[-1].cause[:] = Cause.UNKNOWN
    marks = (role == Role.MARK) & ~on_host
    none, stack = np.full(int(marks.sum()), NONE), np.full(int(marks.sum()), attributed.unowned)
    found.append(Pieces(none, start[marks], end[marks], stack, none, none, none, none * 0 + Cause.UNKNOWN))
    return Pieces.joined(found)


def period_edges(bounds: Bounds) -> tuple[Array, Array]:
    """The starts and ends of the steps' periods, or with none of the whole trace's."""
    rows = slice(None, -1) if len(bounds.start) > 1 else slice(None)
    return bounds.start[rows], bounds.end[rows]


def local_pieces(attributed: Attributed, graph: Graph, bounds: Bounds) -> Pieces:
    """The path through a window's periods that never leaves it."""
    start, end = period_edges(bounds)
    walker = Walker(graph.time, graph.measured_causes)
    leg, _ = walker.walk(int(graph.completed[-1]), int(start[0]), int(end[-1]))
    return charged(attributed, graph, leg)


def by_cause(
    attributed: Attributed, path: Pieces, start: Array, end: Array, steps: Array, unseen: Intervals
) -> list[Work]:
    """Beside `Cause`: the path's time inside those periods, which are those rows of the window's steps."""
    path = path.cut(np.sort(np.concatenate([start, end, unseen.edges])))
    period = np.searchsorted(start, path.start, "right") - 1
    inside = (pick(end, period) > path.start) & (period != NONE) & ~unseen.holds(path.start)
    work = path.as_work(attributed, pick(steps, period))
    present = np.bincount(path.cause[inside], minlength=len(Cause))
    return [
        work.take(inside & (path.cause == at)).summed() if present[at] else Work.joined([]) for at in Cause
    ]


@dataclass
class LocalPath:
    """The path inside one window, on which a collective's wait for other ranks is the collective's own time."""

    by_cause: list[Work]
    doubtful: Intervals  # When a device ran work that the trace lacks.

    @classmethod
    def of(cls, activity: Activity) -> "LocalPath":
        attributed, graph = activity.attributed, activity.graph
        start, end = period_edges(activity.bounds)
        steps = np.arange(len(start)) if attributed.trace.steps else np.array([NONE])
        doubtful = activity.states.unrecorded
        if not activity.devices and np.isin(activity.kind, (Kind.LAUNCH, Kind.COUNTER_RANGE)).any():
            doubtful = Intervals.of(start, end)  # It launched kernels, and none was timed.
        for unknown in filter(None, activity.states.unknown):
            doubtful |= unknown - activity.states.any_busy
        path = local_pieces(attributed, graph, activity.bounds).with_doubts(doubtful)
        return cls(by_cause(attributed, path, start, end, steps, activity.unseen), doubtful)

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> list[tuple[Summary, list[Work]]]:
        """For windows that no collective joins. `analysis.critical` crosses those."""
        return [(at.window, at.window.measure(cls).by_cause) for at in selection]
