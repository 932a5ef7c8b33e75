"""What a trace's host and devices were doing at each moment."""

from functools import cached_property

import numpy as np

from tracelamp.model.arrays import NONE, Array, Interner, pick
from tracelamp.model.intervals import Cover
from tracelamp.model.owned import Owned, Work
from tracelamp.model.trace import Kind, Meaning, host_paused, is_device_work, is_runtime_call, paused


class Activity:
    def __init__(self, part: Owned) -> None:
        self.part, trace = part, part.trace
        self.kind, self.start = trace.spans.kind, trace.spans.start
        self.meaning = pick(trace.meanings, trace.spans.name, Meaning.PLAIN)
        self.work = np.flatnonzero(is_device_work(self.kind))
        # Steps, and then the whole trace.
        edges = [(step.start, step.start + step.duration) for step in trace.steps]
        self.step_start, self.step_end = np.array([*edges, self._extent()], np.int64).T
        device_pauses, self.unseen = paused(trace.pauses, "device"), host_paused(trace.pauses)
        if len(self.work):
            self.unseen &= device_pauses
        self.device_paused = device_pauses - self.unseen

    def end(self, rows: Array) -> Array:
        ends: Array = self.start[rows] + self.part.trace.spans.duration[rows]
        return ends

    def cover(self, rows: Array) -> Cover:
        return Cover.of(self.start[rows], self.end(rows))

    def by_step(self, cover: Cover) -> Array:
        return (cover - self.unseen).within(self.step_start, self.step_end)

    def owned(self, rows: Array, time: Array) -> Work:
        """That time, with the owners of those spans."""
        spans = self.part.spans
        return Work(
            spans.stack[rows], np.zeros(len(rows), np.int8), spans.step[rows], time, np.ones_like(rows)
        ).summed()

    def in_phase(self, rows: Array, phase: str) -> Array:
        names = self.part.owner_names
        found: Array = pick(self.part.owners["phase"], self.part.spans.stack[rows]) == (
            names.index(phase) if phase in names else -2
        )
        return found

    @cached_property
    def devices(self) -> list[Array]:
        """The rows of each device's work."""
        names: Interner[str | None] = Interner()
        trace = self.part.trace
        device = names.numbers(track.device for track in trace.tracks)[trace.spans.track[self.work]]
        return [
            self.work[device == number]
            for number in np.flatnonzero(np.bincount(device, minlength=1)).tolist()
        ]

    @cached_property
    def busy(self) -> list[Cover]:
        return [self.cover(rows) for rows in self.devices]

    @cached_property
    def outer_ops(self) -> Array:
        """Operators inside no other, by track and time."""
        ops = np.flatnonzero(self.kind == Kind.OP)
        shift = self.part.trace.spans.track[ops].astype(np.int64) * (int(self.step_end[-1]) + 1)
        reached = np.maximum.accumulate(self.end(ops) + shift)
        outer: Array = ops[np.append(True, self.start[ops[1:]] + shift[1:] >= reached[:-1])[: len(ops)]]
        return outer

    @cached_property
    def loading(self) -> Cover:
        rows = np.flatnonzero(self.kind == Kind.ANNOTATION)
        rows = rows[self.in_phase(rows, "data")]
        # A prefetching thread that waits for its loader keeps nobody waiting.
        trace = self.part.trace
        stepping = [step.track for step in trace.steps if trace.tracks[step.track].device is None]
        return self.cover(rows[np.isin(trace.spans.track[rows], stepping)] if stepping else rows)

    @cached_property
    def compiling(self) -> Cover:
        cover = self.cover(np.flatnonzero(self.meaning == Meaning.COMPILE))
        stacks = self.part.trace.python_stacks
        inside = stacks.nearest(stacks.ending_in(lambda frame: frame.role == "compile")) != NONE
        for timeline in self.part.trace.timelines.values() if inside.any() else ():
            during = pick(inside, timeline.stack[:-1], False)
            cover |= Cover.of(timeline.time[:-1][during], timeline.time[1:][during])
        return cover

    @cached_property
    def syncs(self) -> Array:
        """A copy to pageable memory returns only when it is done, whatever its name says."""
        copies = self.work[self.meaning[self.work] == Meaning.PAGEABLE]
        names, name = self.part.trace.names, self.part.trace.spans.name
        launches = self.part.spans.parent[
            copies[np.array(["DtoH" in names[at] for at in name[copies]], np.bool_)]
        ]
        calls = np.flatnonzero((self.meaning == Meaning.SYNC) & (self.kind == Kind.RUNTIME))
        rows = np.union1d(calls, launches[launches != NONE])
        return rows[np.argsort(self.start[rows], kind="stable")]

    @cached_property
    def launching(self) -> Cover:
        calls = np.flatnonzero(is_runtime_call(self.kind) & (self.part.spans.parent == NONE))
        return self.cover(np.append(self.outer_ops, calls))

    def _extent(self) -> tuple[int, int]:
        trace = self.part.trace
        ends = [int(line.time[-1]) for line in trace.timelines.values() if len(line.time)]
        ends += [step.start + step.duration for step in trace.steps]
        return 0, max([int((trace.spans.start + trace.spans.duration).max(initial=0)), *ends])
