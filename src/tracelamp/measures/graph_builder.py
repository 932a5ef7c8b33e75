"""Builds a window's timing graph from its spans, its edges and its waits."""

import numpy as np

from tracelamp.attribution.handoffs import host_collectives
from tracelamp.attribution.syncs import is_slow_launch, usual_launch_ns
from tracelamp.measures.completion import Bounds, completing_steps, earlier_work, marked_on_device
from tracelamp.measures.device_states import launch_times
from tracelamp.measures.graph import BACKLOG, ORIGIN, TICKS, Graph, Link, Role, are_syncs
from tracelamp.model.arrays import NONE, Array, group, pick, runs
from tracelamp.model.attributed import Attributed
from tracelamp.model.edges import EdgeKind, Waits
from tracelamp.model.intervals import Intervals
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind, is_device_work

# Within one nanosecond, nodes come in this order.
_POINT, _TRANSFERRED, _BEGUN, _RESUMED, _WOKEN = 0, 1, 2, 4, 5
_LAST = 2**62
# The lag of an edge that nothing else holds back, where the trace has no such edge to go by; and the most it can be.
_USUAL_LAGS = {Link.ORDER: (1_000, 10_000), Link.WAIT: (2_000, 20_000), Link.LAUNCH: (5_000, 20_000)}


def timing_graph(attributed: Attributed, bounds: Bounds, periods: int | None = None) -> Graph:
    """Of the first so many periods, or of all."""
    return _Builder(attributed, bounds, periods).graph()


