"""A part without its spans: small enough to send, and to hold for thousands of ranks."""

import hashlib
import sys
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tracelamp.model.arrays import Array, Interner, none
from tracelamp.model.intervals import Cover
from tracelamp.model.owned import DeviceTime, Owned, SpanOwners, Work
from tracelamp.model.selection import Selection
from tracelamp.model.stacks import StackBuilder
from tracelamp.model.trace import Costs, Meaning, Messages, Spans, is_device_work, paused

_Value = TypeVar("_Value")


def device_time(part: Owned, selection: Selection) -> DeviceTime:
    """Busy time and span are taken per device, then summed."""
    trace, spans, total = part.trace, part.trace.spans, DeviceTime()
    rows = np.flatnonzero(is_device_work(spans.kind))
    rows = rows[selection.admitted(trace.steps, part.spans.step[rows])]
    device = Interner[str | None]().numbers(track.device for track in trace.tracks)[spans.track[rows]]
    for number in np.flatnonzero(np.bincount(device, minlength=1)).tolist():
        start, duration = spans.start[rows[device == number]], spans.duration[rows[device == number]]
        busy = Cover.of(start, start + duration)
        span = Cover.of_pairs([(start.min(), (start + duration).max())])
        total.events += len(start)
        total.sum_ns += int(duration.sum())
        total.busy_ns += busy.total_ns
        total.span_ns += (span - (paused(trace.pauses, "device") - busy)).total_ns
    return total


def summary(part: Owned, selection: Selection) -> Owned:
    """A part stays whole if its spans are still needed: to join graphs, to renumber steps, or to say why it is empty."""
    trace, nothing = part.trace, none(0)
    has_graphs = trace.graphs.captured or len(trace.graphs.replays)
    if has_graphs or (trace.steps_are_counted and selection.step) or not any(map(len, part.work.values())):
        return part
    # Call stacks and shapes are among the names, and can be most of their bulk.
    works = [*part.work.values(), part.digest.freed]
    used = {
        *np.concatenate([work.shape for work in works]).tolist(),
        *np.flatnonzero(trace.meanings == Meaning.COMPILE).tolist(),
    }
    bare = replace(
        trace,
        names=[name if at in used else "" for at, name in enumerate(trace.names)],
        spans=Spans(*[nothing] * len(Spans.__dataclass_fields__)),
        special_frames={},
        backward_links=nothing,
        python_stacks=StackBuilder().build(),
        timelines={},
        costs=Costs([], nothing, nothing),
        messages=Messages([], nothing, nothing),
        memory=trace.memory.take(nothing),
    )
    return replace(
        part,
        trace=bare,
        spans=SpanOwners(nothing, nothing, nothing, nothing),
        backward_links=nothing,
        memory_owners=part.memory_owners.take(nothing),
        work={metric: _narrowed(work) for metric, work in part.work.items()},
        device_time=device_time(part, selection),
    )


def _narrowed(work: Work) -> Work:
    """A copy, which also lets go of the cache file that it may be a view of."""
    stack, shape, step = (column.astype(np.int32) for column in (work.stack, work.shape, work.step))
    return Work(stack, shape, step, work.time.copy(), work.count.copy())


class Sharing:
    """Ranks that run the same code have the same stacks and names, which are then held once."""

    def __init__(self) -> None:
        self._known: dict[Any, Any] = {}

    def share(self, part: Owned) -> None:
        stacks, trace = part.stacks, part.trace
        stacks.frames, part.digest.costs = self._items(stacks.frames), self._items(part.digest.costs)
        part.owner_names, trace.names = (
            self._list(list(map(sys.intern, names))) for names in (part.owner_names, trace.names)
        )
        stacks.parent, stacks.frame, stacks.depth = map(
            self._array, (stacks.parent, stacks.frame, stacks.depth)
        )
        part.owners = {key: self._array(column) for key, column in part.owners.items()}
        for work in part.work.values():
            work.stack, work.shape, work.step, work.count = map(
                self._array, (work.stack, work.shape, work.step, work.count)
            )
        trace.source_lines = {
            path: self._known.setdefault((path, *lines.items()), lines)
            for path, lines in trace.source_lines.items()
        }

    def _items(self, items: list[_Value]) -> list[_Value]:
        return self._list([self._known.setdefault(item, item) for item in items])

    def _list(self, items: list[_Value]) -> list[_Value]:
        known: list[_Value] = self._known.setdefault((list, len(items), hash(tuple(items))), items)
        return known if known == items else items

    def _array(self, column: Array) -> Array:
        key = (column.dtype.str, hashlib.sha256(column.tobytes()).digest())
        if key not in self._known:
            self._known[key] = column.copy()
        shared: Array = self._known[key]
        return shared
