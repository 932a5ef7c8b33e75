"""Confidence intervals from step-to-step variation. SciPy would be a large dependency for one quantile."""

import functools
import math

import numpy as np

from tracelamp.model.arrays import Array

_MOST_FREEDOM = 200


def difference(groups: list[tuple[Array, Array]], alpha: Array) -> tuple[Array, Array, Array]:
    """Each column's mean before and after, and the margin of their difference, by Welch's method.

    A group is the steps of one kind before and after, a row each. Both sides weigh the groups alike,
    so that a change in the mix of steps is no change in speed.
    """
    total = sum(len(before) + len(after) for before, after in groups)
    means, variance, spread = np.zeros((2, len(alpha))), np.zeros(len(alpha)), np.zeros(len(alpha))
    for sides in groups:
        weight = sum(map(len, sides)) / total
        for side, steps in enumerate(sides):
            means[side] += weight * steps.mean(axis=0)
            if len(steps) > 1:
                share = weight**2 * steps.var(axis=0, ddof=1) / len(steps)
                variance, spread = variance + share, spread + share**2 / (len(steps) - 1)
    freedom = np.clip(variance**2 / np.maximum(spread, 1e-300), 1, _MOST_FREEDOM).astype(int)
    widths = [t_quantile(*pair) for pair in zip(freedom.tolist(), alpha.tolist(), strict=True)]
    return means[0], means[1], np.array(widths) * np.sqrt(variance)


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
