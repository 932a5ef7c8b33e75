"""Follows the critical path from rank to rank: a collective's wait for a late rank is that rank's work."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tracelamp.analysis.links import Links
from tracelamp.measures.path import Leg, Walker
from tracelamp.model.arrays import NONE, Array


class Timed(NamedTuple):
    """A window's graph at its measured times, or at a replay's."""

    walker: Walker  # It stops at the ends of collectives that waited for another rank.
    origin: int  # On the aligned clock.
    completion: int  # The node of its last.
    transfers: Array  # Beside the window's rows of the links: the node at which each ends, or NONE.


def across_ranks(
    links: Links,
    last: Array,
    arrival: Array,
    timed: Callable[[int], Timed | None],
    first: int,
    since: int,
    until: int,
) -> dict[int, list[Leg]]:
    """The path's legs by window, from the last completion of the window `first`, between those aligned times.

    `last` and `arrival` are beside the links: the member that arrives last, and when each member arrives.
    `timed` gives None for a window that may not be opened. A wait for it then stays with the collective.
    """
    legs: dict[int, list[Leg]] = {}
    window, here = first, timed(first)
    assert here is not None
    node, crossed = here.completion, None
    while until > since:
        leg, stop = here.walker.walk(node, since - here.origin, until - here.origin)
        if stop == NONE:
            legs.setdefault(window, []).append(leg)
            until = int(leg.start[0]) + here.origin if len(leg.nodes) else until
            break
        late = int(last[links.of_window(window).start + int(np.flatnonzero(here.transfers == stop)[0])])
        there = timed(other := int(links.window[late]))
        arrived = NONE if there is None else int(there.transfers[late - links.of_window(other).start])
        if there is not None and arrived != NONE:
            leg.start[0] = np.clip(arrival[late] - here.origin, leg.start[0], leg.end[0])
        legs.setdefault(window, []).append(leg)
        until, node = int(leg.start[0]) + here.origin, stop - 1
        if there is not None and arrived != NONE:
            crossed, window, here, node = (window, stop, here.origin), other, there, arrived - 1
    if until > since and crossed is not None:  # The late rank's window opened later than this one.
        window, stop, origin = crossed
        legs[window].append(Leg(np.array([stop]), np.array([since - origin]), np.array([until - origin])))
    return legs
