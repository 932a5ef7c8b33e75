"""Flow arrows that say what nothing else in the file does."""

import numpy as np

from tracelamp.model.arrays import NONE, Array, find, none, runs, stable_order
from tracelamp.model.trace import Kind, is_device_work
from tracelamp.readers.chrome.chunks import BACKWARD_FLOW, Site
from tracelamp.readers.draft import Draft

_FLOW_CORRELATIONS_FROM = 2**62


def apply(draft: Draft, flows: dict[str, Array], sites: list[Site], track_of_site: Array) -> None:
    track = track_of_site[flows["site"]]
    is_start = np.array([site.ph == "s" for site in sites], np.bool_)[flows["site"]]
    is_backward = np.array([site.cat == BACKWARD_FLOW for site in sites], np.bool_)[flows["site"]]
    for backward in (True, False):
        chosen = (track >= 0) & (is_backward == backward)
        tails, heads = np.flatnonzero(chosen & is_start), np.flatnonzero(chosen & ~is_start)
        tails, heads = _paired(flows, tails, heads)
        if not len(heads):
            continue
        kind = draft.column("kind")
        targets = np.flatnonzero(kind == Kind.OP if backward else is_device_work(kind))
        head_rows = _starting_at(draft, targets, track[heads], flows["start"][heads])
        numbers = np.arange(len(heads))
        if backward:
            tail_rows = _starting_at(draft, targets, track[tails], flows["start"][tails])
            found = (head_rows >= 0) & (tail_rows >= 0)
            draft.column("link")[tail_rows[found]] = 2 * numbers[found]
            draft.column("link")[head_rows[found]] = 2 * numbers[found] + 1
        else:  # These devices record no launch call, so the arrow's tail becomes one.
            found = head_rows >= 0
            correlation = _FLOW_CORRELATIONS_FROM + numbers[found]
            draft.column("correlation")[head_rows[found]] = correlation
            draft.add(
                track=track[tails[found]],
                start=flows["start"][tails[found]],
                duration=0,
                kind=Kind.RUNTIME,
                name=draft.names["launch"],
                correlation=correlation,
            )


def _paired(flows: dict[str, Array], tails: Array, heads: Array) -> tuple[Array, Array]:
    """By id, in order of time. An id that is used twice says nothing for certain, and is left out."""
    ids, counts = np.unique(flows["id"][tails], return_counts=True)
    tails = tails[np.isin(flows["id"][tails], ids[counts == 1])]
    heads = heads[np.lexsort([flows["id"][heads], flows["start"][heads]])]
    partners = find(flows["id"][tails], flows["id"][heads])
    return tails[partners[partners != NONE]], heads[partners != NONE]


def _starting_at(draft: Draft, candidates: Array, track: Array, start: Array) -> Array:
    """The longest candidate span that starts at each (track, start)."""
    found = none(len(start))
    order = stable_order(track)
    candidate_track = draft.column("track")[candidates]
    for number, rows in runs(track[order]):
        wanted, on_track = order[rows], candidates[candidate_track == number]
        on_track = on_track[find(start[wanted], draft.column("start")[on_track]) >= 0]
        on_track = on_track[
            np.lexsort([draft.column("order")[on_track], -draft.column("duration")[on_track]])
        ]
        at = find(draft.column("start")[on_track], start[wanted])
        found[wanted[at >= 0]] = on_track[at[at >= 0]]
    return found
