"""How much of a change is the machine's. A shared CPU varies far more between runs than between steps.

The control is the work that did not change: the same operator, on the same shapes, in the same module.
"""

import numpy as np

from tracelamp.analysis.peaks import devices_used
from tracelamp.analysis.top import grouped
from tracelamp.analysis.view import View
from tracelamp.model import owned

_LEAST_CONTROLS = 3
_LEAST_WEIGHT = 0.002
_MOST_WEIGHT = 0.25  # One operator that has truly slowed must not decide it.
_MOST_FACTOR = 2.5


def drift(before: View, after: View) -> float:
    """The factor on a step's time. It is 1 for accelerators, and for traces that are not ours."""
    computing = min(part.trace.cpu_share for view in (before, after) for part in view.parts)
    if not computing or any(devices_used(part) for part in after.parts):
        return 1.0
    old, new = (
        grouped(
            [(part, view.work(part, view.default_metric)) for part in view.parts],
            ("op", "shape", "module", "phase"),
        )
        for view in (before, after)
    )
    total = sum(time for time, _ in old.values())
    controls = [
        (new[key][0] / new[key][1] / (time / calls), min(time / total, _MOST_WEIGHT))
        for key, (time, calls) in old.items()
        if key[0] not in owned.UNOWNED and calls and time > _LEAST_WEIGHT * total and all(new.get(key, (0,)))
    ]
    if len(controls) < _LEAST_CONTROLS:
        return 1.0
    ratios, weights = np.array(sorted(controls)).T
    reached = np.cumsum(weights)
    common = np.clip(ratios[np.searchsorted(reached, reached[-1] / 2)], 1 / _MOST_FACTOR, _MOST_FACTOR)
    return float(1 + (common - 1) * computing)
