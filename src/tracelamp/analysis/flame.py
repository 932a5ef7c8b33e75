"""One tree of stacks over all selected ranks: what flame graphs and stack exports show."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tracelamp.analysis.view import View
from tracelamp.model.arrays import NONE, sum_by
from tracelamp.model.owners import PYTHON
from tracelamp.model.stacks import BACKWARD, Frame, StackBuilder
from tracelamp.model.summary import Summary
from tracelamp.model.work import Metric

_PLUMBING_ROLES = frozenset({"framework", "generated", "import", "backward", "recompute"})
_DEEPER = Frame("unowned", "[deeper frames]")
# Formats that spell out every stack grow with the square of the depth.
MOST_FRAMES_SPELLED_OUT = 5_000_000
_NEVER_CUT_ABOVE = 1000


@dataclass
class Flame:
    """Columns by node. Parents come first, and a root's parent is NONE."""

    metric: Metric
    frames: list[Frame]
    frame: list[int]
    parent: list[int]
    depth: list[int]
    self_ns: list[int]
    count: list[int]
    node_ns: list[int] = field(init=False)  # With descendants.
    total_ns: int = field(init=False)

    def __post_init__(self) -> None:
        self.node_ns, self.total_ns = list(self.self_ns), sum(self.self_ns)
        for node in reversed(range(len(self.parent))):
            if self.parent[node] != NONE:
                self.node_ns[self.parent[node]] += self.node_ns[node]

    def laid_out(self) -> Iterator[tuple[int, int]]:
        """Each node that has time, depth first and widest first, with its offset from the left."""
        children: dict[int, list[int]] = {}
        for node in sorted(
            range(len(self.parent)), key=lambda at: (-self.node_ns[at], self.frames[self.frame[at]])
        ):
            if self.node_ns[node]:
                children.setdefault(self.parent[node], []).append(node)
        waiting = [(NONE, 0)]
        while waiting:
            node, offset = waiting.pop()
            if node != NONE:
                yield node, offset
            placed = []
            for child in children.get(node, ()):
                placed.append((child, offset))
                offset += self.node_ns[child]
            waiting += reversed(placed)

    def stacks(self) -> Iterator[tuple[int, list[int]]]:
        """Each node with time of its own, and its frames from the root. The list is reused."""
        path: list[int] = []
        for node, _ in self.laid_out():
            path[self.depth[node] - 1 :] = [self.frame[node]]
            if self.self_ns[node]:
                yield node, path

    def within_size(self) -> tuple["Flame", int | None]:
        """This tree, cut at the greatest depth at which its stacks can be spelled out; and that depth."""
        depths = sorted(depth for depth, time in zip(self.depth, self.self_ns, strict=True) if time)
        spelled = 0
        for depth in depths:
            spelled += depth
            if spelled > MOST_FRAMES_SPELLED_OUT and depth > _NEVER_CUT_ABOVE:
                return self._cut_below(depth), depth
        return self, None

    def _cut_below(self, most: int) -> "Flame":
        tree = Tree()
        nodes: list[int] = []
        for parent, frame, depth in zip(self.parent, self.frame, self.depth, strict=True):
            above = NONE if parent == NONE else nodes[parent]
            nodes.append(
                above
                if depth > most + 1
                else tree.push(above, _DEEPER if depth > most else self.frames[frame])
            )
        for node, time, count in zip(nodes, self.self_ns, self.count, strict=True):
            tree.add(node, time, count)
        return tree.flame(self.metric)


class Tree(StackBuilder):
    def __init__(self) -> None:
        super().__init__()
        self._sums: dict[int, tuple[int, int]] = {}

    def add(self, node: int, time: int, count: int) -> None:
        known_time, known_count = self._sums.get(node, (0, 0))
        self._sums[node] = (known_time + time, known_count + count)

    def flame(self, metric: Metric) -> Flame:
        sums = [self._sums.get(node, (0, 0)) for node in range(len(self.parent))]
        times, counts = [time for time, _ in sums], [count for _, count in sums]
        return Flame(metric, self.frames, self.frame, self.parent, self.depth, times, counts)


def flame(view: View, metric: Metric, *, all_frames: bool = False) -> Flame:
    tree = Tree()
    for window, work in view.works(metric):
        times, counts = (
            sum_by(work.stack, values, len(window.stacks)).tolist() for values in (work.time, work.count)
        )
        for node, time, count in zip(graft(tree, window, all_frames), times, counts, strict=True):
            if time or count:
                tree.add(tree.push(NONE, Frame("unowned", PYTHON)) if node == NONE else node, time, count)
    return tree.flame(metric)


def graft(tree: Tree, window: Summary, all_frames: bool) -> list[int]:
    """Adds a window's stacks to the tree. Returns the node of each."""
    frames = window.stacks.frames
    frame_of, phase_of = window.stacks.frame.tolist(), window.owners["phase"].tolist()
    shown = [as_shown(frame, all_frames) for frame in frames]
    numbers = [NONE if frame is None else tree.number(frame) for frame in shown]
    nodes: list[int] = []
    for row, parent in enumerate(window.stacks.parent.tolist()):
        node, frame = NONE if parent == NONE else nodes[parent], frames[frame_of[row]]
        number, outer = numbers[frame_of[row]], None if parent == NONE else frames[frame_of[parent]]
        if frame.role == "backward" and (parent == NONE or phase_of[parent] != phase_of[row]):
            node = tree.push(node, BACKWARD)
        # A wrapper is shown under the name of what it wraps, and a compiled module calls itself.
        repeats = node != NONE and tree.frame[node] == number and outer is not None
        if number != NONE and not (repeats and outer and (outer.wraps or frame.kind == "module")):
            node = tree.push_number(node, number)
        nodes.append(node)
    return nodes


def as_shown(frame: Frame, all_frames: bool) -> Frame | None:
    if frame.kind == "python":
        return frame if all_frames or frame.role not in _PLUMBING_ROLES else None
    return Frame(frame.kind, frame.name if all_frames else frame.wraps or frame.name)
