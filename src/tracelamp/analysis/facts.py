"""All of a view's sums in tables that the page can filter and group: by owners, and by rank and step."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tracelamp.analysis import transfers
from tracelamp.analysis.flame import Tree, graft
from tracelamp.analysis.view import View
from tracelamp.measures.allocations import Allocations
from tracelamp.measures.copies import Copies
from tracelamp.measures.costed import CostedOps
from tracelamp.measures.pieces import Cause
from tracelamp.model.arrays import NONE, Array, Interner, group, none, pick, sum_by
from tracelamp.model.costs import Cost
from tracelamp.model.owners import NO_DTYPE, NO_STAGE, PYTHON
from tracelamp.model.stacks import Frame
from tracelamp.model.summary import Summary
from tracelamp.model.work import METRICS, Tally, Work

_STACK_KEYS = ("line", "module", "op", "kernel", "function", "phase", "category", "range")
KEYS = (*_STACK_KEYS, "dtype")
SMALLER = "[smaller rows]"
_PHASE, _CATEGORY = 1 + KEYS.index("phase"), 1 + KEYS.index("category")
_MOST_STAGES = 50
_OTHER_STAGES = "[other stages]"
_ROWS_BEFORE_SUMMING = 200_000

Leaf = tuple[int, ...]  # A node of the flame graph, and then an owner for each key.
Table = dict[str, Array]  # `leaf`, `cell` and `kind`, and sums.


class Cell(NamedTuple):
    """NONE for a rank or step that is summed over, and None for work outside any step."""

    rank: int
    step: int | None
    stage: str


@dataclass
class Facts:
    parents: list[int]  # By node. Parents come first.
    frames: list[Frame]
    owners: list[str]
    leaves: list[Leaf]
    cells: list[Cell]
    # One for each metric, and `freed`, `path`, `rated`, `collectives` and `copies`. The last four have kinds.
    tables: dict[str, Table]
    kinds: dict[str, list[Hashable]]
    by_rank: bool
    by_step: bool
    nodes_left_out: int = 0
    leaves_left_out: int = 0


def facts(view: View, most_rows: int, most_leaves: int) -> Facts:
    """Where they would be over `most_rows`, ranks or steps are summed."""
    parts = list(_parts(view))
    ranks = len({window.rank for _, window, _, _ in parts}) or 1
    rows = sum(len(tally.work) for _, _, tally, _ in parts)
    without_steps = sum(len(tally.work) / max(len(window.steps), 1) for _, window, tally, _ in parts)
    by_rank = ranks == 1 or without_steps <= most_rows
    # Ranks of one job have nearly the same rows.
    collector = _Collector(by_rank, by_step=rows / (1 if by_rank else ranks) <= most_rows)
    for part in parts:
        collector.add(*part)
    return _pruned(collector.result(), most_leaves)


def _parts(view: View) -> Iterator[tuple[str, Summary, Tally, list[Hashable] | None]]:
    """A table's name and a window's share of it. Where there are kinds, the work's `shape` indexes them."""
    for metric in METRICS:
        yield from ((metric, window, Tally(work, {}), None) for window, work in view.works(metric))
    for window, by_cause in view.paths.whole_steps.windows:
        for cause, work in zip(Cause, by_cause, strict=True):
            yield "path", window, Tally(replace(work, shape=none(len(work))), {}), [str(cause)]
    for at in view.selected:
        window, (messages, collectives) = at.window, transfers.collective_tally(at.window)
        copies, costed = window.measure(Copies), window.measure(CostedOps)
        rated = at.work(costed.work)
        kind, samples = group(rated.shape, rated.track)
        costs: list[Hashable] = [
            (Cost(*costed.costs[cost][:6]), view.given_peak.over(window.device_of(track).peak))
            for cost, track in zip(rated.shape[samples].tolist(), rated.track[samples].tolist(), strict=True)
        ]
        yield "freed", window, Tally(at.work(window.measure(Allocations).freed), {}), None
        yield "rated", window, Tally(replace(rated, shape=kind), {}), costs
        yield "collectives", window, collectives.take(at.admitted[collectives.work.step]), [*messages]
        yield "copies", window, copies.tally.take(at.admitted[copies.tally.work.step]), [*copies.routes]


