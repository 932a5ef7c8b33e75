"""Where a step's time goes."""

from dataclasses import dataclass

import numpy as np

from tracelamp.analysis.view import View
from tracelamp.attribution.breakdown import DEVICE_PARTS, PHASES
from tracelamp.model.arrays import NONE, Array
from tracelamp.model.owned import Owned


@dataclass
class Breakdown:
    """Of the mean step, or of the whole trace where there are none. The parts add up to `step_ns`."""

    steps: int
    step_ns: int
    parts: dict[str, int]
    launch_delay_ns: int | None  # The median wait from a launch's end to its work's start.


def step_rows(view: View, part: Owned) -> Array:
    """The rows of a part's digest that are selected."""
    if not any(known.trace.steps for known in view.parts):
        return np.array([NONE])
    return np.flatnonzero(view.admitted(part, np.arange(len(part.trace.steps))))


def parts_of(part: Owned, row: int) -> dict[str, int]:
    columns = part.digest.columns
    return {name: int(columns[name][row]) for name in (DEVICE_PARTS if "compute" in columns else PHASES)}


def alike(view: View) -> list[Owned]:
    """A rank with no device cannot be averaged with ranks that have one."""
    return [part for part in view.parts if "compute" in part.digest.columns] or view.parts


def breakdown(view: View) -> Breakdown | None:
    chosen = [(part, step_rows(view, part)) for part in alike(view)]
    count = sum(len(rows) for _, rows in chosen)
    if not count:
        return None

    def column(name: str) -> Array:
        return np.concatenate([part.digest.columns[name][rows] for part, rows in chosen])

    parts = {name: int(column(name).sum()) // count for name in parts_of(chosen[0][0], NONE)}
    step_ns = int(column("time").sum()) // count
    parts[max(parts, key=parts.__getitem__)] += step_ns - sum(parts.values())
    delays = column("launch_delay") if "compute" in parts else np.empty(0)
    delay = round(np.median(delays[delays != NONE])) if (delays != NONE).any() else None
    return Breakdown(count if any(part.trace.steps for part, _ in chosen) else 0, step_ns, parts, delay)
