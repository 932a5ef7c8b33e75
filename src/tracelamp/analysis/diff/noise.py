"""Confidence intervals from step-to-step variation. SciPy would be a large dependency for one quantile."""

import functools
import math
from typing import NamedTuple

import numpy as np

from tracelamp.model.arrays import Array

_MOST_FREEDOM = 200


class Steps(NamedTuple):
    """A row for each step and a column for each owner. Only the cells given are not 0: most owners are in few steps."""

    rows: int
    column: Array
    value: Array

    def moments(self) -> tuple[Array, Array, Array]:
        """The columns that have a cell, with their means and their sums of squared deviations."""
        columns, which, cells = np.unique(self.column, return_inverse=True, return_counts=True)
        mean = np.bincount(which, self.value, len(columns)) / self.rows
        squares = np.bincount(which, (self.value - mean[which]) ** 2, len(columns))
        return columns, mean, squares + (self.rows - cells) * mean**2


# The steps of one kind, before and after.
Group = tuple[Steps, Steps]


def _weighed(groups: list[Group]) -> list[tuple[float, Group]]:
    """Both sides weigh the groups alike, so that a change in the mix of steps is no change in speed."""
    total = sum(before.rows + after.rows for before, after in groups)
    return [((before.rows + after.rows) / total, (before, after)) for before, after in groups]


def means(groups: list[Group], width: int) -> tuple[Array, Array]:
    """Each column's, before and after."""
    both = np.zeros(width), np.zeros(width)
    for weight, sides in _weighed(groups):
        for total, steps in zip(both, sides, strict=True):
            columns, mean, _ = steps.moments()
            total[columns] += weight * mean
    return both


def margin(groups: list[Group], alpha: Array) -> Array:
    """Of the difference in each column's mean, by Welch's method."""
    variance, spread = np.zeros(len(alpha)), np.zeros(len(alpha))
    for weight, sides in _weighed(groups):
        for steps in (steps for steps in sides if steps.rows > 1):
            columns, _, squares = steps.moments()
            share = weight**2 * squares / (steps.rows - 1) / steps.rows
            variance[columns] += share
            spread[columns] += share**2 / (steps.rows - 1)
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
