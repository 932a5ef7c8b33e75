"""Time in which the collector's own work held a runtime call and left the device idle."""

import numpy as np

from tracelamp.common.findings import Finding, some_of
from tracelamp.common.text import duration
from tracelamp.model.intervals import Intervals
from tracelamp.model.trace import COLLECTOR, Kind, Pause, is_device_work
from tracelamp.readers.builder import TraceBuilder

_LEAST_NS = 1_000_000


def pause_for(builder: TraceBuilder) -> None:
    """It becomes a pause, and so is in no period and no host time."""
    long = [(name, start, end) for name, start, end in builder.own_cost if end - start >= _LEAST_NS]
    kind, start = builder.column("kind"), builder.column("start")
    if not long or not (work := is_device_work(kind)).any():
        return
    end, calls = start + builder.column("duration"), kind == Kind.RUNTIME
    blocking = Intervals.of(start[calls], end[calls]) - Intervals.of(start[work], end[work])
    names, began, ended = zip(*long, strict=True)
    counted = blocking.within(np.array(began), np.array(ended)) >= _LEAST_NS
    held = blocking & Intervals.of(np.array(began)[counted], np.array(ended)[counted])
    if not held:
        return
    builder.pauses += [
        Pause(activity, *edges)
        for edges in zip(held.start.tolist(), held.end.tolist(), strict=True)
        for activity in ("ops", "python", "device", COLLECTOR)
    ]
    said = f"{duration(held.total_ns)} in {some_of(np.array(names)[counted])}"
    builder.findings.append(Finding("collector-blocked", int(counted.sum()), said))
