"""How much of a change is the machine's. A shared CPU changes speed from step to step, and more between runs.

The controls are the work that did not change: the same operator, on the same shapes, in the same module.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tracelamp.analysis.diff.samples import Owners, Sample
from tracelamp.analysis.view import View
from tracelamp.measures.costed import CostedOps
from tracelamp.model.arrays import Array

_LEAST_CONTROLS = 3
_LEAST_WEIGHT = 0.002
_MOST_WEIGHT = 0.25  # One operator that has truly slowed must not decide it.
_LEAST_COVERED = 0.2  # Of the time in operators. Where less stayed the same, it says little about the rest.
_MOST_FACTOR = 2.5  # Beyond this it is not the machine.
_AGREEING = 0.66
_LONGEST_FAULT_NS = 12_000  # In a virtual machine.


@dataclass(frozen=True)
class Drift:
    factor: float = 1  # On the controls' time.
    doubt: float = 0  # Two thirds of them changed by that, give or take this share.
    strayed_ns: float = 0  # In a step, by how much more or less than that they changed in all.


def has_controls(before: View, after: View) -> bool:
    """Only in our own torch windows on a CPU, and only if nothing is known to have changed every operator."""
    windows = [*before.windows, *after.windows]
    software = {window.software for window in windows}
    old, new = (
        {cost.dtype for window in view.windows for cost in window.measure(CostedOps).products}
        for view in (before, after)
    )
    return (
        len(software) == 1
        and "" not in software
        and old == new
        and not any(window.devices_used() for window in windows)
    )


def set_paces(before: list[Sample], after: list[Sample]) -> Drift:
    """Gives each step its pace, which is 1 for the mean step before. With too few controls, all stay 1."""
    controls, weights = _controls(before, after)
    if not controls:
        return Drift()
    old, new = (_per_call(side, controls) for side in (before, after))
    usual = np.nanmean(old, axis=0)
    old, new = old / usual, new / usual
    old_pace, new_pace = _paces(old, weights), _paces(new, weights)
    factor = float(new_pace.mean() / old_pace.mean())
    if not 1 / _MOST_FACTOR < factor < _MOST_FACTOR:
        return Drift()
    for step, pace in zip([*before, *after], np.append(old_pace, new_pace) / old_pace.mean(), strict=True):
        step.pace = float(pace)
    was, now = np.nanmean(old / old_pace[:, None], axis=0), np.nanmean(new / new_pace[:, None], axis=0)
    calls = [
        sum(step.operators.get(name, (0, 0))[1] / step.ranks for step in after) / len(after)
        for name in controls
    ]
    strayed_ns = abs(float(((now - was) * usual * calls).sum()))
    return Drift(factor, _quantile(np.abs(now / was - 1), weights, _AGREEING), strayed_ns)


def lost_to_page_faults(before: View, after: View, drift: Drift) -> float:
    """As much of the controls' straying as a difference in page faults can explain, in a step.

    A profiler's small allocations can split glibc's heap so that every tensor gets new pages. That happens in
    some processes and not in others.
    """
    old, new = (
        sum(window.page_faults for window in view.windows)
        / max(sum(len(window.steps) for window in view.windows), 1)
        for view in (before, after)
    )
    return min(drift.strayed_ns, abs(new - old) * _LONGEST_FAULT_NS)


def _controls(before: list[Sample], after: list[Sample]) -> tuple[list[Owners], Array]:
    old, new = Counter[Owners](), Counter[Owners]()
    for times, side in ((old, before), (new, after)):
        for step in side:
            times.update({name: time for name, (time, _) in step.operators.items()})
    old_ns, new_ns = old.total(), new.total()
    names = [
        name for name in old if new[name] and max(old[name] / old_ns, new[name] / new_ns) > _LEAST_WEIGHT
    ]
    is_enough = len(names) >= _LEAST_CONTROLS and all(
        sum(times[name] for name in names) >= _LEAST_COVERED * times.total() for times in (old, new)
    )
    names = names if is_enough else []
    return names, np.array([min(old[name] / old_ns, _MOST_WEIGHT) for name in names])


def _per_call(steps: list[Sample], controls: list[Owners]) -> Array:
    """A row for each step, with NaN where a control did not run."""
    sums = np.array([[step.operators.get(name, (np.nan, 1)) for name in controls] for step in steps])
    per_call: Array = sums[..., 0] / sums[..., 1]
    return per_call


def _paces(ratios: Array, weights: Array) -> Array:
    """Each step's median. One with too few controls of its own takes that of its whole run."""
    whole = _quantile(np.nanmean(ratios, axis=0), weights, 0.5)
    return np.array(
        [
            _quantile(step[ran], weights[ran], 0.5) if ran.sum() >= _LEAST_CONTROLS else whole
            for step, ran in zip(ratios, ~np.isnan(ratios), strict=True)
        ]
    )


def _quantile(values: Array, weights: Array, share: float) -> float:
    order = np.argsort(values)
    reached = np.cumsum(weights[order])
    return float(values[order][np.searchsorted(reached, share * reached[-1])])
