"""One window made ready for a replay, and the changes that can be made to it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracelamp.loading.windows import Window
from tracelamp.measures import pieces
from tracelamp.measures.collectives import Collectives
from tracelamp.measures.graph import Link, Role
from tracelamp.measures.graph_builder import timing_graph
from tracelamp.measures.periods import Periods
from tracelamp.measures.pieces import Pieces
from tracelamp.model.arrays import NONE, Array, find, group, pick, runs, sum_by
from tracelamp.model.intervals import Intervals
from tracelamp.model.work import Work

NEVER_BINDS = -(2**61)


@dataclass
class Change:
    """Factors on durations: one for all, or a column."""

    host: Array | float = 1  # Beside `Subject.host`.
    device: Array | float = 1  # Beside `Subject.device`.
    unblocked: Array | None = None  # Beside the graph's edges: waits that no longer happen.

    def __and__(self, other: "Change") -> "Change":
        waits = [at for at in (self.unblocked, other.unblocked) if at is not None]
        return Change(
            self.host * other.host, self.device * other.device, np.any(waits, axis=0) if waits else None
        )


def without(chosen: Array) -> Array:
    """The factors that take the chosen work away."""
    return np.where(chosen, 0.0, 1.0)


class Subject:
    def __init__(self, window: Window, periods: int | None) -> None:
        self.window, self.attributed = window, window.open()
        self.graph = graph = timing_graph(self.attributed, window.measure(Periods).bounds, periods)
        self.device_nodes = np.flatnonzero((graph.role == Role.WORK) | (graph.role == Role.TRANSFER))
        self.device_rows = graph.row[self.device_nodes]
        # What a change can shrink. A collective's wait for other ranks is taken out of it, once that is known.
        self.after = graph.after.copy()
        self.scalable = self.after[self.device_nodes]
        self._take_out_likely_waits()

    def _take_out_likely_waits(self) -> None:
        """With no other rank to say, a collective's transfer is its shortest time at the same place in any step."""
        known = self.window.measure(Collectives)
        at = find(self.device_rows, known.row)
        if (at != NONE).any():
            by_step = np.argsort(known.step, kind="stable")
            place = np.zeros(len(at), np.int64)
            for step, rows in runs(known.step[by_step]):
                place[by_step[rows]] = (
                    len(at) + by_step[rows] if step == NONE else np.arange(rows.stop - rows.start)
                )
            alike, samples = group(known.kind, place)
            shortest = np.full(len(samples), 2**62)
            np.minimum.at(shortest, alike, known.end - known.start)
            self.scalable[at[at != NONE]] = shortest[alike][at != NONE]

    @cached_property
    def device(self) -> Work:
        """A row for each piece of device work, or with no device for each collective on a thread of its own."""
        attributed, rows = self.attributed, self.device_rows
        columns = (attributed.stack, attributed.shape, attributed.step, attributed.trace.spans.duration)
        stack, shape, step, time = (column[rows] for column in columns)
        return Work(stack, shape, step, time, np.ones_like(rows), attributed.trace.spans.track[rows])

    @cached_property
    def _host(self) -> tuple[Pieces, Array, Array]:
        graph, tables, nodes = self.graph, [], [np.empty(0, np.int64)]
        hosts = np.flatnonzero(graph.role == Role.HOST)
        for track, positions in runs(graph.track[hosts]):
            its = hosts[positions]
            time = graph.time[its]
            waiting = Intervals.of(graph.wait_start[its], time - graph.after[its])
            working = Intervals.of_pairs([(0, int(time[-1]))]) - waiting - self.window.measure(Periods).unseen
            cuts = np.sort(np.append(time, graph.wait_start[its]), kind="stable")
            tables.append(
                pieces.of_thread(self.attributed, track, working).cut(cuts[np.diff(cuts, prepend=NONE) != 0])
            )
            nodes.append(its[np.searchsorted(time, tables[-1].start, "right")])
        joined, node = Pieces.joined(tables), np.concatenate(nodes)
        return joined, node, joined.start >= graph.wait_start[node]

    @property
    def pieces(self) -> Pieces:
        """The threads' own work, without their waits. By thread and time."""
        return self._host[0]

    @property
    def piece_nodes(self) -> tuple[Array, Array]:
        """Beside the pieces: the node that each leads up to, and whether it comes after that node's wait."""
        return self._host[1:]

    @cached_property
    def host(self) -> Work:
        """A row for each piece."""
        steps, start = self.window.steps, self.pieces.start
        began = np.array([step.start for step in steps], np.int64)
        step = np.searchsorted(began, start, "right") - 1
        step[pick(began + [at.duration for at in steps], step) <= start] = NONE
        return self.pieces.as_work(self.attributed, step)

    def owned(self, work: Work, key: str, name: str) -> Array:
        """Beside `host` or `device`: whether that is the owner."""
        found: Array = self.window.owners.are(key, name)[work.stack]
        return found

    def changed(self, change: Change) -> tuple[Array, Array]:
        """The graph's `lag` and `after`."""
        graph, lag, after = self.graph, self.graph.lag, self.after.copy()
        after[self.device_nodes] -= np.rint(self.scalable * (1 - change.device)).astype(np.int64)
        if np.any(change.host != 1):
            node, is_after = self.piece_nodes
            saved = np.rint((self.pieces.end - self.pieces.start) * (1 - change.host)).astype(np.int64)
            after -= sum_by(node[is_after], saved[is_after], len(graph))
            lag = lag - sum_by(node[~is_after], saved[~is_after], len(graph))[graph.target] * (
                graph.link == Link.ORDER
            )
        return lag if change.unblocked is None else np.where(change.unblocked, NEVER_BINDS, lag), after


Fix = Callable[[Subject], Change]
