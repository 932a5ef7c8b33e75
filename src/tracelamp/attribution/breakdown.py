"""Splits each step's time into parts that add up to it."""

import numpy as np

from tracelamp.attribution.activity import Activity
from tracelamp.model.arrays import NONE, Array, sum_by
from tracelamp.model.intervals import Cover
from tracelamp.model.trace import Kind, Meaning

BUSY_PARTS = ("compute", "communication", "copies")
# In order of precedence, where the host does several at once.
IDLE_PARTS = ("idle_compiling", "idle_data", "idle_sync", "idle_launching", "idle_python")
DEVICE_PARTS = (*BUSY_PARTS, *IDLE_PARTS, "idle_unknown", "paused")
PHASES = ("data", "forward", "backward", "optimizer", "other")


def on_devices(activity: Activity, time: Array) -> dict[str, Array]:
    """All device activity in a step's interval counts, whoever launched it. It is averaged over devices."""
    sums: dict[str, Array] = {name: np.zeros(len(time), np.int64) for name in DEVICE_PARTS}
    host = (activity.compiling, activity.loading, activity.cover(activity.syncs), activity.launching)
    for rows, busy in zip(activity.devices, activity.busy, strict=True):
        is_collective = activity.meaning[rows] == Meaning.COLLECTIVE
        is_kernel = activity.kind[rows] == Kind.KERNEL
        compute = activity.cover(
            rows[is_kernel & ~is_collective & (activity.meaning[rows] != Meaning.TRANSFER)]
        )
        layers = [compute, activity.cover(rows[is_collective]), busy, activity.device_paused, *host]
        covered = Cover.of_pairs([])
        so_far: Array = np.zeros(len(time), np.int64)
        for name, layer in zip((*BUSY_PARTS, "paused", *IDLE_PARTS[:-1]), layers, strict=True):
            if layer:
                covered |= layer
                reached = activity.by_step(covered)
                sums[name] += reached - so_far
                so_far = reached
    parts = {name: total // len(activity.devices) for name, total in sums.items()}
    sees_host = bool(activity.part.trace.timelines) or bool(len(activity.outer_ops))
    parts["idle_python" if sees_host else "idle_unknown"] = time - sum(parts.values())
    return parts


def by_phase(activity: Activity, time: Array) -> dict[str, Array]:
    part = activity.part
    work, names = part.work["host"], part.owner_names
    step = work.step if part.trace.steps else np.full(len(work), NONE)
    phase = part.owners["phase"][work.stack]
    parts = {}
    for name in PHASES[:-1]:
        chosen = phase == (names.index(name) if name in names else NONE)
        parts[name] = sum_by(step[chosen], work.time[chosen], len(time))
    # Threads that work at once can make more host time than there is.
    scale = np.minimum(time / np.maximum(sum(parts.values()), 1), 1)
    parts = {name: (total * scale).astype(np.int64) for name, total in parts.items()}
    return {**parts, "other": time - sum(parts.values())}
