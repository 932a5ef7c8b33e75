"""Where the profiler itself held one rank up. Its peers then wait in a collective, through no fault of the job's."""

from typing import NamedTuple

from tracelamp.analysis.view import View
from tracelamp.measures.periods import Periods
from tracelamp.model.arrays import NONE


class Stall(NamedTuple):
    rank: int
    step: int | None
    time_ns: int  # Beyond that of the rank that was held the least in this step.


def collector_stalls(view: View) -> list[Stall]:
    """Of every rank, selected or not, in the selected steps."""
    if view.peers is None or not view.peers.matched.count:
        return []
    held: list[Stall] = []
    for window in view.recording.windows:
        times = window.measure(Periods).collector.tolist()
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
