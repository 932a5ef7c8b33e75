"""Finds a job whose later steps are far slower than those that were recorded, and the line that makes them so."""

from dataclasses import dataclass

import numpy as np

from tracelamp.analysis.view import View
from tracelamp.analysis.whole_run import COLD_STEPS, median_ns
from tracelamp.attribution.wall import RUN_PHASES
from tracelamp.model.owners import UNOWNED
from tracelamp.model.summary import Works, grouped

_STEPS_COMPARED = 10
_LEAST_LATE_STEPS = 4
_LEAST_EXCESS_NS = 10**9
_LEAST_RISE = 0.2  # In a line's share.
# With no line to show for it, a smaller change may be the machine's.
_SLOWER, _SLOWER_WITH_NO_LINE = 1.5, 3


@dataclass
class Slowdown:
    early_ns: int
    late_ns: int
    excess_ns: int
    late_step: int
    line: str | None


def slowdown(view: View) -> Slowdown | None:
    """In the first rank's commonest stage."""
    for history in view.histories[:1] if view.is_whole_run and view.windows else ():
        log = history.log[history.log["step"] >= COLD_STEPS]
        stages, counts = np.unique(log["stage"], return_counts=True)
        log = log[log["stage"] == stages[counts.argmax()]] if len(log) else log
        recorded, rest = (log[log["recorded"] == is_recorded] for is_recorded in (1, 0))
        late = rest[rest["step"] >= 2 * rest["step"].max(initial=0) / 3]
        if not len(recorded) or late["count"].sum() < _LEAST_LATE_STEPS:
            return None
        around = rest[np.argsort(np.abs(rest["step"] - recorded["step"][-1]))[:_STEPS_COMPARED]]
        early_ns, late_ns = min(median_ns(recorded), median_ns(around)), median_ns(late)
        means = np.minimum(rest["time_ns"] / rest["count"], 2 * late_ns)  # Longer ones are stalls.
        excess_ns = int(((means - early_ns).clip(0) * rest["count"]).sum())
        if late_ns >= _SLOWER * early_ns and excess_ns >= _LEAST_EXCESS_NS:
            line = _risen(view, history.rank)
            if line or late_ns >= _SLOWER_WITH_NO_LINE * median_ns(recorded):
                return Slowdown(early_ns, late_ns, excess_ns, int(late["step"][len(late) // 2]), line)
    return None


def _risen(view: View, rank: int) -> str | None:
    """Samples give backward's time to the line that calls it, and windows to many, so it is left out."""
    whole, recorded = (
        _shares([at for at in view.works(metric) if at[0].rank == rank]) for metric in ("wall", "host")
    )
    rise, line = max(
        ((share - recorded.get(line, 0), line) for line, share in whole.items()), default=(0, None)
    )
    return line if rise >= _LEAST_RISE else None


def _shares(works: Works) -> dict[str, float]:
    sums = {
        at: time for at, (time, _) in grouped(works, ("line", "phase")).items() if at[1] not in RUN_PHASES
    }
    shares, total = dict[str, float](), max(sum(sums.values()), 1)
    for (line, phase), time in sums.items():
        if line not in UNOWNED and phase != "backward":
            shares[line] = shares.get(line, 0) + time / total
    return shares
