"""Gives the kernels of a replayed graph the operators, modules, lines and costs that were captured into it."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from tracelamp.attribution.costs import calls_around
from tracelamp.attribution.owners import owners_of
from tracelamp.common.findings import Finding
from tracelamp.common.text import duration
from tracelamp.model.arrays import NONE, Array, Interner, find, runs
from tracelamp.model.attributed import Attributed
from tracelamp.model.costs import CostedSpans
from tracelamp.model.meanings import Meaning
from tracelamp.model.stacks import Frame, StackBuilder
from tracelamp.model.trace import Graph, Kind, is_device_work
from tracelamp.model.work import Work

_REPLAY = Frame("annotation", "[graph replay]")


@dataclass(eq=False)
class _Capture:
    attributed: Attributed
    graph: Graph

    def stacks(self) -> list[list[Frame]]:
        """Each node's frames, less the code that set up the capture, which no replay runs."""
        attributed = self.attributed
        stacks = [attributed.stacks.spelled_out(row) for row in attributed.stack[self.graph.nodes].tolist()]
        stacks = [[frame for frame in stack if frame.kind != "runtime"] for stack in stacks]
        shared = takewhile(_is_set_up, zip(*stacks, strict=False))
        # The innermost shared frame calls the captured code, and may be its only line.
        outside = max(len(list(shared)) - 1, 0)
        return [stack[outside:] for stack in stacks]


class _Match(NamedTuple):
    """Columns beside a replay's kernels."""

    capture: _Capture
    stack: Array
    shape: Array
    cost: Array
    first_of_call: Array  # The position of the first kernel of the same operator.


def _is_set_up(frames: tuple[Frame, ...]) -> bool:
    return len(set(frames)) == 1 and frames[0].kind not in ("module", "op")


def join(attributed: Attributed, capturing: list[Attributed]) -> Attributed:
    """`capturing` are the traces that may hold its graphs, the likeliest first."""
    if not len(attributed.trace.graphs.replays):
        return attributed
    joiner = _Joiner(
        attributed, [_Capture(at, graph) for at in capturing for graph in at.trace.graphs.captured]
    )
    spans = attributed.trace.spans
    rows = np.flatnonzero(
        is_device_work(spans.kind) & np.isin(attributed.parent, attributed.trace.graphs.replays)
    )
    rows = rows[spans.stack[rows] == NONE]  # XLA's thunks know their own origin.
    rows = rows[np.lexsort([spans.start[rows], attributed.parent[rows]])]
    for launch, of_replay in runs(attributed.parent[rows]):
        joiner.add(launch, rows[of_replay])
    return joiner.result()


