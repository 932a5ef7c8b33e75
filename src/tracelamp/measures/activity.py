"""What a trace's host and devices were doing at each moment. Every measure is made from this."""

from functools import cached_property

import numpy as np

from tracelamp.measures.completion import bounds
from tracelamp.measures.device_states import DeviceStates
from tracelamp.measures.graph import Graph, are_syncs
from tracelamp.measures.graph_builder import timing_graph
from tracelamp.measures.kernel_calls import KernelCalls
from tracelamp.model.arrays import NONE, Array, pick
from tracelamp.model.attributed import Attributed
from tracelamp.model.intervals import Intervals
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind, host_paused, is_runtime_call, paused
from tracelamp.model.work import Work


class Activity:
    def __init__(self, attributed: Attributed) -> None:
        self.attributed, trace = attributed, attributed.trace
        self.kind, self.start = trace.spans.kind, trace.spans.start
        self.states = states = DeviceStates(attributed)
        self.work, self.busy = states.work, states.busy
        self.devices = [
            states.work[positions] for positions in states.devices
        ]  # The rows of each one's work.
        self.bounds = bounds(states)
        # Of each step's period, and then of the whole trace.
        self.step_start, self.step_end = self.bounds.start, self.bounds.end
        device_pauses, self.unseen = paused(trace.pauses, "device"), host_paused(trace.pauses)
        if len(self.work):
            self.unseen &= device_pauses
        self.device_paused = device_pauses - self.unseen

    def end(self, rows: Array) -> Array:
        ends: Array = self.start[rows] + self.attributed.trace.spans.duration[rows]
        return ends

    def means(self, meaning: Meaning, rows: Array) -> Array:
        """Beside those rows: whether each has that meaning."""
        trace = self.attributed.trace
        found: Array = meaning.among(trace.meanings)[trace.spans.name[rows]]
        return found

    def meaning(self, meaning: Meaning) -> Array:
        """The rows that have it."""
        trace = self.attributed.trace
        names = meaning.among(trace.meanings)
        return np.flatnonzero(names[trace.spans.name]) if names.any() else np.empty(0, np.int64)

    def cover(self, rows: Array) -> Intervals:
        return Intervals.of(self.start[rows], self.end(rows))

    def by_step(self, cover: Intervals) -> Array:
        return (cover - self.unseen).within(self.step_start, self.step_end)

    def charged(self, rows: Array, time: Array) -> Work:
        """That time, charged to the owners of those spans."""
        spans = self.attributed
        return Work(
            spans.stack[rows], np.zeros(len(rows), np.int8), spans.step[rows], time, np.ones_like(rows)
        ).summed()

    def in_phase(self, rows: Array, phase: str) -> Array:
        found: Array = pick(self.attributed.owners.are("phase", phase), self.attributed.stack[rows], False)
        return found

    @cached_property
    def outer_ops(self) -> Array:
        """Operators inside no other, by track and time."""
        ops = np.flatnonzero(self.kind == Kind.OP)
        outer: Array = ops[self.attributed.trace.spans.outermost(ops)]
        return outer

    @cached_property
    def loading(self) -> Intervals:
        rows = np.flatnonzero(self.kind == Kind.ANNOTATION)
        rows = rows[self.in_phase(rows, "data")]
        # A prefetching thread that waits for its loader keeps nobody waiting.
        trace = self.attributed.trace
        stepping = [step.track for step in trace.steps if trace.tracks[step.track].device is None]
        return self.cover(rows[np.isin(trace.spans.track[rows], stepping)] if stepping else rows)

    @property
    def compiling(self) -> Intervals:
        return self.states.compiling

    @cached_property
    def syncs(self) -> Array:
        """The calls that wait for the device, in order of time. A launch into a full queue is not one of them."""
        waits = self.attributed.waits
        rows = np.unique(waits.target[are_syncs(self.attributed, waits)])
        return rows[np.argsort(self.start[rows], kind="stable")]

    @cached_property
    def calls(self) -> KernelCalls:
        return KernelCalls(self.attributed)

    @cached_property
    def graph(self) -> Graph:
        return timing_graph(self.attributed, self.bounds)

    @cached_property
    def launching(self) -> Intervals:
        calls = np.flatnonzero(is_runtime_call(self.kind) & (self.attributed.parent == NONE))
        return self.cover(np.append(self.outer_ops, calls))
