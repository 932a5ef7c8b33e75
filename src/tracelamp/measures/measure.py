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

    @classmethod
    def of_rows(cls, window: Summary, rows: Array) -> "Selected":
        """Those rows of its steps."""
        return cls(window, np.isin([*range(len(window.steps)), NONE], rows))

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
