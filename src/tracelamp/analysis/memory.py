"""Each allocator's peak, what was alive at it, and its growth from step to step."""

from dataclasses import dataclass

import numpy as np

from tracelamp.analysis.breakdown import step_rows
from tracelamp.analysis.top import grouped, heaviest
from tracelamp.analysis.view import View
from tracelamp.common.stages import SERVING_STAGES
from tracelamp.model.arrays import Array
from tracelamp.model.owned import DeviceMemory, Owned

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


def memory_use(view: View) -> list[MemoryUse]:
    """Accelerators first."""
    by_kind: dict[bool, list[tuple[Owned, DeviceMemory]]] = {}
    for part in view.parts:
        for device in part.digest.memory:
            by_kind.setdefault(device.device == "CPU", []).append((part, device))
    return [_use(view, by_kind[is_cpu]) for is_cpu in sorted(by_kind)]


def _use(view: View, found: list[tuple[Owned, DeviceMemory]]) -> MemoryUse:
    part, device = max(found, key=lambda pair: pair[1].peak_bytes)
    growing = [(_changes(view, *pair), *pair) for pair in found]
    changes, grower, grown = max(
        growing, key=lambda at: (_is_steady(at[0]), float(at[0].mean()) if len(at[0]) else -np.inf)
    )
    # What the last step leaves alive is mostly replaced by the next, as its loss and gradients are.
    earlier = grown.kept.take((grown.kept.step >= 0) & (grown.kept.step < len(grower.trace.steps) - 1))
    steady = earlier.take(earlier.step > 0)
    return MemoryUse(
        device=device.device,
        rank=part.rank,
        peak_bytes=device.peak_bytes,
        peak_ns=device.peak_time,
        by_line=_alive(part, device, "line"),
        by_module=_alive(part, device, "module"),
        growth_bytes=round(changes.mean()) if len(changes) else None,
        grows_steadily=_is_steady(changes),
        growth_line=heaviest([(grower, steady)], "line") or heaviest([(grower, earlier)], "line"),
        unmatched_frees=device.unmatched_frees,
        curve=device.curve.tolist(),
    )


def _changes(view: View, part: Owned, device: DeviceMemory) -> Array:
    """From the end of one step to the end of the next. A server's cache is meant to grow."""
    steps = part.trace.steps
    rows = [at for at in step_rows(view, part).tolist() if at > 0 and steps[at].stage not in SERVING_STAGES]
    changes: Array = device.at_step_ends[rows] - device.at_step_ends[[at - 1 for at in rows]]
    return changes


def _is_steady(changes: Array) -> bool:
    """It never falls, and grows in at least every other step."""
    grows = changes >= _LEAST_GROWTH
    return len(changes) >= _LEAST_CHANGES and bool(
        (changes >= 0).all() and grows.sum() > 1 and (grows[1:] | grows[:-1]).all()
    )


def _alive(part: Owned, device: DeviceMemory, key: str) -> list[Held]:
    held = [Held(name, size) for (name,), (size, _) in grouped([(part, device.alive_at_peak)], [key]).items()]
    if (earlier := device.peak_bytes - sum(at.bytes for at in held)) > 0:
        held.append(Held(BEFORE, earlier))
    held.sort(key=lambda at: (-at.bytes, at.owner))
    rest = sum(at.bytes for at in held[_ROWS:])
    return held[:_ROWS] + [Held("[others]", rest)] * bool(rest)
