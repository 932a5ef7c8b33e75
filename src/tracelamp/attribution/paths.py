"""Merges a thread's two hierarchies, Python frames and operators, into one stack."""

from typing import NamedTuple

from tracelamp.model.arrays import NONE
from tracelamp.model.stacks import Frame, StackBuilder, Stacks


class SpanPath(NamedTuple):
    """A span with its ancestors."""

    parent: int
    frame: Frame
    # How many Python frames enclose the span. Deeper ones were called from inside it.
    python_depth: int
    # A backward node whose forward operator is known: its stack continues from that one's.
    is_linked: bool


class Merger:
    def __init__(self, python: Stacks) -> None:
        self.stacks = StackBuilder()
        self.paths: list[SpanPath] = []
        self._python_parent, self._python_depth = python.parent.tolist(), python.depth.tolist()
        numbers = [self.stacks.number(frame) for frame in python.frames]
        self._python_frame = [numbers[frame] for frame in python.frame.tolist()]
        self._merged: dict[tuple[int, int, int], int] = {(NONE, NONE, NONE): NONE}

    def stack(self, path: int, python: int, forward: int = NONE) -> int:
        """The merged stack. `forward` is the row that a linked backward node on the path continues from."""
        stacks, merged = self.stacks, self._merged
        context = (path, python, forward if path != NONE else NONE)
        unmerged: list[tuple[tuple[int, int, int], int]] = []
        while context not in merged:
            path, python, forward = context
            span = self.paths[path] if path != NONE else None
            if python != NONE and (span is None or self._python_depth[python] > span.python_depth):
                unmerged.append((context, self._python_frame[python]))
                context = (path, self._python_parent[python], forward)
            elif span is not None and span.is_linked and forward != NONE:
                merged[context] = stacks.push(forward, span.frame)
            else:
                assert span is not None
                unmerged.append((context, stacks.number(span.frame)))
                context = (span.parent, python, forward if span.parent != NONE else NONE)
        row = merged[context]
        for context, frame in reversed(unmerged):
            row = merged[context] = stacks.push_number(row, frame)
        return row

    def without_trailing(self, row: int, kinds: tuple[str, ...]) -> int:
        while row != NONE and self.stacks.top(row).kind in kinds:
            row = self.stacks.parent[row]
        return row