class _Joiner:
    def __init__(self, attributed: Attributed, captures: list[_Capture]) -> None:
        self._attributed, self._captures = attributed, captures
        self._stacks = StackBuilder.continuing(attributed.stacks)
        trace = attributed.trace
        self._inputs = Interner(
            (pair, at) for at, pair in enumerate(zip(trace.shapes, trace.dtypes, strict=True))
        )
        self._costs = Interner((cost, at) for at, cost in enumerate(trace.costs.table))
        self._call, self._cost = attributed.costed.of(np.arange(len(trace.spans), dtype=np.int32))
        self._stack, self._shape = attributed.stack.copy(), attributed.shape.copy()
        self._known: dict[tuple[bytes, int, int | None], _Match | None] = {}
        self._used: dict[_Capture, None] = {}
        self._unmatched: Counter[int] = Counter()  # Time, by the number of kernels.
        self._unmatched_replays = self._unchecked_replays = 0

    def add(self, launch: int, rows: Array) -> None:
        attributed, spans, step = (
            self._attributed,
            self._attributed.trace.spans,
            int(self._attributed.step[launch]),
        )
        batch_size = None if step == NONE else attributed.trace.steps[step].batch_size
        key = (
            spans.name[rows].tobytes(),
            int(attributed.stacks.parent[attributed.stack[rows[0]]]),
            batch_size,
        )
        if key not in self._known:
            self._known[key] = self._match(rows, key[1], batch_size)
        if (match := self._known[key]) is None:
            self._unmatched[len(rows)] += int(spans.duration[rows].sum())
            self._unmatched_replays += 1
        else:
            self._stack[rows], self._shape[rows] = match.stack, match.shape
            has_cost = (match.cost != NONE) & (spans.kind[rows] == Kind.KERNEL)
            self._cost[rows[has_cost]] = match.cost[has_cost]
            self._call[rows[has_cost]] = rows[match.first_of_call[has_cost]]
            self._used[match.capture] = None
            self._unchecked_replays += not any(match.capture.graph.kernels)

    def result(self) -> Attributed:
        attributed = self._attributed
        trace = replace(
            self._attributed.trace, findings=[*self._attributed.trace.findings, *self._findings()]
        )
        if not self._used:
            return replace(attributed, trace=trace)
        trace.shapes, trace.dtypes = ([pair[at] for pair in self._inputs] for at in (0, 1))
        trace.costs, costed = (
            replace(trace.costs, table=list(self._costs)),
            np.flatnonzero(self._cost != NONE),
        )
        for capture in self._used:
            trace.lines = capture.attributed.trace.lines if trace.lines == "none" else trace.lines
            for path, lines in capture.attributed.trace.source_lines.items():
                trace.source_lines = {**trace.source_lines, path: lines | trace.source_lines.get(path, {})}
        rows, stacks = np.flatnonzero(is_device_work(trace.spans.kind)), self._stacks.build()
        step, time = attributed.step[rows], trace.spans.duration[rows]
        work = Work(
            self._stack[rows], self._shape[rows], step, time, np.ones_like(rows), trace.spans.track[rows]
        ).summed()
        return replace(
            attributed,
            trace=trace,
            stack=self._stack,
            shape=self._shape,
            costed=CostedSpans(costed, self._call[costed], self._cost[costed]),
            stacks=stacks,
            owners=owners_of(stacks),
            work={**attributed.work, "device": work},
        )

    def _findings(self) -> list[Finding]:
        found = (
            [Finding("graph-matched-by-position", self._unchecked_replays)] if self._unchecked_replays else []
        )
        if self._unmatched:
            detail = f"{duration(self._unmatched.total())} of device time"
            if self._captures:
                size = self._unmatched.most_common(1)[0][0]
                nearest = min(
                    (len(at.graph.nodes) for at in self._captures), key=lambda nodes: abs(nodes - size)
                )
                why = "the names differ" if nearest == size else f"the nearest capture has {nearest:,}"
                detail += f"; a replay has {size:,} kernels, and {why}"
            code = "graph-capture-mismatch" if self._captures else "graph-capture-missing"
            found.append(Finding(code, self._unmatched_replays, detail))
        return found

    def _match(self, rows: Array, above: int, batch_size: int | None) -> _Match | None:
        trace = self._attributed.trace
        kernels = [trace.names[name] for name in trace.spans.name[rows].tolist()]
        fitting = [
            (at, order) for at in self._captures if (order := self._order(at, rows, kernels)) is not None
        ]
        if not fitting:
            return None
        capture, order = min(fitting, key=lambda pair: _padding(pair[0].graph.batch_size, batch_size))
        if not any(capture.graph.kernels) and _is_ambiguous([at for at, _ in fitting], capture):
            return None
        stacks, made, captured = capture.stacks(), [], capture.attributed
        own = self._attributed.stacks
        for node, kernel in zip(order, own.frame[self._attributed.stack[rows]].tolist(), strict=True):
            row, ran = above, own.frames[kernel]
            for frame in (
                _REPLAY,
                *stacks[node],
                ran._replace(meaning=ran.meaning & ~int(Meaning.UNCAPTURED)),
            ):
                row = self._stacks.push(row, frame)
            made.append(row)
        nodes, theirs = capture.graph.nodes[order], captured.trace
        shapes = [
            NONE if at == NONE else self._inputs[theirs.shapes[at], theirs.dtypes[at]]
            for at in captured.shape[nodes].tolist()
        ]
        call, cost = calls_around(theirs, nodes)
        costs = [NONE if at == NONE else self._costs[theirs.costs.table[at]] for at in cost.tolist()]
        return _Match(capture, np.array(made), np.array(shapes), np.array(costs), find(call, call))

    def _order(self, capture: _Capture, rows: Array, kernels: list[str]) -> list[int] | None:
        """Each kernel's node, or None if this is not its graph."""
        spans, graph, captured = self._attributed.trace.spans, capture.graph, capture.attributed.trace
        if len(graph.nodes) != len(rows):
            return None
        is_named, on_one_stream = all(graph.kernels), len(set(spans.track[rows].tolist())) == 1
        if is_named and not on_one_stream and sorted(graph.kernels) == sorted(kernels):
            # Branches run in any order, so the nth run of a kernel is taken to be its nth node.
            nodes, runs_by_name = (
                sorted(range(len(rows)), key=names.__getitem__) for names in (graph.kernels, kernels)
            )
            return [node for _, node in sorted(zip(runs_by_name, nodes, strict=True))]
        is_copy = Meaning.GRAPH_COPY.among(captured.meanings[captured.spans.name[graph.nodes]]).tolist()
        ran_as_copy = (spans.kind[rows] != Kind.KERNEL).tolist()
        for node, kernel, copies, copied in zip(graph.kernels, kernels, is_copy, ran_as_copy, strict=True):
            if (node and node != kernel) or (copied and not copies):
                return None
        return list(range(len(rows))) if on_one_stream or is_named else None


def _padding(captured: int | None, run: int | None) -> tuple[bool, int]:
    """A server pads a batch up to the next size that it captured."""
    return (False, 0) if captured is None or run is None else (captured < run, abs(captured - run))


def _is_ambiguous(fitting: list[_Capture], chosen: _Capture) -> bool:
    """With no names to check, two graphs of one length and different operators cannot be told apart."""

    def ops(capture: _Capture) -> list[str]:
        attributed = capture.attributed
        return [
            attributed.owners.names[at]
            for at in attributed.owners["op"][attributed.stack[capture.graph.nodes]].tolist()
        ]

    return any(
        other.graph.batch_size == chosen.graph.batch_size and ops(other) != ops(chosen) for other in fitting
    )
