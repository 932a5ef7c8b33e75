"""The critical path of the selected windows, and the bottleneck: the kind of work that has the most of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracelamp.analysis.crossing import Timed, across_ranks
from tracelamp.analysis.kernel_lines import is_mostly_uncaptured
from tracelamp.analysis.peers import Peers
from tracelamp.loading.windows import Window
from tracelamp.measures.graph import Graph
from tracelamp.measures.graph_builder import timing_graph
from tracelamp.measures.measure import Selected
from tracelamp.measures.path import Leg, LocalPath, Walker, by_cause, charged, local_pieces, period_edges
from tracelamp.measures.periods import Periods, whole_steps
from tracelamp.measures.pieces import Cause, Pieces
from tracelamp.model.arrays import NONE, Array
from tracelamp.model.attributed import Attributed
from tracelamp.model.intervals import Intervals
from tracelamp.model.owners import UNOWNED
from tracelamp.model.summary import Summary, Works, grouped
from tracelamp.model.work import Work

# Opening a window may mean reading its file again, so a path through thousands of ranks follows only so many.
MOST_OPENED = 16
_LEAST_WAIT_NS = 20_000


@dataclass
class Bottleneck:
    kind: str
    share: float  # Of the critical path.
    op: str | None
    line: str | None


@dataclass
class Path:
    """By window, its time on the path beside `Cause`. The windows need not be among those selected."""

    windows: list[tuple[Summary, list[Work]]]

    def works(self, *causes: Cause) -> Works:
        return [
            (window, Work.joined([found[at] for at in causes or Cause])) for window, found in self.windows
        ]

    def shares(self) -> list[float]:
        totals = [sum(int(found[at].time.sum()) for _, found in self.windows) for at in Cause]
        return [total / (sum(totals) or 1) for total in totals]

    def bottleneck(self) -> Bottleneck:
        shares = self.shares()
        cause = Cause(int(np.argmax(shares))) if any(shares) else Cause.UNKNOWN
        works = self.works(cause) if cause is not Cause.UNKNOWN else []
        pairs = {
            owners: time
            for owners, (time, _) in grouped(works, ("op", "line")).items()
            if not UNOWNED.issuperset(owners)
        }
        op, line = max(sorted(pairs), key=pairs.__getitem__, default=(None, None))
        line = None if is_mostly_uncaptured(works) else line
        return Bottleneck(
            str(cause), shares[cause], *(None if name in UNOWNED else name for name in (op, line))
        )


@dataclass
class Paths:
    every_step: Path
    whole_steps: Path  # Without those that a window cut short.


def critical_paths(selection: Sequence[Selected], peers: Peers | None) -> Paths:
    whole, every, steady = whole_steps(selection), Path([]), Path([])
    for first in leading(selection, peers):
        selected = selection[first]
        found = (peers and _joint(selected.window, peers)) or LocalPath.merge([selected])
        is_whole = np.zeros(len(selected.admitted), np.bool_)
        is_whole[whole[first]] = True
        for path, mask in ((every, selected.admitted), (steady, is_whole)):
            for window, works in found:
                rows = _same_steps(selected.window, window)
                path.windows.append(
                    (
                        window,
                        [replace(kept := work.take(mask[work.step]), step=rows[kept.step]) for work in works],
                    )
                )
    return Paths(every, steady)


def path_pieces(
    windows: Sequence[Window], selection: Sequence[Selected], peers: Peers | None
) -> dict[int, Pieces]:
    """Where the path runs, on each window's own clock, by the window's id."""
    found: dict[int, Pieces] = {}
    for first in (windows[at] for at in leading(selection, peers)):
        if not (crossing := crossing_pieces(first, peers)):
            attributed = first.open()
            crossing[id(first)] = own_pieces(
                first, attributed, timing_graph(attributed, first.measure(Periods).bounds)
            )
        found |= crossing
    return found


def crossing_pieces(first: Window, peers: Peers | None) -> dict[int, Pieces]:
    """By a window's id. Empty where the path stays in the leading window."""
    return (
        {id(peers.windows[at]): pieces for at, (_, pieces) in _crossing(first, peers).items()}
        if peers
        else {}
    )


