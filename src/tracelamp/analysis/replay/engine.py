"""The replay of several windows at once, joined at their collectives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracelamp.analysis.links import Links, last_to_arrive
from tracelamp.analysis.replay.subject import NEVER_BINDS, Change, Fix, Subject
from tracelamp.analysis.view import View
from tracelamp.measures.graph import BACKLOG, ORIGIN, TICKS
from tracelamp.measures.path import period_edges
from tracelamp.measures.periods import Periods
from tracelamp.model.arrays import NONE, Array, group, pick


@dataclass
class Replayed:
    """Lists beside the subjects. Each one's times are on its own clock."""

    changes: list[Change]
    lags: list[Array]
    afters: list[Array]
    times: list[Array]
    period_ns: float


class Replay:
    def __init__(self, view: View, subjects: list[Subject], counted: list[Array]) -> None:
        """`counted` is beside the subjects: the periods that the mean is over."""
        self.subjects, self.counted = subjects, counted
        earliest = int(view.peers.origins.min()) if view.peers else subjects[0].window.origin_ns
        self.origins = [view.aligned_origin(at.window) - earliest for at in subjects]
        self._firsts = np.cumsum([0, *(len(at.graph) for at in subjects)])
        self.links = self._linked(view)
        self._join()

    def _linked(self, view: View) -> Links:
        """The links among these subjects. `window` is a subject's position, and `row` the node of a collective's end."""
        columns: list[list[Array]] = [[np.empty(0, np.int64)] for _ in range(5)]
        for at, subject in enumerate(self.subjects) if view.peers else ():
            assert view.peers is not None
            links = view.peers.links
            own = links.of_window(view.peers.position[id(subject.window)])
            nodes = subject.graph.transfers(links.row[own])
            found = (np.full(len(nodes), at), nodes, links.collective[own], links.start[own], links.end[own])
            for column, values in zip(columns, found, strict=True):
                column.append(values[nodes != NONE])
            # Whether or not the late rank is replayed, the wait for it is no part of the transfer.
            transfer = links.end[own] - np.maximum(links.start[own], links.start[links.last[own]])
            known = (nodes != NONE) & (transfer >= 0)
            subject.scalable[np.searchsorted(subject.device_nodes, nodes[known])] = transfer[known]
        window, node, collective, start, end = map(np.concatenate, columns)
        collective = group(collective)[0]
        return Links(
            window,
            node,
            collective,
            start,
            end,
            last_to_arrive(collective, start),
            np.ones(len(node), np.bool_),
        )

    def _join(self) -> None:
        """Each collective gets a node for its last arrival, on which the end of each member that outlasts it depends."""
        links, graphs, firsts = self.links, [at.graph for at in self.subjects], self._firsts
        order = np.concatenate(
            [at.order + TICKS * origin for at, origin in zip(graphs, self.origins, strict=True)]
        )
        ends = firsts[links.window] + links.row
        all_in = np.full(int(links.collective.max(initial=NONE)) + 1, NEVER_BINDS)
        np.maximum.at(all_in, links.collective, order[ends - 1] + 1)
        self.waits = waits = links.waits & (all_in[links.collective] < order[ends])
        for at, subject in enumerate(self.subjects):
            own = links.of_window(at)
            subject.after[links.row[own][waits[own]]] = (links.end[own] - links.start[links.last[own]])[
                waits[own]
            ]
        meeting = firsts[-1] + links.collective
        source = np.concatenate(
            [
                *(at.source + first for at, first in zip(graphs, firsts, strict=False)),
                ends - 1,
                meeting[waits],
            ]
        )
        target = np.concatenate(
            [*(at.target + first for at, first in zip(graphs, firsts, strict=False)), meeting, ends[waits]]
        )
        self._in_order = np.lexsort([target, np.append(order, all_in)[target]])
        self._source, self._target = source[self._in_order], target[self._in_order]
        self._size = int(firsts[-1]) + len(all_in)

    @cached_property
    def measured_ns(self) -> float:
        periods = [
            at.window.measure(Periods).period[rows]
            for at, rows in zip(self.subjects, self.counted, strict=True)
        ]
        return float(np.concatenate(periods).mean())

    def run(self, fix: Fix) -> Replayed:
        changes = [fix(subject) for subject in self.subjects]
        changed = [subject.changed(change) for subject, change in zip(self.subjects, changes, strict=True)]
        lags, afters = [lag for lag, _ in changed], [after for _, after in changed]
        weights = self._weights(lags, afters)
        backlog = np.array([at.graph.time[BACKLOG] for at in self.subjects])
        if backlog.any():
            # The earlier steps that left this backlog have changed too. It is now as long as the last step leaves it.
            lead = self._leads(weights)
            as_before = backlog + lead - self._unchanged_leads
            backlog = np.where(
                backlog == 0,
                0,
                np.where(lead < self._unchanged_leads, np.minimum(self._began + lead, backlog), as_before),
            )
        times = self._times(weights, backlog)
        period = float(
            np.concatenate(
                [self.periods(at, time)[2][self.counted[at]] for at, time in enumerate(times)]
            ).mean()
        )
        # A backlog that was an accident of the window's start must not turn a speed-up into a loss.
        is_faster = all(np.all(change.host <= 1) and np.all(change.device <= 1) for change in changes)
        return Replayed(
            changes,
            lags,
            afters,
            times,
            min(period, self.measured_ns) if is_faster and backlog.any() else period,
        )

    def periods(self, at: int, time: Array) -> tuple[Array, Array, Array]:
        """Of one subject: each period's start, its end, and its length less what a pause hid."""
        graph, measure = self.subjects[at].graph, self.subjects[at].window.measure(Periods)
        count, (was_start, was_end) = len(graph.completed), period_edges(measure.bounds)
        end = time[graph.completed]
        previous = np.append(time[BACKLOG], end[:-1])
        # A step that is marked on the device has no node, and keeps its distance from the one before.
        began = np.where(
            graph.began == NONE,
            previous + was_start[:count] - np.append(graph.time[BACKLOG], was_end[: count - 1]),
            pick(time, graph.began),
        )
        start = np.minimum(
            np.where(measure.bounds.follows[:count], previous, np.maximum(began, previous)), end
        )
        hidden = measure.unseen.within(was_start[:count], was_end[:count])
        return start, end, np.maximum(end - start - hidden, 0)

    def _weights(self, lags: list[Array], afters: list[Array]) -> list[int]:
        lag, after = np.zeros(len(self._source), np.int64), np.zeros(self._size, np.int64)
        lag[: sum(map(len, lags))], after[: self._firsts[-1]] = np.concatenate(lags), np.concatenate(afters)
        weights: list[int] = (lag[self._in_order] + after[self._target]).tolist()
        return weights

    def _times(self, weights: list[int], backlog: Array) -> list[Array]:
        times = np.full(self._size, NEVER_BINDS)
        times[self._firsts[:-1] + ORIGIN], times[self._firsts[:-1] + BACKLOG] = (
            self.origins,
            backlog + self.origins,
        )
        time = times.tolist()
        for source, target, weight in zip(self._source.data, self._target.data, weights, strict=True):
            if (reached := time[source] + weight) > time[target]:
                time[target] = reached
        return [
            own - origin
            for own, origin in zip(np.split(np.array(time), self._firsts[1:]), self.origins, strict=False)
        ]

    @cached_property
    def _began(self) -> Array:
        return np.array([pick(at.graph.time, at.graph.began[:1], 0)[0] for at in self.subjects])

    def _leads(self, weights: list[int]) -> Array:
        """With no backlog: how far each device is behind its host at the end."""
        times = self._times(
            weights, np.minimum(self._began, [at.graph.time[BACKLOG] for at in self.subjects])
        )
        return np.array(
            [
                time[at.graph.completed[-1]] - time[at.graph.ended[-1]]
                for at, time in zip(self.subjects, times, strict=True)
            ]
        )

    @cached_property
    def _unchanged_leads(self) -> Array:
        return self._leads(
            self._weights([at.graph.lag for at in self.subjects], [at.after for at in self.subjects])
        )
