"""Where the profiler itself held one rank up. Its peers then wait in a collective, through no fault of the job's."""

from typing import NamedTuple

from tracelamp.analysis.view import View
from tracelamp.measures.periods import Periods
from tracelamp.model.arrays import NONE
from tracelamp.model.trace import COLLECTOR, paused


class Stall(NamedTuple):
    rank: int
    step: int | None
    time_ns: int  # Beyond that of the rank that was held the least in this step.


def collector_stalls(view: View) -> list[Stall]:
    """Of every rank, selected or not, in the selected steps."""
    windows = view.recording.windows
    any_stalled = any(pause.activity == COLLECTOR for window in windows for pause in window.pauses)
    if not (any_stalled and view.peers and view.peers.matched.count):
        return []
    held: list[Stall] = []
    for window in windows:
        bounds = window.measure(Periods).bounds
        times = paused(window.pauses, COLLECTOR).within(bounds.start, bounds.end).tolist()
        rows = enumerate(window.steps) if window.steps else [(NONE, None)]
        held += [
            Stall(window.rank, step and step.number, times[row])
            for row, step in rows
            if view.selection.admits(step)
        ]
    least: dict[int | None, int] = {}
    for _, number, time_ns in held:
        least[number] = min(least.get(number, time_ns), time_ns)
    return [at._replace(time_ns=at.time_ns - least[at.step]) for at in held if at.time_ns > least[at.step]]
