"""Splits each step's period into parts that add up to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracelamp.measures.activity import Activity
from tracelamp.measures.measure import Selected
from tracelamp.measures.periods import Periods, whole_steps
from tracelamp.model.arrays import NONE, Array, runs, sum_by
from tracelamp.model.intervals import Intervals
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind
from tracelamp.model.work import in_steps

BUSY_PARTS = ("compute", "communication", "copies")
# The device is starved in these. They are in order of precedence, where the host does several at once.
IDLE_PARTS = ("idle_compiling", "idle_data", "idle_sync", "idle_launching", "idle_python")
DEVICE_PARTS = (*BUSY_PARTS, *IDLE_PARTS, "idle_queued", "idle_unknown", "unrecorded", "paused")
PHASES = ("data", "forward", "backward", "optimizer", "other")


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

    parts: dict[str, Array]
    launch_delay: Array
    compiling: Array

    @property
    def has_device(self) -> bool:
        return "compute" in self.parts

    def of_step(self, row: int) -> dict[str, int]:
        return {name: int(column[row]) for name, column in self.parts.items()}

    @classmethod
    def of(cls, activity: Activity) -> "StepParts":
        start, end = activity.step_start, activity.step_end
        time = end - start - activity.unseen.within(start, end)
        parts = _on_devices(activity, time) if activity.devices else _by_phase(activity, time)
        return cls(parts, _launch_delays(activity), activity.by_step(activity.compiling))

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> Breakdown | None:
        selection = comparable(selection)
        every = [at.window.measure(cls) for at in selection]
        rows = whole_steps(selection)

        def gathered(columns: list[Array]) -> Array:
            return np.concatenate(
                [np.empty(0, np.int64), *(at[its] for at, its in zip(columns, rows, strict=True))]
            )

        time = gathered([at.window.measure(Periods).period for at in selection])
        if not len(time):
            return None
        parts = {
            name: int(gathered([at.parts[name] for at in every]).sum()) // len(time)
            for name in every[0].parts
        }
        step_ns = int(time.sum()) // len(time)
        parts[max(parts, key=parts.__getitem__)] += step_ns - sum(parts.values())
        delays = gathered([at.launch_delay for at in every])
        delay = round(np.median(delays[delays != NONE])) if (delays != NONE).any() else None
        return Breakdown(len(time) if any(at.window.steps for at in selection) else 0, step_ns, parts, delay)


def comparable(selection: Sequence[Selected]) -> Sequence[Selected]:
    """A rank with no device cannot be averaged with ranks that have one."""
    return [at for at in selection if at.window.measure(StepParts).has_device] or selection


def _on_devices(activity: Activity, time: Array) -> dict[str, Array]:
    """All device activity in a step's period counts, whoever launched it. It is averaged over devices."""
    sums: dict[str, Array] = {name: np.zeros(len(time), np.int64) for name in DEVICE_PARTS}
    host = (
        activity.compiling,
        activity.loading,
        activity.cover(np.append(activity.syncs, activity.meaning(Meaning.FREE))),
        activity.launching,
    )
    states = activity.states
    for rows, busy, unknown, queued in zip(
        activity.devices, states.busy, states.unknown, states.queued, strict=True
    ):
        is_collective = activity.means(Meaning.COLLECTIVE, rows)
        is_kernel = activity.kind[rows] == Kind.KERNEL
        compute = activity.cover(rows[is_kernel & ~is_collective & ~activity.means(Meaning.TRANSFER, rows)])
        layers = [
            compute,
            activity.cover(rows[is_collective]),
            busy,
            activity.device_paused,
            states.unrecorded,
            unknown,
            queued,
            *host,
        ]
        covered = Intervals.of_pairs([])
        so_far: Array = np.zeros(len(time), np.int64)
        for name, layer in zip(
            (*BUSY_PARTS, "paused", "unrecorded", "idle_unknown", "idle_queued", *IDLE_PARTS[:-1]),
            layers,
            strict=True,
        ):
            if layer:
                covered |= layer
                reached = activity.by_step(covered)
                sums[name] += reached - so_far
                so_far = reached
    parts = {name: total // len(activity.devices) for name, total in sums.items()}
    sees_host = activity.attributed.main_track != NONE and (states.launched != NONE).any()
    parts["idle_python" if sees_host else "idle_unknown"] += time - sum(parts.values())
    return parts


def _by_phase(activity: Activity, time: Array) -> dict[str, Array]:
    attributed = activity.attributed
    work = in_steps(attributed.trace, attributed.work["host"])
    step = work.step if attributed.trace.steps else np.full(len(work), NONE)
    parts = {}
    for name in PHASES[:-1]:
        chosen = attributed.owners.are("phase", name)[work.stack]
        parts[name] = sum_by(step[chosen], work.time[chosen], len(time))
    steps = attributed.trace.steps
    if steps and activity.loading:  # A loop can fetch its batch before the step's marker begins.
        marked = Intervals.of_pairs((step.start, step.start + step.duration) for step in steps)
        parts["data"] += activity.by_step(activity.loading - marked)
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