class _Builder:
    def __init__(self, attributed: Attributed, bounds: Bounds, periods: int | None) -> None:
        self._attributed, self._bounds, trace = attributed, bounds, attributed.trace
        self._steps = trace.steps[:periods]
        self._completions = bounds.end[: len(self._steps)] if self._steps else bounds.end[-1:]
        self._overhead = bounds.overhead[: len(self._steps)] if self._steps else bounds.overhead[-1:]
        self._edges: list[tuple[Array, Array, Array, Array]] = []
        self._choose_work(int(self._completions[-1]))
        waits = attributed.waits
        self._waits = Waits.joined(
            waits.take(waits.end <= self._completions[-1]), self._launches_behind_backlog()
        )

    def _choose_work(self, until: int) -> None:
        attributed, spans, main = self._attributed, self._attributed.trace.spans, self._attributed.main_track
        rows = np.flatnonzero(is_device_work(spans.kind))
        if len(rows):
            step = completing_steps(attributed, rows)
            kept = ~earlier_work(attributed, rows, step) & (spans.start[rows] <= until)
            self._rows, self._step = rows[kept], step[kept]
            self._launched = launch_times(attributed, self._rows)
            self._launcher = pick(spans.track, attributed.parent[self._rows])
        else:  # With no device, a collective's thread is a stream to which the main thread launches.
            rows = host_collectives(attributed.trace, main)
            self._rows = rows = rows[spans.start[rows] <= until]
            self._step, self._launched, self._launcher = (
                np.full(len(rows), NONE),
                spans.start[rows],
                np.full(len(rows), main),
            )
        self._has_device = bool(len(rows)) and bool(is_device_work(spans.kind[rows[0]]))

    def _launches_behind_backlog(self) -> Waits:
        """A launch that blocks before the backlog has ended found the queue full of it."""
        spans, until = self._attributed.trace.spans, self._bounds.backlog_end
        calls = (
            np.unique(self._attributed.parent[self._rows[self._launcher != NONE]])
            if until
            else self._rows[:0]
        )
        calls = calls[
            (spans.kind[calls] == Kind.LAUNCH)
            & ~Meaning.GRAPH_LAUNCH.among(self._attributed.trace.meanings[spans.name[calls]])
        ]
        usual, start = usual_launch_ns(spans.duration[calls]), spans.start[calls]
        blocked = (
            (start < until)
            & is_slow_launch(spans.duration[calls], usual)
            & ~np.isin(calls, self._attributed.waits.target)
        )
        calls, start = calls[blocked], start[blocked]
        return Waits.of(
            len(calls),
            kind=EdgeKind.SYNC,
            track=spans.track[calls],
            start=start + usual,
            end=start + spans.duration[calls],
            target=calls,
        )

    def graph(self) -> Graph:
        self._add_host_nodes()
        self._add_work_nodes()
        self._link_work()
        self._link_threads()
        self._link_completions()
        source, target, lag, link = map(np.concatenate, zip(*self._edges, strict=True))
        nodes = (
            self._role,
            self._track,
            self._row,
            self._time,
            self._after,
            self._wait_start,
            self._launch,
            self._order,
        )
        edges = (source.astype(np.int32), target.astype(np.int32), lag, link)
        return Graph(*nodes, *edges, self._began, self._ended, self._completed, self._overhead)

    def _add(self, source: Array, target: Array, lag: Array | int, link: Array | int) -> None:
        count = len(target)
        self._edges.append((source, target, np.full(count, lag, np.int64), np.full(count, link, np.int8)))

    def _step_edges(self) -> tuple[Array, Array, Array]:
        """Each period's thread, and when its host interval began and ended."""
        attributed, steps = self._attributed, self._steps
        if steps:
            on_host = np.where(marked_on_device(attributed.trace), NONE, [step.track for step in steps])
            began = np.array([step.start for step in steps], np.int64)
            return on_host, began, began + np.array([step.duration for step in steps], np.int64)
        spans, end = attributed.trace.spans, self._completions
        threads = np.unique(np.concatenate([[attributed.main_track], self._launcher, self._waits.track]))
        ends = np.zeros(len(attributed.trace.tracks) + 1, np.int64)
        for track, rows in runs(spans.track):
            ends[track] = (spans.start[rows] + spans.duration[rows]).max()
        last = (
            threads[ends[threads].argmax(keepdims=True)]
            if len(threads[threads != NONE]) > 1
            else threads[-1:]
        )
        if (
            self._has_device and ends[spans.track[self._rows]].max() >= end[0]
        ):  # The host had finished by then.
            end = ends[last]
        return last, np.zeros(1, np.int64), end

    def _add_host_nodes(self) -> None:
        waits, spans = self._waits, self._attributed.trace.spans
        self._from_thread = (
            (waits.source_track != NONE)
            & ~np.isin(waits.source, self._rows)
            & ~is_device_work(pick(spans.kind, waits.source))
        )
        on_thread, began, ended = self._step_edges()
        self._began_at = began
        launched = self._launched if self._has_device else self._outside_waits(self._launcher, self._launched)
        sources = np.where(self._from_thread, waits.source_track, NONE)
        points = (
            (self._launcher, launched),
            (waits.track, waits.end),
            (sources, self._outside_waits(sources, waits.source_time)),
            (on_thread, began),
            (on_thread, ended),
        )
        track, time = (np.concatenate(columns) for columns in zip(*points, strict=True))
        by_place = np.lexsort([time, track])
        by_place = by_place[track[by_place] != NONE]
        is_new = (np.diff(track[by_place], prepend=NONE) != 0) | (np.diff(time[by_place], prepend=NONE) != 0)
        node = np.full(len(track), NONE)
        node[by_place] = BACKLOG + np.cumsum(is_new)
        self._launch_node, self._wait_node, self._waker, self._began, self._ended = np.split(
            node, np.cumsum([len(tracks) for tracks, _ in points[:-1]])
        )
        self._host_track, self._host_time = track[by_place[is_new]], time[by_place[is_new]]

    def _outside_waits(self, track: Array, time: Array) -> Array:
        """A node inside a wait would turn the waiting before it into work, so it moves to the wait's start."""
        time, waits = time.copy(), self._waits
        for number in np.unique(track[track != NONE]).tolist():
            waiting = Intervals.of(waits.start[waits.track == number], waits.end[waits.track == number])
            inside = (track == number) & waiting.holds(time)
            time[inside] = waiting.start[np.searchsorted(waiting.start, time[inside], "right") - 1]
        return time

    def _add_work_nodes(self) -> None:
        trace, rows, first = self._attributed.trace, self._rows, BACKLOG + 1 + len(self._host_time)
        spans, marks = trace.spans, np.full(len(self._completions), NONE)
        is_collective = Meaning.COLLECTIVE.among(trace.meanings)[spans.name[rows]]
        self._exit = first + np.cumsum(1 + is_collective) - 1
        self._entry = self._exit - is_collective
        row = np.repeat(rows, 1 + is_collective)
        role = np.full(len(row), Role.WORK)
        role[self._entry[is_collective] - first], role[self._exit[is_collective] - first] = (
            Role.ARRIVAL,
            Role.TRANSFER,
        )
        start, after = spans.start[row], np.where(role == Role.ARRIVAL, 0, spans.duration[row])
        order = np.where(
            role == Role.TRANSFER, TICKS * (start + after) + _TRANSFERRED, TICKS * start + _BEGUN
        )

        hosts, no_row = len(self._host_time), np.full(first, NONE)
        self._hosts, self._completed = np.arange(BACKLOG + 1, first), first + len(row) + np.arange(len(marks))
        self._role = np.concatenate([[Role.MARK] * 2, np.full(hosts, Role.HOST), role, marks * 0]).astype(
            np.int8
        )
        self._track = np.concatenate([[NONE] * 2, self._host_track, spans.track[row], marks]).astype(np.int32)
        self._row = np.concatenate([no_row, row, marks]).astype(np.int32)
        self._time = np.concatenate(
            [[0, self._bounds.backlog_end], self._host_time, start + after, self._completions]
        )
        self._after = np.concatenate([no_row * 0, after, marks * 0]).astype(np.int64)
        self._wait_start = self._time.copy()
        self._order = np.concatenate(
            [[-_LAST] * 2, TICKS * self._host_time + _POINT, order, marks * 0 + _LAST]
        )
        is_woken = (
            self._from_thread
            & (self._waits.source_time == self._waits.end)
            & (self._waits.track != self._attributed.main_track)
        )
        np.maximum.at(
            self._order, self._wait_node, TICKS * self._waits.end + np.where(is_woken, _WOKEN, _RESUMED)
        )
        # The device's clock can put work just after the sync that waited for it, or just before its launch.
        waited_for = self._nodes_of(self._waits.source, self._exit)
        np.minimum.at(
            self._order, waited_for[waited_for != NONE], self._order[self._wait_node[waited_for != NONE]] - 1
        )
        self._launch = np.full(len(self._time), NONE, np.int32)
        self._launch[self._entry] = self._launch_node
        for _, nodes in runs(spans.track[row]):
            its = self._order[first:][nodes]
            its[:] = np.minimum.accumulate(its[::-1])[::-1]
            its[:] = np.maximum.accumulate(
                np.maximum(its, pick(self._order, self._launch[first:][nodes]) + 1)
            )

    def _nodes_of(self, rows: Array, nodes: Array) -> Array:
        at = np.minimum(np.searchsorted(self._rows, rows), len(self._rows) - 1)
        return np.where(pick(self._rows, at) == rows, pick(nodes, at), NONE)

    def _link_work(self) -> None:
        """The edge that came last has the lag that was measured. The others have what is usual for their kind."""
        entry, time, backlog_end = self._entry, self._time, self._bounds.backlog_end
        start = time[self._exit] - self._after[self._exit]
        has_previous = np.diff(self._track[entry], prepend=NONE) == 0
        waits = self._attributed.edges.of_kind(EdgeKind.WAIT)
        waiting, waited_for = self._nodes_of(waits.target, entry), self._nodes_of(waits.source, self._exit)
        follows_backlog = (
            (start >= backlog_end) & ~(has_previous & np.roll(start >= backlog_end, 1)) & (backlog_end > 0)
        )
        candidates = {
            Link.ORDER: (entry[has_previous] - 1, entry[has_previous]),
            Link.WAIT: (waited_for, waiting),
            Link.LAUNCH: (self._launch_node, entry),
            Link.BACKLOG: (np.full(int(follows_backlog.sum()), BACKLOG), entry[follows_backlog]),
        }
        source, target = (np.concatenate(ends) for ends in zip(*candidates.values(), strict=True))
        link = np.repeat(list(candidates), [len(ends) for ends, _ in candidates.values()])
        valid = (
            (source != NONE)
            & (target != NONE)
            & ((self._order[source] < self._order[target]) | (link == Link.ORDER))
        )
        source, target, link = source[valid], target[valid], link[valid]
        distance = time[target] - self._after[target] - time[source]

        nearest = np.full(len(time), _LAST)
        np.minimum.at(nearest, target, distance)
        usual = np.zeros(len(Link), np.int64)
        for kind, (default, most) in _USUAL_LAGS.items():
            seen = distance[
                (link == kind) & (distance == nearest[target]) & (distance >= 0) & (distance <= most)
            ]
            usual[kind] = np.median(seen) if len(seen) else default
        slack, least = distance - usual[link], np.full(len(time), _LAST)
        np.minimum.at(least, target, slack)
        self._add(
            source,
            target,
            np.where(slack == least[target], distance, np.minimum(distance, usual[link])),
            link,
        )
        is_first = least[entry] == _LAST
        self._add(np.full(int(is_first.sum()), ORIGIN), entry[is_first], start[is_first], Link.MARK)
        arrivals = entry[entry != self._exit]
        self._add(arrivals, arrivals + 1, 0, Link.ORDER)

    def _link_threads(self) -> None:
        waits, node, time, hosts = self._waits, self._wait_node, self._time, self._hosts
        is_first = np.diff(self._host_track, prepend=NONE) != 0
        previous = np.where(is_first, ORIGIN, hosts - 1)
        np.minimum.at(self._wait_start, node, waits.start)
        self._wait_start[hosts] = np.maximum(self._wait_start[hosts], time[previous])
        self._add(previous, hosts, self._wait_start[hosts] - time[previous], Link.ORDER)

        source = np.where(self._from_thread, self._waker, self._nodes_of(waits.source, self._exit))
        link = np.where(are_syncs(self._attributed, waits), Link.SYNC, Link.BLOCKED)
        valid = (source != NONE) & (self._order[source] < self._order[node])
        # Whatever waits for the device before the backlog has ended waits for that, or for a part of it.
        backlog_end = self._bounds.backlog_end
        is_behind = (
            (waits.kind == EdgeKind.SYNC)
            & (waits.start < backlog_end)
            & ((source == NONE) | (waits.end >= backlog_end))
        )
        released = np.where(
            (source == NONE) & (waits.source != NONE), waits.source_time, np.minimum(backlog_end, waits.end)
        )
        # A launch that finds room in the queue costs what is usual, so all the rest of a blocked one is waiting.
        is_launch = pick(self._attributed.trace.spans.kind, waits.target) == Kind.LAUNCH
        freed, released = (np.where(is_launch, waits.end, times) for times in (waits.source_time, released))
        source = np.append(source[valid], np.full(int(is_behind.sum()), BACKLOG))
        node, link = (np.append(column[valid], column[is_behind]) for column in (node, link))
        released = np.minimum(np.append(freed[valid], released[is_behind]), time[node])
        resumed = self._wait_start.copy()
        np.maximum.at(resumed, node, released)
        self._after[hosts] = time[hosts] - resumed[hosts]
        self._add(source, node, released - time[source], link)

    def _link_completions(self) -> None:
        completed, has_steps = self._completed, bool(self._steps)
        step = self._step if has_steps else np.full(len(self._step), 0 if self._has_device else NONE)
        chosen = np.flatnonzero((step != NONE) & (step < len(completed)))
        on_stream, _ = group(step[chosen], self._track[self._exit[chosen]])
        last = np.zeros(int(on_stream.max(initial=0)) + 1, np.int64)
        np.maximum.at(last, on_stream, self._time[self._exit[chosen]])
        chosen = chosen[self._time[self._exit[chosen]] == last[on_stream]]
        self._add(self._exit[chosen], completed[step[chosen]], 0, Link.WAIT)
        self._add(self._ended[self._ended != NONE], completed[self._ended != NONE], 0, Link.LAUNCH)
        self._add(np.append(BACKLOG, completed[:-1]), completed, 0, Link.MARK)
        if marked_on_device(self._attributed.trace):  # A step with no work in it is complete as it begins.
            is_empty = np.bincount(step[chosen], minlength=len(completed)) == 0
            self._add(
                np.full(int(is_empty.sum()), ORIGIN), completed[is_empty], self._began_at[is_empty], Link.MARK
            )
