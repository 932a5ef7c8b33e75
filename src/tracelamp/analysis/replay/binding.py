"""The critical path of a replay, which says what binds after a change."""

from dataclasses import replace

import numpy as np

from tracelamp.analysis.critical import Path
from tracelamp.analysis.crossing import Timed, across_ranks
from tracelamp.analysis.links import last_to_arrive
from tracelamp.analysis.replay.engine import Replay, Replayed
from tracelamp.measures import pieces
from tracelamp.measures.graph import Role
from tracelamp.measures.path import UNEXPLAINED_NS, Leg, LocalPath, Walker
from tracelamp.measures.pieces import Cause
from tracelamp.model.arrays import Array, pick
from tracelamp.model.intervals import Intervals
from tracelamp.model.work import Work


def path_after(replay: Replay, replayed: Replayed) -> Path:
    links, origins, arrival = replay.links, replay.origins, np.zeros(len(replay.links.row), np.int64)
    for at, time in enumerate(replayed.times):
        arrival[links.of_window(at)] = time[links.row[links.of_window(at)] - 1] + origins[at]
    last = last_to_arrive(links.collective, arrival)
    waited, causes = replay.waits & (arrival[last] > arrival), dict[int, Array]()
    timed: dict[int, Timed] = {}

    def timed_at(at: int) -> Timed:
        if at not in timed:
            graph, time, own = replay.subjects[at].graph, replayed.times[at], links.of_window(at)
            causes[at] = graph.causes(time, replayed.lags[at], replayed.afters[at])
            causes[at][links.row[own]] = links.row[own] - 1
            walker = Walker(time, causes[at], links.row[own][waited[own]])
            timed[at] = Timed(walker, origins[at], int(graph.completed[-1]), links.row[own])
        return timed[at]

    component, firsts = links.components(len(origins)), dict[int, int]()
    for at, rows in enumerate(replay.counted):
        if len(rows):
            firsts.setdefault(int(component[at]), at)
    path = Path([])
    for first in firsts.values():
        start, end = (times + origins[first] for times in replay.periods(first, replayed.times[first])[:2])
        rows = replay.counted[first]
        for at, legs in across_ranks(
            links, last, arrival, timed_at, first, int(start[0]), int(end[-1])
        ).items():
            counted = Intervals.of(start[rows] - origins[at], end[rows] - origins[at])
            path.windows.append(
                (
                    replay.subjects[at].window,
                    _by_cause(replay, replayed, at, Leg.joined(legs), counted, causes[at]),
                )
            )
    return path


def _by_cause(
    replay: Replay, replayed: Replayed, at: int, leg: Leg, counted: Intervals, cause: Array
) -> list[Work]:
    """A thread's node shares out its time on the path among the pieces that lead up to it."""
    subject, time = replay.subjects[at], replayed.times[at]
    graph, nodes = subject.graph, leg.nodes
    on_path = np.zeros(len(graph))
    is_host, launch = graph.role[nodes] == Role.HOST, graph.launch[nodes]
    launched = np.where(is_host, leg.end, np.clip(pick(time, launch), leg.start, leg.end))
    np.add.at(on_path, np.where(is_host, nodes, launch), counted.within(leg.start, launched))
    node, is_after = subject.piece_nodes
    follows_on = (cause == np.arange(len(graph)) - 1) | (graph.track != np.roll(graph.track, 1))
    weight = (subject.host.time * replayed.changes[at].host + 1e-9) * (
        is_after | follows_on[node] | (graph.after[node] == 0)
    )
    share = weight / np.maximum(np.bincount(node, weight, len(graph))[node], 1e-12)
    tables = [replace(subject.host, time=np.rint(on_path[node] * share).astype(np.int64))]
    doubtful = subject.window.measure(LocalPath).doubtful
    kinds = [np.where(doubtful.holds(subject.pieces.start), Cause.UNKNOWN, subject.pieces.cause)]

    works = graph.role[nodes] > Role.HOST
    nodes, start, end = nodes[works], launched[works], leg.end[works]
    running = np.clip(time[nodes] - replayed.afters[at][nodes], start, end)
    running = np.where(running - start > UNEXPLAINED_NS, running, start)
    for began, ended in ((running, end), (start, running)):
        charged = pieces.of_work(subject.attributed, graph.row[nodes], began, ended)
        tables.append(
            replace(
                charged.as_work(subject.attributed, subject.attributed.step[charged.span]),
                time=counted.within(began, ended),
            )
        )
        kinds.append(charged.cause if ended is end else np.full(len(nodes), Cause.UNKNOWN))
    return [
        Work.joined(
            [work.take((kind == known) & (work.time > 0)) for work, kind in zip(tables, kinds, strict=True)]
        )
        for known in Cause
    ]