def own_pieces(window: Window, attributed: Attributed, graph: Graph) -> Pieces:
    pieces = local_pieces(attributed, graph, window.measure(Periods).bounds)
    return pieces.with_doubts(window.measure(LocalPath).doubtful)


def leading(selection: Sequence[Selected], peers: Peers | None) -> list[int]:
    """Windows that collectives join have one path, through the periods of the selected one that takes the longest."""
    together: dict[int, list[int]] = {}
    for at, selected in enumerate(selection):
        key = int(peers.components[peers.position[id(selected.window)]]) if peers else at
        together.setdefault(key, []).append(at)
    whole = whole_steps(selection)
    return [
        max(members, key=lambda at: int(selection[at].window.measure(Periods).period[whole[at]].sum()))
        for members in together.values()
    ]


def _same_steps(window: Summary, other: Summary) -> Array:
    """Beside a window's steps, and for none: the other's rows that have the same numbers."""
    if other is window:
        return np.append(np.arange(len(window.steps)), NONE)
    row_of = {step.number: row for row, step in enumerate(other.steps)}
    return np.array([*(row_of.get(step.number, NONE) for step in window.steps), NONE])


def _joint(first: Summary, peers: Peers) -> list[tuple[Summary, list[Work]]]:
    """Steps are rows of the first window's, in every window."""
    start, end = period_edges(first.measure(Periods).bounds)
    steps = np.arange(len(start)) if first.steps else np.array([NONE])
    unseen = first.measure(Periods).unseen
    found: list[tuple[Summary, list[Work]]] = []
    for at, (attributed, pieces) in _crossing(first, peers).items():
        shift = int(peers.origins[peers.position[id(first)]] - peers.origins[at])
        hidden = Intervals(unseen.start + shift, unseen.end + shift)
        works = by_cause(attributed, pieces, start + shift, end + shift, steps, hidden)
        found.append((peers.windows[at], works))
    return found


def _crossing(first: Summary, peers: Peers) -> dict[int, tuple[Attributed, Pieces]]:
    """The path in each window that it passes, by position among the peers. Empty where the first waited for no other."""
    links, number = peers.links, peers.position[id(first)]
    waited = links.waits & (links.start[links.last] - links.start > _LEAST_WAIT_NS)
    if not waited[links.of_window(number)].any():
        return {}
    origins = (peers.origins - peers.origins.min()).tolist()
    opened: dict[int, tuple[Attributed, Graph, Timed]] = {}

    def timed(at: int) -> Timed | None:
        if at not in opened and len(opened) < MOST_OPENED:
            opened[at] = _opened(
                peers.windows[at], links.row[links.of_window(at)], waited[links.of_window(at)], origins[at]
            )
        return opened[at][2] if at in opened else None

    start, end = (times + origins[number] for times in period_edges(first.measure(Periods).bounds))
    walked = across_ranks(links, links.last, links.start, timed, number, int(start[0]), int(end[-1]))
    found = {}
    for at, legs in walked.items():
        attributed, graph, _ = opened[at]
        pieces = charged(attributed, graph, Leg.joined(legs))
        found[at] = attributed, pieces.with_doubts(peers.windows[at].measure(LocalPath).doubtful)
    return found


def _opened(window: Window, rows: Array, waited: Array, origin: int) -> tuple[Attributed, Graph, Timed]:
    attributed = window.open()
    graph = timing_graph(attributed, window.measure(Periods).bounds)
    transfers = graph.transfers(rows)
    walker = Walker(graph.time, graph.measured_causes, transfers[waited & (transfers != NONE)])
    return attributed, graph, Timed(walker, origin, int(graph.completed[-1]), transfers)
