"""Follows each block of memory from its allocation to its free: each allocator's peak, and its growth by step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracelamp.common.runfolder import MEMORY_KINDS
from tracelamp.common.stages import SERVING_STAGES
from tracelamp.measures.activity import Activity
from tracelamp.measures.measure import Selected
from tracelamp.measures.memory_kinds import kinds_of
from tracelamp.model.arrays import NONE, Array, sum_by
from tracelamp.model.attributed import Attributed
from tracelamp.model.summary import Summary, grouped, heaviest
from tracelamp.model.trace import MemoryEvents
from tracelamp.model.work import Work

_CURVE_POINTS = 600
BEFORE = "[before the window]"
_ROWS = 15
_LEAST_GROWTH = 1024
_LEAST_CHANGES = 2


@dataclass
class Held:
    owner: str
    bytes: int


@dataclass
class MemoryUse:
    """Of one kind of device, in the rank and window where its peak was highest."""

    device: str
    rank: int
    peak_bytes: int
    peak_ns: int
    by_line: list[Held]
    by_module: list[Held]
    growth_bytes: int | None  # A step, in the rank where it is greatest.
    grows_steadily: bool
    growth_line: str | None
    unmatched_frees: int
    curve: list[list[int]]
    by_kind: list[Held]
    has_earlier: bool  # Whether the peak has what was allocated before the window.
    end_bytes: int
    reserved_bytes: int | None  # By an accelerator's allocator, at the peak.
    fragmentation: float | None  # The share of that which held no tensor.


@dataclass
class DeviceMemory:
    """One allocator over one window. Only blocks that were allocated in the window have an owner."""

    device: str
    peak_bytes: int
    peak_time: int
    alive_at_peak: Work
    kept: Work  # Still alive at the window's end.
    at_step_ends: Array
    curve: Array  # Rows of (time, bytes), thinned.
    unmatched_frees: int
    by_kind: list[int]  # At the peak, beside MEMORY_KINDS.
    has_earlier: bool
    end_bytes: int
    reserved_bytes: int | None


@dataclass
class Allocations:
    devices: list[DeviceMemory]
    freed: Work

    @classmethod
    def of(cls, activity: Activity) -> "Allocations":
        attributed, trace = activity.attributed, activity.attributed.trace
        devices = [
            _device(attributed, trace.names[device], np.flatnonzero(trace.memory.device == device))
            for device in np.unique(trace.memory.device).tolist()
        ]
        freed = attributed.memory_owners.take(attributed.memory_owners.time < 0)
        return cls(devices, replace(freed, time=-freed.time).summed())

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> list[MemoryUse]:
        """Accelerators first."""
        by_kind: dict[bool, list[tuple[Selected, DeviceMemory]]] = {}
        for at in selection:
            for device in at.window.measure(cls).devices:
                by_kind.setdefault(device.device == "CPU", []).append((at, device))
        return [_use(by_kind[is_cpu]) for is_cpu in sorted(by_kind)]


def _device(attributed: Attributed, name: str, rows: Array) -> DeviceMemory:
    events, owners = attributed.trace.memory.take(rows), attributed.memory_owners.take(rows)
    count, is_allocation = len(events), events.bytes > 0
    ended_at = _by_address(events) if (events.address != NONE).any() else _by_size(events)
    ended = np.flatnonzero(is_allocation & (ended_at < count))
    change = np.where(is_allocation, events.bytes, 0)
    change[ended_at[ended]] -= events.bytes[ended]
    # The CPU allocator's own total counts blocks that earlier windows saw allocated and never saw freed.
    has_total, tensors = name != "CPU" and bool((events.total >= 0).all()), attributed.trace.tensors
    listed = {at.address: at for at in tensors or () if at.device == name}
    is_kept = is_allocation & (ended_at == count)
    made_here = set(events.address[is_kept].tolist())
    earlier = [at for at in listed.values() if at.address not in made_here]
    level = events.total if has_total else np.cumsum(change) + sum(at.bytes for at in earlier)
    peak = int(level.argmax())
    is_alive = is_allocation & (np.arange(count) <= peak) & (ended_at > peak)
    kinds = kinds_of(attributed, events, owners, ended_at, listed)
    by_kind = sum_by(kinds[is_alive], events.bytes[is_alive], len(MEMORY_KINDS)).tolist()
    for tensor in (at for at in earlier if at.kind in MEMORY_KINDS):
        by_kind[MEMORY_KINDS.index(tensor.kind)] += tensor.bytes
    by_kind[-1] = max(int(level[peak]) - sum(by_kind[:-1]), 0)
    step_ends = np.array([step.start + step.duration for step in attributed.trace.steps], np.int64)
    before = level[0] - change[0]

    return DeviceMemory(
        device=name,
        peak_bytes=int(level[peak]),
        peak_time=int(events.time[peak]),
        alive_at_peak=owners.take(is_alive).summed(),
        kept=owners.take(is_kept).summed(),
        at_step_ends=np.append(before, level)[np.searchsorted(events.time, step_ends)],
        curve=_thinned(events.time, level),
        unmatched_frees=int((events.bytes < 0).sum() - (events.bytes[ended_at[ended]] < 0).sum()),
        by_kind=by_kind,
        has_earlier=has_total or tensors is not None,
        end_bytes=int(level[-1]),
        reserved_bytes=int(events.reserved[peak]) if has_total and events.reserved[peak] > 0 else None,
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


def _use(found: list[tuple[Selected, DeviceMemory]]) -> MemoryUse:
    highest, device = max(found, key=lambda pair: pair[1].peak_bytes)
    window = highest.window
    growing = [(_changes(at, its), at.window, its) for at, its in found]
    changes, grower, grown = max(
        growing, key=lambda at: (_is_steady(at[0]), float(at[0].mean()) if len(at[0]) else -np.inf)
    )
    # What the last step leaves alive is mostly replaced by the next, as its loss and gradients are.
    earlier = grown.kept.take((grown.kept.step >= 0) & (grown.kept.step < len(grower.steps) - 1))
    steady = earlier.take(earlier.step > 0)
    return MemoryUse(
        device=device.device,
        rank=window.rank,
        peak_bytes=device.peak_bytes,
        peak_ns=device.peak_time,
        by_line=held_by(window, device.alive_at_peak, device.peak_bytes, "line"),
        by_module=held_by(window, device.alive_at_peak, device.peak_bytes, "module"),
        growth_bytes=round(changes.mean()) if len(changes) else None,
        grows_steadily=_is_steady(changes),
        growth_line=heaviest([(grower, steady)], "line") or heaviest([(grower, earlier)], "line"),
        unmatched_frees=device.unmatched_frees,
        curve=device.curve.tolist(),
        by_kind=list(map(Held, MEMORY_KINDS, device.by_kind)),
        has_earlier=device.has_earlier,
        end_bytes=device.end_bytes,
        reserved_bytes=device.reserved_bytes,
        fragmentation=device.reserved_bytes and max(1 - device.peak_bytes / device.reserved_bytes, 0),
    )


def _changes(selected: Selected, device: DeviceMemory) -> Array:
    """From the end of one step to the end of the next. A server's cache is meant to grow."""
    steps = selected.window.steps
    rows = [
        at
        for at in np.flatnonzero(selected.admitted[:-1]).tolist()
        if at > 0 and steps[at].stage not in SERVING_STAGES
    ]
    changes: Array = device.at_step_ends[rows] - device.at_step_ends[[at - 1 for at in rows]]
    return changes


def _is_steady(changes: Array) -> bool:
    """It never falls, and grows in at least every other step."""
    grows = changes >= _LEAST_GROWTH
    return len(changes) >= _LEAST_CHANGES and bool(
        (changes >= 0).all() and grows.sum() > 1 and (grows[1:] | grows[:-1]).all()
    )


def held_by(window: Summary, alive: Work, total_bytes: int, key: str) -> list[Held]:
    held = [Held(name, size) for (name,), (size, _) in grouped([(window, alive)], [key]).items()]
    if (earlier := total_bytes - sum(at.bytes for at in held)) > 0:
        held.append(Held(BEFORE, earlier))
    held.sort(key=lambda at: (-at.bytes, at.owner))
    rest = sum(at.bytes for at in held[_ROWS:])
    return held[:_ROWS] + [Held("[others]", rest)] * bool(rest)
