"""The time for which activation checkpointing runs the forward pass again."""

from dataclasses import dataclass

import numpy as np

from tracelamp.analysis.view import View
from tracelamp.model.arrays import Array, pick
from tracelamp.model.stacks import Frame
from tracelamp.model.summary import Summary


@dataclass
class Recomputation:
    time_ns: int  # Of the report's metric, as its total is.
    share: float


def recomputation(view: View) -> Recomputation | None:
    works = view.works(view.default_metric) if view.default_metric != "memory" else []
    time = sum(int(work.time[_recomputes(window)[work.stack]].sum()) for window, work in works)
    return Recomputation(time, time / sum(int(work.time.sum()) for _, work in works)) if time else None


def _recomputes(window: Summary) -> Array:
    """Beside the stacks. The reentrant kind runs a backward pass of its own inside, which is not recomputation."""
    stacks = window.stacks
    if not any(frame.role == "recompute" for frame in stacks.frames):
        return np.zeros(len(stacks), np.bool_)
    is_start = stacks.ending_in(lambda frame: frame.role == "recompute")
    return pick(is_start, stacks.nearest(is_start | stacks.ending_in(_is_backward)), False)


def _is_backward(frame: Frame) -> bool:
    return "backward" in (frame.kind, frame.role)
