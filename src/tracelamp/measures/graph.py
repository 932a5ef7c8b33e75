"""A window as a graph of moments and of what each had to wait for. The critical path and what-ifs are walks over it.

A node's time is the latest, over its edges, of the source's time plus the edge's lag; and then its own `after`.
With nothing changed that gives every node the time that was measured.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from tracelamp.model.arrays import NONE, Array, pick, sum_by
from tracelamp.model.attributed import Attributed
from tracelamp.model.edges import EdgeKind, Waits
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind

ORIGIN, BACKLOG = 0, 1  # The first two nodes: time 0, and the end of the work from before the window.
# A nanosecond has this many places in the order of nodes, so that a cause comes before its effect.
TICKS = 8


class Role(IntEnum):
    MARK = 0  # The origin, the backlog's end or a step's completion.
    HOST = 1  # A moment on a thread: a launch, the end of a wait or the edge of a step.
    WORK = 2  # The end of a kernel or copy.
    ARRIVAL = 3  # The start of a collective. The next node is its end.
    TRANSFER = 4


class Link(IntEnum):
    """An edge's kind. Of two that bind at once, the path takes the first."""

    ORDER = 0
    WAIT = 1
    LAUNCH = 2
    BACKLOG = 3
    SYNC = 4  # One that the job asked for, and could do without.
    BLOCKED = 5  # Any other wait of a thread.
    MARK = 6


_OVERHEAD_DOUBT = 3  # The estimate knows nothing of the stacks and shapes that a profiler may collect.
_A_TIE, _MOST_STARVED = 0.02, 1 / 3  # Of the busy time.


@dataclass
class Graph:
    # By node. Those of one thread or stream are together, in order.
    role: Array
    track: Array
    row: Array  # The span of device work, or of a collective.
    time: Array
    after: Array  # A kernel's duration. On a thread, the time from the end of a wait to the node.
    wait_start: Array  # On a thread, where its own work before the node ends.
    launch: Array  # For the start of device work, the node of its launch.
    order: Array
    # By edge. On a thread, the lag of an ORDER edge is that work.
    source: Array
    target: Array
    lag: Array
    link: Array
    # By period: nodes for its host interval's edges, or NONE, and for its completion.
    began: Array
    ended: Array
    completed: Array
    overhead: Array

    def __len__(self) -> int:
        return len(self.time)

    def causes(self, time: Array, lag: Array, after: Array) -> Array:
        """For each node, the source of the edge that sets its time."""
        binding = np.flatnonzero(time[self.source] + lag + after[self.target] == time[self.target])
        binding = binding[np.argsort(-self.link[binding], kind="stable")]
        cause = np.full(len(self), ORIGIN, np.int32)
        cause[self.target[binding]] = self.source[binding]
        self._prefer_a_busy_device(cause, time, after)
        return cause

    def _prefer_a_busy_device(self, cause: Array, time: Array, after: Array) -> None:
        """Where a stream is nearly always busy, and starved for no longer than the profiler may have slowed the host,
        the host leads only because it is recorded. The path keeps to the stream, and its gaps are the host's."""
        launched = np.flatnonzero(self.launch != NONE)
        if not len(launched):
            return
        stream = np.bincount(self.track[launched], after[launched]).argmax()
        nodes = launched[(self.track[launched] == stream) & (self.track[launched - 1] == stream)]
        completions = time[self.completed]
        own, previous = (
            np.minimum(np.searchsorted(completions, time[at]), len(completions) - 1)
            for at in (nodes, nodes - 1)
        )
        gap = np.maximum(time[self.launch[nodes]] - time[nodes - 1], 0)
        starved, busy = (sum_by(own, column, len(completions)) for column in (gap, after[nodes]))
        allowed = np.clip(_OVERHEAD_DOUBT * self.overhead, busy * _A_TIE, busy * _MOST_STARVED)
        is_busy = starved <= allowed
        keeps = (is_busy[own] | (is_busy[previous] & (gap <= (allowed - starved)[previous]))) & (
            cause[nodes] == self.launch[nodes]
        )
        cause[nodes[keeps]] = nodes[keeps] - 1
        last = pick(nodes, np.searchsorted(time[nodes], completions[-1:], "right") - 1)
        if last[0] != NONE and is_busy[-1] and completions[-1] - time[last[0]] <= allowed[-1] - starved[-1]:
            cause[self.completed[-1]] = last[0]

    @cached_property
    def measured_causes(self) -> Array:
        return self.causes(self.time, self.lag, self.after)

    def transfers(self, rows: Array) -> Array:
        """The nodes at which those collectives end, or NONE."""
        nodes = np.flatnonzero(self.role == Role.TRANSFER)
        at = np.minimum(np.searchsorted(self.row[nodes], rows), len(nodes) - 1)
        found = pick(nodes, at)
        return np.where(pick(self.row, found) == rows, found, NONE)


def are_syncs(attributed: Attributed, waits: Waits) -> Array:
    """Which waits the job asked for: a sync or a copy to the host. Not a free, a full queue or a copy to the device."""
    trace = attributed.trace
    called, source = (
        pick(trace.meanings, pick(trace.spans.name, at), 0) for at in (waits.target, waits.source)
    )
    is_launch = pick(trace.spans.kind, waits.target) == Kind.LAUNCH
    reads_back = (
        Meaning.TO_HOST.among(source) & ~is_launch & (pick(attributed.parent, waits.source) == waits.target)
    )
    found: Array = (waits.kind == EdgeKind.SYNC) & (Meaning.SYNC.among(called) | reads_back)
    return found
