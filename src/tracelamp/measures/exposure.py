"""How much of a copy's or a collective's time nothing hides."""

import numpy as np

from tracelamp.measures.activity import Activity
from tracelamp.model.arrays import Array
from tracelamp.model.intervals import Intervals
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind


def on_devices(activity: Activity, rows: Array, *, hidden_by_collectives: bool = False) -> Array:
    """Beside those rows: their time during which their device computed nothing."""
    time = np.zeros(len(rows), np.int64)
    hides_nothing = Meaning.TRANSFER if hidden_by_collectives else Meaning.TRANSFER | Meaning.COLLECTIVE
    for of_device in activity.devices if len(rows) else ():
        if (own := np.isin(rows, of_device)).any():
            computes = (activity.kind[of_device] == Kind.KERNEL) & ~activity.means(hides_nothing, of_device)
            time[own] = uncovered(
                activity.start[rows[own]], activity.end(rows[own]), activity.cover(of_device[computes])
            )
    return time


def on_host(activity: Activity, rows: Array) -> Array:
    """gloo works on threads of its own. That is exposed while the job runs no operator."""
    if not len(rows):
        return np.zeros(0, np.int64)
    return uncovered(activity.start[rows], activity.end(rows), activity.cover(ops_beside(activity, rows)))


def ops_beside(activity: Activity, rows: Array) -> Array:
    """The outermost operators of the other threads."""
    track, ops = activity.attributed.trace.spans.track, activity.outer_ops
    others: Array = ops[~np.isin(track[ops], track[rows])]
    return others


def uncovered(start: Array, end: Array, cover: Intervals | None = None) -> Array:
    """Each interval's time outside the cover. Where several overlap, the one that began first has that time."""
    order, time = np.argsort(start, kind="stable"), np.zeros(len(start), np.int64)
    start, end = start[order], end[order]
    start[1:] = np.maximum(start[1:], np.maximum.accumulate(end)[:-1])
    end = np.maximum(end, start)
    time[order] = end - start - (cover.within(start, end) if cover else 0)
    return time
