"""The time of the operators that have a cost model, beside what each had to compute and move."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracelamp.measures.activity import Activity
from tracelamp.measures.measure import Selected
from tracelamp.model.arrays import NONE, group, sum_by
from tracelamp.model.categories import PRODUCTS
from tracelamp.model.costs import Cost
from tracelamp.model.devices import Peak
from tracelamp.model.work import Work

_KEYS = ("category", "line", "kernel")


class CostedCalls(NamedTuple):
    """Calls that are alike in all of these. The kernel is their longest."""

    cost: Cost
    peak: Peak | None
    category: str
    line: str
    kernel: str


@dataclass
class CostedOps:
    costs: list[Cost]
    work: Work  # Its `shape` indexes `costs`.

    @property
    def products(self) -> list[Cost]:
        return [cost for cost in self.costs if cost.family in PRODUCTS]

    @classmethod
    def of(cls, activity: Activity) -> "CostedOps":
        """An operator's time is that of the kernels that it launched, or on a CPU its own."""
        attributed, spans = activity.attributed, activity.attributed.trace.spans
        if activity.devices:
            calls = activity.calls
            rows, cost, time, table = calls.row, calls.cost, calls.time, calls.costs
        else:
            rows, cost, table = attributed.costed.rows, attributed.costed.cost, attributed.trace.costs.table
            time = spans.duration[rows]
        work = Work(
            attributed.stack[rows], cost, attributed.step[rows], time, np.ones_like(rows), spans.track[rows]
        )
        return cls(table, work.take((time > 0) & (cost != NONE)).summed())

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> dict[CostedCalls, list[int]]:
        """Time and calls."""
        sums: dict[CostedCalls, list[int]] = {}
        for at in selection:
            costed, owners = at.window.measure(cls), at.window.owners
            work, peaks = (
                at.work(costed.work),
                [at.window.device_of(track).peak for track in range(len(at.window.tracks))],
            )
            columns = [work.shape, work.track, *(owners[key][work.stack] for key in _KEYS)]
            groups, samples = group(*columns)
            totals = (sum_by(groups, values, len(samples)) for values in (work.time, work.count))
            for time, count, cost, track, *names in np.column_stack(
                [*totals, *(at[samples] for at in columns)]
            ).tolist():
                known = sums.setdefault(
                    CostedCalls(costed.costs[cost], peaks[track], *(owners.names[at] for at in names)), [0, 0]
                )
                known[0] += time
                known[1] += count
        return sums
