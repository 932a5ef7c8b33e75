"""Confidence intervals from step-to-step variation. SciPy would be a large dependency for one quantile."""

import functools
import math

import numpy as np

from tracelamp.model.arrays import Array

_MOST_FREEDOM = 200


# The steps of one kind before and after, a row each.
Group = tuple[Array, Array]


def _weighed(groups: list[Group]) -> list[tuple[float, Group]]:
    """Both sides weigh the groups alike, so that a change in the mix of steps is no change in speed."""
    total = sum(len(before) + len(after) for before, after in groups)
    return [(sum(map(len, sides)) / total, sides) for sides in groups]


def means(groups: list[Group]) -> tuple[Array, Array]:
    """Each column's, before and after."""
    weighed = [[weight * steps.mean(axis=0) for steps in sides] for weight, sides in _weighed(groups)]
    before, after = np.sum(weighed, axis=0)
    return before, after


def margin(groups: list[Group], alpha: Array) -> Array:
    """Of the difference in each column's mean, by Welch's method."""
    variance, spread = np.zeros(len(alpha)), np.zeros(len(alpha))
    for weight, sides in _weighed(groups):
        for steps in (steps for steps in sides if len(steps) > 1):
            share = weight**2 * steps.var(axis=0, ddof=1) / len(steps)
            variance, spread = variance + share, spread + share**2 / (len(steps) - 1)
    freedom = np.clip(variance**2 / np.maximum(spread, 1e-300), 1, _MOST_FREEDOM).astype(int)
    widths = [t_quantile(*pair) for pair in zip(freedom.tolist(), alpha.tolist(), strict=True)]
    margins: Array = np.array(widths) * np.sqrt(variance)
    return margins


@functools.cache
def t_quantile(freedom: int, alpha: float) -> float:
    """The t beyond which, on both sides together, `alpha` of Student's distribution lies."""
    low, high = 0.0, math.pi / 2
    for _ in range(45):
        angle = (low + high) / 2
        low, high = (angle, high) if _within(freedom, angle) < 1 - alpha else (low, angle)
    return math.tan(high) * math.sqrt(freedom)


def _within(freedom: int, angle: float) -> float:
    """The probability within ±tan(angle)·√freedom, which for whole degrees of freedom is a finite sum."""
    is_odd, total = freedom % 2, 0.0
    term = math.cos(angle) if is_odd else 1.0
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if is_odd else math.sin(angle) * total
