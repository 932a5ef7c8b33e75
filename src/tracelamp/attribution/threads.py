"""One host thread: nests its spans, and finds the Python stack and the step at each moment."""

from dataclasses import dataclass

import numpy as np

from tracelamp.model.arrays import NONE, Array, none, pick
from tracelamp.model.nesting import Nesting, nest
from tracelamp.model.stacks import Stacks
from tracelamp.model.trace import Kind, Timeline, Trace, host_paused

ENCLOSES_NOTHING = np.iinfo(np.int32).max
# Of the busiest thread's operators. A thread with fewer is a helper, and the busiest runs both passes.
_LEAST_FORWARD = 0.1


@dataclass
class Gaps:
    """Stretches of a thread's time in which no native span ran."""

    span: Array  # The innermost open span, or NONE.
    python: Array
    step: Array
    start: Array
    time: Array


@dataclass
class Thread:
    """Columns beside the thread's spans. A native span has no Python, step boundary or pause inside it."""

    track: int
    rows: slice
    tree: Nesting
    python: Array
    python_depth: Array  # How many Python frames are around it, where more are inside it.
    step: Array
    native_time: Array  # Self time of native spans, and 0 for the others, whose time is in `gaps`.
    gaps: Gaps


class StepIndex:
    """Steps are the whole process's. Where they overlap, the one that began last has the time."""

    def __init__(self, trace: Trace) -> None:
        start = np.array([step.start for step in trace.steps], np.int64)
        tree = nest(start, start + np.array([step.duration for step in trace.steps], np.int64))
        self._changes, self._step = tree.timeline(np.arange(len(start), dtype=np.int32))
        self.paused = host_paused(trace.pauses)
        self.edges = np.sort(np.append(self._changes, self.paused.edges), kind="stable")
        self.track = np.array([step.track for step in trace.steps], np.int32)

    def at(self, times: Array) -> Array:
        return pick(self._step, np.searchsorted(self._changes, times, "right") - 1)


def analyse(trace: Trace, track: int, rows: slice, steps: StepIndex) -> Thread:
    start, kind = trace.spans.start[rows], trace.spans.kind[rows]
    tree = nest(start, start + trace.spans.duration[rows])
    timeline = trace.timelines.get(track, Timeline(np.empty(0, np.int64), none(0)))

    first_change, last_change = _inside(timeline.time, tree)
    first_edge, last_edge = _inside(steps.edges, tree)
    # One change inside an operator is the two clocks disagreeing: Python cannot enter and not leave.
    head = tree.outermost(
        (kind != Kind.ANNOTATION) & (last_change - first_change < 2) & (last_edge <= first_edge)
    )
    del first_edge, last_edge
    native = head >= 0
    heads, enclosing = np.flatnonzero(head == np.arange(len(head))), np.flatnonzero(~native)

    python, python_depth = none(len(start)), np.full(len(start), ENCLOSES_NOTHING, np.int32)
    if len(timeline.time):
        python[heads] = stack_at(timeline, (start[heads] + tree.end[heads]) // 2)
        python = pick(python, head)
        python[enclosing], python_depth[enclosing] = _enclosing(
            timeline, trace.python_stacks, first_change[enclosing], last_change[enclosing]
        )
    del first_change, last_change

    native_time = tree.self_times()
    native_time[enclosing] = 0
    gaps = _gaps(trace, track, tree, np.sort(np.concatenate([heads, enclosing])), native, timeline, steps)
    return Thread(track, rows, tree, python, python_depth, steps.at(start), native_time, gaps)


def main_track(trace: Trace, backward_nodes: Array) -> int:
    """The thread that marks the steps. With none, the one that does the most, the autograd engine's aside."""
    marking = [step.track for step in trace.steps if trace.tracks[step.track].device is None]
    if marking:
        return int(np.bincount(marking).argmax())
    spans, size = trace.spans, len(trace.tracks)
    for chosen in (spans.kind == Kind.OP, (spans.kind > Kind.PYTHON) & (spans.kind < Kind.KERNEL)):
        if chosen.any():
            counts = np.bincount(spans.track[chosen], minlength=size)
            runs_backward = np.bincount(spans.track[backward_nodes], minlength=size) > 0
            forward = np.where(runs_backward, 0, counts)
            return int(forward.argmax() if forward.max() > counts.max() * _LEAST_FORWARD else counts.argmax())
    return max(trace.timelines, key=lambda track: len(trace.timelines[track].time), default=NONE)


def stack_at(timeline: Timeline, times: Array) -> Array:
    return pick(timeline.stack, np.searchsorted(timeline.time, times, "right") - 1)


def _inside(times: Array, tree: Nesting) -> tuple[Array, Array]:
    """For each span, the range of `times` that lie strictly inside it."""
    if not len(times):
        nothing = np.zeros(len(tree.start), np.int32)
        return nothing, nothing
    first, last = np.searchsorted(times, tree.start, "right"), np.searchsorted(times, tree.end)
    return first.astype(np.int32), last.astype(np.int32)


def _enclosing(timeline: Timeline, stacks: Stacks, first: Array, last: Array) -> tuple[Array, Array]:
    """For spans with Python inside: the shallowest stack during each, and how many frames enclose it."""
    if not len(first):
        return none(0), none(0)
    stack = np.concatenate([[NONE], timeline.stack, [NONE]]).astype(np.int64)
    depth = pick(stacks.depth, stack, 0).astype(np.int64) << 32
    bounds = np.column_stack([first, np.maximum(first, last) + 1]).ravel()
    earliest = np.minimum.reduceat(depth + (stack + 1), bounds)[::2]
    latest = np.minimum.reduceat(depth + (len(stacks) - stack), bounds)[::2]
    row = (earliest & 0xFFFFFFFF) - 1
    # A `with` block covers several lines of one frame. They go inside it, so that it stays one box.
    several_lines = len(stacks) - (latest & 0xFFFFFFFF) != row
    return np.where(several_lines, pick(stacks.parent, row), row), (earliest >> 32) - several_lines


def _gaps(
    trace: Trace, track: int, tree: Nesting, outer: Array, native: Array, timeline: Timeline, steps: StepIndex
) -> Gaps:
    changes, innermost = tree.timeline(outer.astype(np.int32))
    cuts = np.sort(np.concatenate([changes, timeline.time, steps.edges]), kind="stable")
    length = np.diff(cuts)
    cuts, length = cuts[:-1][length > 0], length[length > 0]
    span = pick(innermost, np.searchsorted(changes, cuts, "right") - 1)
    uncovered = ~pick(native, span, False)
    cuts, length, span = cuts[uncovered], length[uncovered], span[uncovered]
    python, step = stack_at(timeline, cuts), steps.at(cuts)
    # With no span, frame or step of its own, a thread is idle.
    busy = (span >= 0) | (python >= 0) | (pick(steps.track, step) == track)
    busy &= ~steps.paused.holds(cuts)
    stacks = trace.python_stacks
    importing = np.array([frame.role == "import" for frame in stacks.frames], np.bool_)
    busy &= ~pick(importing, pick(stacks.frame, python), False)
    return Gaps(span[busy], python[busy], step[busy], cuts[busy], length[busy])