class _Collector:
    def __init__(self, by_rank: bool, by_step: bool) -> None:
        self._by_rank, self._by_step = by_rank, by_step
        self._tree = Tree()
        self._owners, self._stages = Interner[str](), Interner[str]()
        self._leaves, self._cells = Interner[Leaf](), Interner[Cell]()
        self._kinds: dict[str, Interner[Hashable]] = {}
        self._tables: dict[str, list[Table]] = {}
        # Ranks that share their stacks are grafted once.
        self._of_stacks: dict[tuple[int, ...], Array] = {}
        self._stack_owners = Interner[Leaf]()

    def add(self, name: str, window: Summary, tally: Tally, kinds: list[Hashable] | None) -> None:
        work = tally.work
        if not len(work):
            return
        kind = (
            none(len(work))
            if kinds is None
            else self._kinds.setdefault(name, Interner()).numbers(kinds)[work.shape]
        )
        leaf = self._leaf(window, work, has_shapes=kinds is None)
        table = {"leaf": leaf, "cell": self._cell(window)[work.step], "kind": kind}
        parts = self._tables.setdefault(name, [])
        parts.append({**table, "time": work.time, "count": work.count, **tally.sums})
        if sum(len(part["leaf"]) for part in parts[1:]) > _ROWS_BEFORE_SUMMING:
            parts[:] = [_summed(parts)]

    def result(self) -> Facts:
        tree, of_stacks = self._tree, list(self._stack_owners)
        return Facts(
            tree.parent,
            [tree.top(node) for node in range(len(tree.parent))],
            list(self._owners),
            [(*of_stacks[owners], dtype) for owners, dtype in self._leaves],
            list(self._cells),
            {name: _summed(parts) for name, parts in self._tables.items()},
            {name: list(kinds) for name, kinds in self._kinds.items()},
            self._by_rank,
            self._by_step,
        )

    def _leaf(self, window: Summary, work: Work, has_shapes: bool) -> Array:
        stacks, columns = window.stacks, [window.owners[key] for key in _STACK_KEYS]
        identity = tuple(map(id, (stacks.frames, stacks.frame, stacks.parent, window.owners.names, *columns)))
        if identity not in self._of_stacks:
            nodes = np.array(graft(self._tree, window, False), np.int32)
            nodes[nodes == NONE] = self._tree.push(NONE, Frame("unowned", PYTHON))
            owners = self._owners.numbers(window.owners.names)
            rows = np.column_stack([nodes, *(owners[column] for column in columns)])
            self._of_stacks[identity] = self._stack_owners.numbers(map(tuple, rows.tolist()))
        of_stack = self._of_stacks[identity][work.stack]
        dtypes = self._owners.numbers([*(dtype or NO_DTYPE for dtype in window.dtypes), NO_DTYPE])
        dtype = dtypes[work.shape if has_shapes else none(len(work))]
        alike, samples = group(of_stack, dtype)
        pairs = zip(of_stack[samples].tolist(), dtype[samples].tolist(), strict=True)
        leaves: Array = self._leaves.numbers(pairs)[alike]
        return leaves

    def _cell(self, window: Summary) -> Array:
        rank = window.rank if self._by_rank else NONE
        stages = [step.stage or NO_STAGE for step in window.steps]
        cells = [
            Cell(
                rank,
                step.number if self._by_step else NONE,
                stage if self._stages[stage] < _MOST_STAGES else _OTHER_STAGES,
            )
            for step, stage in zip(window.steps, stages, strict=True)
        ]
        return self._cells.numbers([*cells, Cell(rank, None, NO_STAGE)])


def _summed(parts: list[Table]) -> Table:
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    keys = ("cell", "leaf", "kind")
    alike, samples = group(*(joined[key] for key in keys))
    return {
        name: column[samples] if name in keys else sum_by(alike, column, len(samples))
        for name, column in joined.items()
    }


def _pruned(found: Facts, most: int) -> Facts:
    """The smallest leaves lose their owners, and the narrowest nodes count to their callers. Totals stay."""
    weight = np.zeros(len(found.leaves))
    for table in found.tables.values():
        weight += np.bincount(table["leaf"], table["time"], len(weight)) / max(int(table["time"].sum()), 1)
    of_node = np.bincount([leaf[0] for leaf in found.leaves], weight + 1e-18, len(found.parents)).tolist()
    for node in reversed(range(len(of_node))):
        if found.parents[node] != NONE:
            of_node[found.parents[node]] += of_node[node]
    wanted = [node for node, share in enumerate(of_node) if share]
    kept = sorted(sorted(wanted, key=lambda node: (-of_node[node], node))[:most])
    number = {NONE: NONE, **{node: at for at, node in enumerate(kept)}}
    for node, parent in enumerate(found.parents):
        number.setdefault(node, number[parent])

    is_small = np.ones(len(weight), np.bool_)
    is_small[np.argsort(-weight, kind="stable")[:most]] = False
    owners, leaves = Interner[str](), Interner[Leaf]()

    def shown(leaf: Leaf, small: bool) -> Leaf:
        names = (
            SMALLER if small and at not in (_PHASE, _CATEGORY) else found.owners[owner]
            for at, owner in enumerate(leaf[1:], 1)
        )
        return (number[leaf[0]], *map(owners.__getitem__, names))

    renumbered = leaves.numbers(map(shown, found.leaves, is_small.tolist()))
    return replace(
        found,
        parents=[number[found.parents[node]] for node in kept],
        frames=[found.frames[node] for node in kept],
        owners=list(owners),
        leaves=list(leaves),
        tables={
            name: _summed([at | {"leaf": pick(renumbered, at["leaf"])}]) for name, at in found.tables.items()
        },
        nodes_left_out=len(wanted) - len(kept),
        leaves_left_out=int(is_small.sum()),
    )
