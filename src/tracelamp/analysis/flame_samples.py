"""One tree of stacks for every metric, with each node's time by phase and stage: what the page's flame graph shows."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tracelamp.analysis.flame import Tree, graft
from tracelamp.analysis.view import View
from tracelamp.model.arrays import NONE, Interner, group, sum_by
from tracelamp.model.owners import NO_STAGE, PYTHON, UNOWNED
from tracelamp.model.stacks import Frame
from tracelamp.model.summary import Summary
from tracelamp.model.work import Metric, Work

_MOST_STAGES = 12
_OTHER_STAGES = "[other stages]"


@dataclass
class FlameSamples:
    frames: list[Frame]  # By node. Parents come first.
    parents: list[int]
    lines: list[str | None]  # The line that owns most of each node.
    samples: dict[tuple[int, Metric, str, str], int]  # By node, metric, phase and stage.
    nodes_left_out: int


def flame_samples(view: View, metrics: list[Metric], most_nodes: int) -> FlameSamples:
    tree, samples, by_line = Tree(), Counter[tuple[int, Metric, str, str]](), Counter[tuple[int, str]]()
    stages: Interner[str] = Interner()
    totals = {metric: sum(int(work.time.sum()) for _, work in view.works(metric)) for metric in metrics}
    by_window: dict[int, tuple[Summary, list[tuple[Metric, Work]]]] = {}
    for metric in metrics:
        for window, work in view.works(metric):
            by_window.setdefault(id(window), (window, []))[1].append((metric, work))
    for window, works in by_window.values():
        nodes = np.array([*graft(tree, window, False), NONE], np.int32)
        nodes[nodes == NONE] = tree.push(NONE, Frame("unowned", PYTHON))
        names = [*(step.stage or NO_STAGE for step in window.steps), NO_STAGE]
        stage = np.minimum(stages.numbers(names), _MOST_STAGES)
        shown = [*list(stages)[:_MOST_STAGES], _OTHER_STAGES]
        for metric, work in works:
            keys = (
                nodes[work.stack],
                window.owners["phase"][work.stack],
                stage[work.step],
                window.owners["line"][work.stack],
            )
            groups, rows = group(*keys)
            columns = (*(key[rows] for key in keys), sum_by(groups, work.time, len(rows)))
            for node, phase, of_stage, line, time in zip(
                *(column.tolist() for column in columns), strict=True
            ):
                samples[node, metric, window.owners.names[phase], shown[of_stage]] += time
                by_line[node, window.owners.names[line]] += time * 10**9 // (totals[metric] or 1)
    return _pruned(tree, samples, by_line, totals, most_nodes)


def _pruned(
    tree: Tree,
    samples: Counter[tuple[int, Metric, str, str]],
    by_line: Counter[tuple[int, str]],
    totals: dict[Metric, int],
    most_nodes: int,
) -> FlameSamples:
    """The narrowest nodes go, and their time counts to their callers."""
    count = len(tree.parent)
    weight, best = [0.0] * count, [(-1, "")] * count
    for (node, metric, _, _), time in samples.items():
        weight[node] += time / (totals[metric] or 1)
    for (node, line), share in by_line.items():
        best[node] = best[node] if line in UNOWNED else max(best[node], (share, line))
    for node in reversed(range(count)):
        if (parent := tree.parent[node]) != NONE:
            weight[parent], best[parent] = weight[parent] + weight[node], max(best[parent], best[node])
    wanted = [node for node in range(count) if weight[node]]
    kept = sorted(sorted(wanted, key=lambda node: (-weight[node], node))[:most_nodes])
    number = {NONE: NONE, **{node: at for at, node in enumerate(kept)}}
    for node in range(count):
        number.setdefault(node, number[tree.parent[node]])
    merged: Counter[tuple[int, Metric, str, str]] = Counter()
    for (node, metric, phase, stage), time in samples.items():
        merged[number[node], metric, phase, stage] += time
    frames = [tree.top(node) for node in kept]
    lines = [
        f"{at.path}:{at.line}" if at.path else best[node][1] or None
        for node, at in zip(kept, frames, strict=True)
    ]
    return FlameSamples(
        frames, [number[tree.parent[node]] for node in kept], lines, dict(+merged), len(wanted) - len(kept)
    )
