"""The time of matmul, convolution and attention, beside what each had to compute."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracelamp.measures.activity import Activity
from tracelamp.measures.measure import Selected
from tracelamp.model.arrays import NONE, group, pick, sum_by
from tracelamp.model.costs import Cost
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind
from tracelamp.model.work import Work


@dataclass
class CostedOps:
    costs: list[Cost]
    work: Work  # Its `shape` indexes `costs`.

    @classmethod
    def of(cls, activity: Activity) -> "CostedOps":
        """An operator's time is that of the kernels that it launched, or on a CPU its own."""
        attributed, trace = activity.attributed, activity.attributed.trace
        rows, cost, table = trace.costs.rows, trace.costs.cost, trace.costs.table
        time = trace.spans.duration[rows]
        if len(rows) and activity.devices:
            kernels = activity.work[activity.kind[activity.work] == Kind.KERNEL]
            among = np.full(len(activity.kind) + 1, NONE, np.int32)
            among[rows] = np.arange(len(rows))
            at, owner = kernels, among[kernels]
            while ((owner == NONE) & (at != NONE)).any():
                at = np.where(owner == NONE, pick(attributed.parent, at), NONE)
                owner = np.where(owner == NONE, among[at], owner)
            kernels, owner = kernels[owner != NONE], owner[owner != NONE]
            time = sum_by(owner, trace.spans.duration[kernels], len(rows))
            in_tf32 = np.isin(np.arange(len(rows)), owner[activity.means(Meaning.TF32_MATMUL, kernels)])
            cost, table = (
                cost + in_tf32 * len(table),
                table + [known._replace(dtype="tf32") for known in table],
            )
        work = Work(attributed.stack[rows], cost, attributed.step[rows], time, np.ones_like(rows))
        return cls(table, work.take(time > 0).summed())

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> dict[tuple[Cost, str], list[int]]:
        """Time and calls, by cost and line."""
        sums: dict[tuple[Cost, str], list[int]] = {}
        for at in selection:
            costed, owners = at.window.measure(cls), at.window.owners
            work = at.work(costed.work)
            line = owners["line"][work.stack]
            groups, samples = group(work.shape, line)
            totals = (sum_by(groups, values, len(samples)) for values in (work.time, work.count))
            for cost, name, time, count in zip(
                *(column.tolist() for column in (work.shape[samples], line[samples], *totals)), strict=True
            ):
                known = sums.setdefault((costed.costs[cost], owners.names[name]), [0, 0])
                known[0] += time
                known[1] += count
        return sums
