"""What a measure is, and what it is given to merge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tracelamp.measures.activity import Activity
from tracelamp.model.arrays import NONE, Array
from tracelamp.model.summary import Summary
from tracelamp.model.work import Work


@dataclass
class Selected:
    """A window, and which of its steps a question is about."""

    window: Summary
    admitted: Array  # A mask beside its steps, with one more entry for work outside any.

    def work(self, work: Work) -> Work:
        return work if self.admitted.all() else work.take(self.admitted[work.step])


class Measure(Protocol):
    """A dataclass of arrays, numbers and texts, which is all that the cache can store. It never grows with the
    number of spans, unless it must name each of them."""

    @classmethod
    def of(cls, activity: Activity) -> "Measure":
        """Runs in a worker, on one window."""

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> Any:
        """Runs in the driver, on every selected window."""


def step_rows(selection: Sequence[Selected]) -> list[Array]:
    """For each window, its selected rows in a column by step.

    Such a column has one more row, for the whole trace. That stands in where no window has steps.
    """
    if not any(at.window.steps for at in selection):
        return [np.array([NONE]) for _ in selection]
    return [np.flatnonzero(at.admitted[:-1]) for at in selection]


def gathered(selection: Sequence[Selected], columns: Sequence[Array]) -> Array:
    """The selected rows of one such column from each window, end to end."""
    chosen = (column[rows] for column, rows in zip(columns, step_rows(selection), strict=True))
    return np.concatenate([np.empty(0, np.int64), *chosen])
