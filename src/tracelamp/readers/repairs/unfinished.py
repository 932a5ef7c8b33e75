"""A span that was never closed is given the trace's end, and would own all that its thread did afterwards."""

import numpy as np

from tracelamp.model.arrays import NONE, Array, runs
from tracelamp.model.trace import Kind
from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.dialects import c10d


def cut(builder: TraceBuilder) -> None:
    """It loses its length if it is a collective's, or outlasts a span around it. Others were truly still open."""
    flags = builder.columns.pop("unfinished", None)
    if flags is None:
        return
    kind, name = builder.column("kind"), builder.column("name")
    rows = np.flatnonzero((flags > 0) & (kind > Kind.PYTHON) & (kind < Kind.KERNEL))
    names = list(builder.names)
    is_collective = np.array([c10d.is_annotation(names[at]) for at in name[rows].tolist()], np.bool_)
    rows = rows[is_collective | _outlast_a_parent(builder, rows, flags <= 0)]
    # Kineto repeats an annotation on the device, over all the work that it took to be inside.
    ids = builder.column("begin_order")
    repeated = (kind == Kind.DEVICE_MARK) & np.isin(name, name[rows]) & np.isin(ids, ids[rows])
    builder.column("duration")[rows] = 0
    builder.keep(~repeated)


def _outlast_a_parent(builder: TraceBuilder, rows: Array, is_finished: Array) -> Array:
    track, start = builder.column("track"), builder.column("start")
    end, found = start + builder.column("duration"), np.zeros(len(rows), np.bool_)
    others = np.flatnonzero(is_finished & np.isin(track, track[rows]))
    others = others[np.lexsort([start[others], track[others]])]
    for number, of_track in runs(track[others]):
        mine, before = track[rows] == number, others[of_track]
        reach = np.append(NONE, np.maximum.accumulate(end[before]))
        reached = reach[np.searchsorted(start[before], start[rows[mine]])]
        # What was open as the profiler stopped ends about when the span itself does.
        found[mine] = (reached > start[rows[mine]]) & (reached < start[before[-1]])
    return found
