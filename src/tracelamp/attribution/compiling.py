"""When a process was compiling."""

import numpy as np

from tracelamp.model.arrays import NONE, pick
from tracelamp.model.intervals import Intervals
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Trace


def compiling(trace: Trace) -> Intervals:
    names, spans, stacks = Meaning.COMPILE.among(trace.meanings), trace.spans, trace.python_stacks
    rows = np.flatnonzero(names[spans.name]) if names.any() else np.empty(0, np.int64)
    cover = Intervals.of(spans.start[rows], spans.start[rows] + spans.duration[rows])
    inside = stacks.nearest(stacks.ending_in(lambda frame: frame.role == "compile")) != NONE
    for timeline in trace.timelines.values() if inside.any() else ():
        during = pick(inside, timeline.stack[:-1], False)
        cover |= Intervals.of(timeline.time[:-1][during], timeline.time[1:][during])
    return cover
