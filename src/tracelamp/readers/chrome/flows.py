"""Flow arrows that say what nothing else in the file does."""

import numpy as np

from tracelamp.model.arrays import NONE, Array, find, none, runs, stable_order
from tracelamp.model.trace import Kind, is_device_work
from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.chrome.chunks import EventType
from tracelamp.readers.dialects.kineto import BACKWARD_FLOW

_FLOW_CORRELATIONS_FROM = 2**61


def apply(
    builder: TraceBuilder, flows: dict[str, Array], event_types: list[EventType], track_of_type: Array
) -> None:
    track = track_of_type[flows["event_type"]]
    is_start = np.array([event_type.ph == "s" for event_type in event_types], np.bool_)[flows["event_type"]]
    is_backward = np.array([event_type.cat == BACKWARD_FLOW for event_type in event_types], np.bool_)[
        flows["event_type"]
    ]
    for backward in (True, False):
        chosen = (track >= 0) & (is_backward == backward)
        tails, heads = np.flatnonzero(chosen & is_start), np.flatnonzero(chosen & ~is_start)
        tails, heads = _paired(flows, tails, heads)
        if not len(heads):
            continue
        kind = builder.column("kind")
        targets = np.flatnonzero(kind == Kind.OP if backward else is_device_work(kind))
        head_rows = _starting_at(builder, targets, track[heads], flows["start"][heads])
        numbers = np.arange(len(heads))
        if backward:
            tail_rows = _starting_at(builder, targets, track[tails], flows["start"][tails])
            found = (head_rows >= 0) & (tail_rows >= 0)
            builder.column("link")[tail_rows[found]] = 2 * numbers[found]
            builder.column("link")[head_rows[found]] = 2 * numbers[found] + 1
        else:  # These devices record no launch call, so the arrow's tail becomes one.
            found = head_rows >= 0
            correlation = _FLOW_CORRELATIONS_FROM + numbers[found]
            builder.column("correlation")[head_rows[found]] = correlation
            builder.add(
                track=track[tails[found]],
                start=flows["start"][tails[found]],
                duration=0,
                kind=Kind.RUNTIME,
                name=builder.names["launch"],
                correlation=correlation,
            )


def _paired(flows: dict[str, Array], tails: Array, heads: Array) -> tuple[Array, Array]:
    """By id, in order of time. An id that is used twice says nothing for certain, and is left out."""
    ids, counts = np.unique(flows["id"][tails], return_counts=True)
    tails = tails[np.isin(flows["id"][tails], ids[counts == 1])]
    heads = heads[np.lexsort([flows["id"][heads], flows["start"][heads]])]
    partners = find(flows["id"][tails], flows["id"][heads])
    return tails[partners[partners != NONE]], heads[partners != NONE]


def _starting_at(builder: TraceBuilder, candidates: Array, track: Array, start: Array) -> Array:
    """The longest candidate span that starts at each (track, start)."""
    found = none(len(start))
    order = stable_order(track)
    candidate_track = builder.column("track")[candidates]
    for number, rows in runs(track[order]):
        wanted, on_track = order[rows], candidates[candidate_track == number]
        on_track = on_track[find(start[wanted], builder.column("start")[on_track]) >= 0]
        on_track = on_track[
            np.lexsort([builder.column("begin_order")[on_track], -builder.column("duration")[on_track]])
        ]
        at = find(builder.column("start")[on_track], start[wanted])
        found[wanted[at >= 0]] = on_track[at[at >= 0]]
    return found
