"""Each window's clock, from the collectives that end at the same moment on every rank."""

from dataclasses import dataclass

import numpy as np

from tracelamp.measures.collectives import SYNCHRONISING, Matched
from tracelamp.model.arrays import NONE, Array, quantile_by

_LEAST_UNCERTAINTY_NS = 1000
_ENOUGH_TO_SEE_SPREAD = 3


@dataclass
class Clocks:
    """Columns beside the windows."""

    offset: Array  # How far ahead its clock is of its peers' median.
    uncertainty: Array  # How far apart ends still are, aligned. NONE where it shares no such collective.

    @property
    def sure_offset(self) -> Array:
        """An offset within its uncertainty is taken to be none."""
        return np.where(np.abs(self.offset) > self.uncertainty, self.offset, 0)


def estimate(matched: Matched, window_count: int) -> Clocks:
    ends_together = np.array([kind.op in SYNCHRONISING for kind in matched.kinds], np.bool_)[matched.kind]
    window, collective, end = (
        column[ends_together] for column in (matched.window, matched.collective, matched.end)
    )
    offset, peers = np.zeros(window_count, np.int64), np.full(window_count, NONE)

    def residuals(rows: Array) -> Array:
        """Each end against its collective's median among those rows."""
        aligned = end - offset[window]
        spread: Array = aligned - quantile_by(collective[rows], aligned[rows], matched.count, 0.5)[collective]
        return spread

    # Outwards from one window at a time, since groups may link ranks only through others.
    while len(waiting := window[peers[window] == NONE]):
        peers[waiting[0]] = waiting[0]
        while True:
            settled = peers[window] != NONE
            reached = ~settled & np.isin(collective, collective[settled])
            if not reached.any():
                break
            offset += quantile_by(window[reached], residuals(settled)[reached], window_count, 0.5)
            peers[window[reached]] = waiting[0]
    every, linked = np.arange(len(window)), peers != NONE
    offset += quantile_by(window, residuals(every), window_count, 0.5)
    offset[linked] -= quantile_by(peers[linked], offset[linked], window_count, 0.5)[peers[linked]]

    spread = quantile_by(window, np.abs(residuals(every)), window_count, 0.75)
    # The median of two is one of them, so no rank is surer than its peers are on the whole.
    spread[linked] = np.maximum(
        spread[linked], quantile_by(peers[linked], -spread[linked], window_count, 0.5)[peers[linked]] * -1
    )
    # With too few to show a spread, the ends are only known to lie within the quickest rank's time.
    quickest = quantile_by(collective, (matched.end - matched.start)[ends_together], matched.count, 0)
    is_thin = np.bincount(window, minlength=window_count) < _ENOUGH_TO_SEE_SPREAD
    spread = np.where(
        is_thin, np.maximum(spread, quantile_by(window, quickest[collective], window_count, 0)), spread
    )
    return Clocks(offset, np.where(linked, np.maximum(spread, _LEAST_UNCERTAINTY_NS), NONE))
