"""Removes what was collected during a window's pauses, so that all collectors pause at the same moments."""

import numpy as np

from tracelamp.model.arrays import NONE, find, pick
from tracelamp.model.timelines import without
from tracelamp.model.trace import Kind, host_paused, is_device_work, paused
from tracelamp.readers.builder import TraceBuilder


def mask(builder: TraceBuilder) -> None:
    if not builder.pauses:
        return
    ops, device, python = (paused(builder.pauses, activity) for activity in ("ops", "device", "python"))
    kind, start, duration, correlation = map(builder.column, ("kind", "start", "duration", "correlation"))
    on_device, is_call = kind >= Kind.KERNEL, kind == Kind.RUNTIME
    unseen = host_paused(builder.pauses)
    if is_device_work(kind).any():
        unseen &= device

    # Device work goes by its launch: dispatch is asynchronous.
    calls = np.flatnonzero(is_call & (correlation >= 0))
    launch = pick(calls, find(correlation[calls], correlation))
    asked_at = np.where(on_device & (launch != NONE), start[launch], start)
    dropped = (on_device | is_call) & device.holds(asked_at)
    dropped |= (kind == Kind.OP) & ops.holds(start)
    # An annotation that is open at either edge stays, and attribution leaves out its paused part.
    dropped |= (
        (kind == Kind.ANNOTATION) & unseen.holds(start) & (unseen.within(start, start + duration) == duration)
    )
    builder.keep(~dropped)

    memory = builder.memory  # A free is kept, or its block would pass for a leak.
    builder.memory = memory.take((memory.bytes < 0) | ~paused(builder.pauses, "memory").holds(memory.time))
    builder.timelines = {track: without(timeline, python) for track, timeline in builder.timelines.items()}
    began = np.array([step.start for step in builder.steps], np.int64)
    lost = unseen.within(began, began + np.array([step.duration for step in builder.steps], np.int64))
    builder.steps = [
        step._replace(paused=time) for step, time in zip(builder.steps, lost.tolist(), strict=True)
    ]
