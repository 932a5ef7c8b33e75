"""Follows each block of memory from its allocation to its free."""

import numpy as np

from tracelamp.model.arrays import NONE, Array
from tracelamp.model.owned import DeviceMemory, Owned, Work
from tracelamp.model.trace import MemoryEvents

_CURVE_POINTS = 600


def follow(part: Owned) -> list[DeviceMemory]:
    events = part.trace.memory
    devices = np.unique(events.device).tolist()
    return [
        _device(part, part.trace.names[device], np.flatnonzero(events.device == device)) for device in devices
    ]


def _device(part: Owned, name: str, rows: Array) -> DeviceMemory:
    events, owners = part.trace.memory.take(rows), part.memory_owners.take(rows)
    count, is_allocation = len(events), events.bytes > 0
    ended_at = _by_address(events) if (events.address != NONE).any() else _by_size(events)
    ended = np.flatnonzero(is_allocation & (ended_at < count))
    change = np.where(is_allocation, events.bytes, 0)
    change[ended_at[ended]] -= events.bytes[ended]
    # The CPU allocator's own total counts blocks that earlier windows saw allocated and never saw freed.
    level = events.total if name != "CPU" and (events.total >= 0).all() else np.cumsum(change)
    peak = int(level.argmax())
    step_ends = np.array([step.start + step.duration for step in part.trace.steps], np.int64)
    before = level[0] - change[0]

    def alive_after(event: int) -> Work:
        return owners.take(is_allocation & (np.arange(count) <= event) & (ended_at > event)).summed()

    return DeviceMemory(
        device=name,
        peak_bytes=int(level[peak]),
        peak_time=int(events.time[peak]),
        alive_at_peak=alive_after(peak),
        kept=alive_after(count - 1),
        at_step_ends=np.append(before, level)[np.searchsorted(events.time, step_ends)],
        curve=_thinned(events.time, level),
        unmatched_frees=int((events.bytes < 0).sum() - (events.bytes[ended_at[ended]] < 0).sum()),
    )


def _by_address(events: MemoryEvents) -> Array:
    """For each event, the next at its address. If that is an allocation, the free between them was missed."""
    order = np.argsort(events.address, kind="stable")
    following = np.full(len(events), len(events))
    same = events.address[order[1:]] == events.address[order[:-1]]
    following[order[:-1][same]] = order[1:][same]
    return following


def _by_size(events: MemoryEvents) -> Array:
    """Old traces have no addresses, so a free is taken to be of the latest block of its size."""
    following = np.full(len(events), len(events))
    alive: dict[int, list[int]] = {}
    for at, size in enumerate(events.bytes.tolist()):
        if size > 0:
            alive.setdefault(size, []).append(at)
        elif alive.get(-size):
            following[alive[-size].pop()] = at
    return following


def _thinned(time: Array, level: Array) -> Array:
    """Each stretch keeps its highest point and its last."""
    stretch = ((time - time[0]) / max(int(time[-1] - time[0]), 1) * _CURVE_POINTS / 2).astype(np.int64)
    order = np.lexsort([level, stretch])
    last = np.append(stretch[1:] != stretch[:-1], True)
    kept = np.union1d(order[last], np.flatnonzero(last))
    return np.column_stack([time[kept], level[kept]])
