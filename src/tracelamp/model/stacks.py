"""Stacks as (parent, frame) rows. A parent's row always comes before its children's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tracelamp.model.arrays import NONE, Array, Interner, none, pick

# python, module: the Python side. op, annotation, runtime: host spans. kernel: device work.
# program: a compiled XLA program. backward, inferred: markers after another span's stack, which owns this work.
# unowned: a bracketed name for time with no owner.
FrameKind = Literal[
    "python", "module", "op", "annotation", "runtime", "kernel", "program", "backward", "inferred", "unowned"
]


class Frame(NamedTuple):
    kind: FrameKind
    name: str
    path: str = ""
    line: int = 0
    # For Python, a common.roles.Role. For other frames, the phase that they start, if any.
    role: str = ""
    # The name of the operator that this one only wraps, under which a folded stack shows both.
    wraps: str = ""
    # An operator that is itself a compiled CPU kernel.
    is_kernel: bool = False
    meaning: int = 0  # Bits of `Meaning`.
    call: str = ""  # For a kernel, the runtime call that launched it.
    category: str = ""  # What its name alone says.


BACKWARD = Frame("backward", "[backward]")
INFERRED = Frame("inferred", "[inferred]")
SAMPLE = Frame("inferred", "[sampled]")


@dataclass
class Stacks:
    frames: list[Frame]
    parent: Array
    frame: Array
    depth: Array  # 1 at a root.

    def __len__(self) -> int:
        return len(self.parent)

    def ending_in(self, is_chosen: Callable[[Frame], bool]) -> Array:
        chosen: Array = np.array([is_chosen(frame) for frame in self.frames], np.bool_)[self.frame]
        return chosen

    def nearest(self, chosen: Array) -> Array:
        """For each row, the innermost chosen one among itself and its ancestors, or NONE."""
        if not chosen.any():
            return none(len(self))
        nearest = np.where(chosen, np.arange(len(self), dtype=np.int32), self.parent)
        while not np.array_equal(jumped := pick(nearest, nearest), nearest):
            nearest = jumped
        return nearest

    def spelled_out(self, row: int) -> list[Frame]:
        """Outermost first."""
        frames = []
        while row != NONE:
            frames.append(self.frames[self.frame[row]])
            row = int(self.parent[row])
        return frames[::-1]


class StackBuilder:
    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self.parent: list[int] = []
        self.frame: list[int] = []
        self.depth: list[int] = []
        self._frame_numbers: Interner[Frame] = Interner()
        self._rows: dict[tuple[int, int], int] = {}

    @classmethod
    def continuing(cls, stacks: Stacks) -> "StackBuilder":
        builder = cls()
        for frame in stacks.frames:
            builder.number(frame)
        for parent, number in zip(stacks.parent.tolist(), stacks.frame.tolist(), strict=True):
            builder.push_number(parent, number)
        return builder

    def number(self, frame: Frame) -> int:
        number = self._frame_numbers[frame]
        if number == len(self.frames):
            self.frames.append(frame)
        return number

    def push(self, parent: int, frame: Frame) -> int:
        return self.push_number(parent, self.number(frame))

    def push_number(self, parent: int, frame: int) -> int:
        row = self._rows.setdefault((parent, frame), len(self.parent))
        if row == len(self.parent):
            self.parent.append(parent)
            self.frame.append(frame)
            self.depth.append(1 if parent == NONE else self.depth[parent] + 1)
        return row

    def top(self, row: int) -> Frame:
        return self.frames[self.frame[row]]

    def build(self) -> Stacks:
        columns = (np.array(column, np.int32) for column in (self.parent, self.frame, self.depth))
        return Stacks(self.frames, *columns)
