"""Splits each step's time into parts that add up to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracelamp.measures.activity import TINY_OP_NS, Activity
from tracelamp.measures.measure import Selected, gathered
from tracelamp.model.arrays import NONE, Array, runs, sum_by
from tracelamp.model.intervals import Intervals
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind, is_runtime_call

BUSY_PARTS = ("compute", "communication", "copies")
# In order of precedence, where the host does several at once.
IDLE_PARTS = ("idle_compiling", "idle_data", "idle_sync", "idle_launching", "idle_python")
DEVICE_PARTS = (*BUSY_PARTS, *IDLE_PARTS, "idle_unknown", "paused")
PHASES = ("data", "forward", "backward", "optimizer", "other")
# What recording adds to the host's time, roughly, for where no unrecorded step says.
_OVERHEAD_NS = {"op": 2_500, "call": 1_500, "python": 350}


@dataclass
class Breakdown:
    """Of the mean step, or of the whole trace where there are none. The parts add up to `step_ns`."""

    steps: int
    step_ns: int
    parts: dict[str, int]
    launch_delay_ns: int | None  # The median wait from a launch's end to its work's start.


@dataclass
class StepParts:
    """Columns by step."""

    time: Array
    parts: dict[str, Array]
    launch_delay: Array
    compiling: Array
    overhead: Array  # The profiler's own, estimated.
    host_bound: Array  # What that is a part of: the time in dispatch and Python that nothing hides.

    @property
    def has_device(self) -> bool:
        return "compute" in self.parts

    def of_step(self, row: int) -> dict[str, int]:
        return {name: int(column[row]) for name, column in self.parts.items()}

    @classmethod
    def of(cls, activity: Activity) -> "StepParts":
        start, end = activity.step_start, activity.step_end
        time = end - start - activity.unseen.within(start, end)
        if activity.devices:
            parts = _on_devices(activity, time)
            host_bound = parts["idle_launching"] + parts["idle_python"] + parts["idle_data"]
        else:
            parts, ops = _by_phase(activity, time), activity.outer_ops
            host_bound = time - activity.by_step(
                activity.cover(ops[activity.end(ops) - activity.start[ops] > TINY_OP_NS])
            )
        compiling = activity.by_step(activity.compiling)
        return cls(time, parts, _launch_delays(activity), compiling, _overhead(activity), host_bound)

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> Breakdown | None:
        selection = comparable(selection)
        every = [at.window.measure(cls) for at in selection]
        time = gathered(selection, [at.time for at in every])
        if not len(time):
            return None
        parts = {
            name: int(gathered(selection, [at.parts[name] for at in every]).sum()) // len(time)
            for name in every[0].parts
        }
        step_ns = int(time.sum()) // len(time)
        parts[max(parts, key=parts.__getitem__)] += step_ns - sum(parts.values())
        delays = gathered(selection, [at.launch_delay for at in every])
        delay = round(np.median(delays[delays != NONE])) if (delays != NONE).any() else None
        return Breakdown(len(time) if any(at.window.steps for at in selection) else 0, step_ns, parts, delay)


def comparable(selection: Sequence[Selected]) -> Sequence[Selected]:
    """A rank with no device cannot be averaged with ranks that have one."""
    return [at for at in selection if at.window.measure(StepParts).has_device] or selection


def _on_devices(activity: Activity, time: Array) -> dict[str, Array]:
    """All device activity in a step's interval counts, whoever launched it. It is averaged over devices."""
    sums: dict[str, Array] = {name: np.zeros(len(time), np.int64) for name in DEVICE_PARTS}
    host = (activity.compiling, activity.loading, activity.cover(activity.syncs), activity.launching)
    for rows, busy in zip(activity.devices, activity.busy, strict=True):
        is_collective = activity.means(Meaning.COLLECTIVE, rows)
        is_kernel = activity.kind[rows] == Kind.KERNEL
        compute = activity.cover(rows[is_kernel & ~is_collective & ~activity.means(Meaning.TRANSFER, rows)])
        layers = [compute, activity.cover(rows[is_collective]), busy, activity.device_paused, *host]
        covered = Intervals.of_pairs([])
        so_far: Array = np.zeros(len(time), np.int64)
        for name, layer in zip((*BUSY_PARTS, "paused", *IDLE_PARTS[:-1]), layers, strict=True):
            if layer:
                covered |= layer
                reached = activity.by_step(covered)
                sums[name] += reached - so_far
                so_far = reached
    parts = {name: total // len(activity.devices) for name, total in sums.items()}
    sees_host = bool(activity.attributed.trace.timelines) or bool(len(activity.outer_ops))
    parts["idle_python" if sees_host else "idle_unknown"] = time - sum(parts.values())
    return parts


def _by_phase(activity: Activity, time: Array) -> dict[str, Array]:
    attributed = activity.attributed
    work = attributed.work["host"]
    step = work.step if attributed.trace.steps else np.full(len(work), NONE)
    parts = {}
    for name in PHASES[:-1]:
        chosen = attributed.owners.are("phase", name)[work.stack]
        parts[name] = sum_by(step[chosen], work.time[chosen], len(time))
    # Threads that work at once can make more host time than there is.
    scale = np.minimum(time / np.maximum(sum(parts.values()), 1), 1)
    parts = {name: (total * scale).astype(np.int64) for name, total in parts.items()}
    return {**parts, "other": time - sum(parts.values())}


def _launch_delays(activity: Activity) -> Array:
    """From the end of a launch to the start of its work: each step's median."""
    launch = activity.attributed.parent[activity.work]
    rows, launch = activity.work[launch != NONE], launch[launch != NONE]
    delay, step = np.maximum(activity.start[rows] - activity.end(launch), 0), activity.attributed.step[rows]
    medians, order = np.full(len(activity.step_start), NONE, np.int64), np.argsort(step, kind="stable")
    for number, of_step in runs(step[order]):
        medians[number] = np.median(delay[order[of_step]])
    return medians


def _overhead(activity: Activity) -> Array:
    attributed, size = activity.attributed, len(activity.step_start)
    total = np.zeros(size, np.int64)
    for chosen, each in ((activity.kind == Kind.OP, "op"), (is_runtime_call(activity.kind), "call")):
        total += np.roll(np.bincount(attributed.step[chosen] + 1, minlength=size), -1) * _OVERHEAD_NS[each]
    for line in attributed.trace.timelines.values():
        changes = np.searchsorted(line.time, activity.step_end) - np.searchsorted(
            line.time, activity.step_start
        )
        total += changes * _OVERHEAD_NS["python"]
    return total
