"""Copies by direction and by the kind of the host's memory, with their bytes and how much of them is exposed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracelamp.measures import exposure
from tracelamp.measures.activity import Activity
from tracelamp.measures.measure import Selected
from tracelamp.model.arrays import NONE, Array, group, pick, runs, stable_order
from tracelamp.model.attributed import Attributed
from tracelamp.model.meanings import Meaning
from tracelamp.model.summary import Summary
from tracelamp.model.trace import Kind
from tracelamp.model.work import Tally, Work

TO_DEVICE, TO_HOST = "to_device", "to_host"
_DIRECTIONS = ("on_device", TO_DEVICE, TO_HOST, "between_devices")
_MEANINGS = (Meaning.TO_DEVICE, Meaning.TO_HOST, Meaning.TO_PEER)
_MEMORIES = (("", False), ("pinned", False), ("pageable", False), ("pageable", True))


class Route(NamedTuple):
    direction: str
    memory: str  # The host's: pinned or pageable. Empty where that is unknown.
    inferred: bool


@dataclass
class Copies:
    routes: list[Route]
    # Its `shape` indexes `routes`. The sums are `bytes`, `exposed`, and `moving`: the time that those bytes took.
    tally: Tally

    @classmethod
    def of(cls, activity: Activity) -> "Copies":
        attributed, trace = activity.attributed, activity.attributed.trace
        rows = activity.work[
            (activity.kind[activity.work] == Kind.MEMCPY) | is_offload(attributed, activity.work)
        ]
        meaning = trace.meanings[trace.spans.name[rows]]
        direction = np.select([known.among(meaning) for known in _MEANINGS], range(1, len(_DIRECTIONS)))
        for at, stated in enumerate(trace.attributes.text("direction", rows)):
            direction[at] = _DIRECTIONS.index(stated) if stated else direction[at]
        memory = np.select(
            [Meaning.PINNED.among(meaning), Meaning.PAGEABLE.among(meaning), is_pageable(attributed, rows)],
            [1, 2, 3],
        )
        route, samples = group(direction, memory)
        routes = [Route(_DIRECTIONS[direction[at]], *_MEMORIES[memory[at]]) for at in samples]

        size, track = trace.attributes.integers("bytes", rows, 0), trace.spans.track[rows]
        start, end, moving = _started(activity, rows), activity.end(rows), np.zeros(len(rows), np.int64)
        for of_device in activity.devices if len(rows) else ():
            for number in range(len(routes)):  # Copies in one direction share a link.
                chosen = (route == number) & (size > 0) & np.isin(rows, of_device)
                moving[chosen] = exposure.uncovered(start[chosen], end[chosen])
        work = Work(
            attributed.stack[rows],
            route,
            attributed.step[rows],
            trace.spans.duration[rows],
            np.ones_like(rows),
            track,
        )
        exposed = exposure.on_devices(activity, rows, hidden_by_collectives=True)
        return cls(routes, Tally.of(work, bytes=size, exposed=exposed, moving=moving))

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> dict[Route, list[tuple[Summary, Tally]]]:
        merged: dict[Route, list[tuple[Summary, Tally]]] = {}
        for at in selection:
            copies = at.window.measure(cls)
            for number, route in enumerate(copies.routes):
                if (
                    chosen := (copies.tally.work.shape == number) & at.admitted[copies.tally.work.step]
                ).any():
                    merged.setdefault(route, []).append((at.window, copies.tally.take(chosen)))
        return merged


def is_offload(attributed: Attributed, rows: Array) -> Array:
    """Beside those rows: whether a TPU waits there for a copy to or from its host."""
    return attributed.trace.attributes.has("direction", rows)


def is_pageable(attributed: Attributed, rows: Array) -> Array:
    """ROCm does not say which memory a copy used. There one is taken for pageable if it held its call, as those do."""
    trace, launch = attributed.trace, attributed.parent[rows]
    spans, meaning = trace.spans, trace.meanings[trace.spans.name[rows]]
    is_unstated = (Meaning.TO_DEVICE | Meaning.TO_HOST).among(meaning) & Meaning.UNSTATED_MEMORY.among(
        meaning
    )
    held = (
        pick(spans.start, launch) + pick(spans.duration, launch) >= spans.start[rows] + spans.duration[rows]
    )
    is_sync = Meaning.SYNC.among(trace.meanings[spans.name[launch]])
    found: Array = Meaning.PAGEABLE.among(meaning) | (is_unstated & (held | is_sync) & (launch != NONE))
    return found


def _started(activity: Activity, rows: Array) -> Array:
    """On a TPU a span only waits for its copy, which an earlier one began."""
    trace, start = activity.attributed.trace, activity.start[rows]
    if "started_by" not in trace.attributes.texts:
        return start
    numbers = {name: at for at, name in enumerate(trace.names)}
    starter = np.array(
        [numbers.get(name, NONE) for name in trace.attributes.text("started_by", rows)], np.int64
    )
    order = stable_order(starter + 1)
    for name, positions in runs(starter[order]):
        waits, named = order[positions], np.flatnonzero(trace.spans.name == name)
        began = pick(named, np.searchsorted(named, rows[waits]) - 1)
        is_known = pick(trace.spans.track, began) == trace.spans.track[rows[waits]]
        start[waits[is_known]] = activity.start[began[is_known]]
    return start
