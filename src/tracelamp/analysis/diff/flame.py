"""The later recording's flame graph, with what each box took before."""

from tracelamp.analysis.diff.moves import Moves
from tracelamp.analysis.flame import Flame, Tree, flame
from tracelamp.analysis.view import View
from tracelamp.model.arrays import NONE
from tracelamp.model.work import Metric


def differential(before: View, after: View, metric: Metric) -> tuple[Flame, list[int]]:
    """Both are for one step, where both have steps. Wall time is the whole run's."""
    moves = Moves(before, after, metric)
    tree = Tree()
    counts = [sum(len(view.steps(window)) for window in view.windows) for view in (before, after)]
    earlier: dict[int, int] = {}
    for view, count in zip(
        (before, after), counts if all(counts) and metric != "wall" else (1, 1), strict=True
    ):
        own, nodes = flame(view, metric), list[int]()
        for at, parent in enumerate(own.parent):
            frame = own.frames[own.frame[at]]
            nodes.append(
                tree.push(
                    NONE if parent == NONE else nodes[parent], moves.frame(frame) if view is before else frame
                )
            )
            if view is before:
                earlier[nodes[-1]] = earlier.get(nodes[-1], 0) + own.node_ns[at] // count
            else:
                tree.add(nodes[-1], own.self_ns[at] // count, own.count[at])
    return tree.flame(metric), [earlier.get(node, 0) for node in range(len(tree.parent))]
