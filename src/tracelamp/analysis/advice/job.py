"""The steady steps of a view, as the rules see them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tracelamp.analysis.breakdown import alike, step_rows
from tracelamp.analysis.view import View
from tracelamp.analysis.whole_run import whole_runs
from tracelamp.model.arrays import Array, pick
from tracelamp.model.owned import Metric, Owned, Work
from tracelamp.model.trace import Cost

Works = list[tuple[Owned, Work]]


class Job:
    """Times are means for one step of one rank, or the whole trace where there are no steps."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.rows = [(part, step_rows(view, part)) for part in alike(view)]
        later = [
            (part, rows[[not _is_cold(part, at) for at in rows]]) for part, rows in self.rows if len(rows)
        ]
        if any(len(rows) for _, rows in later):
            self.rows = later
        self.count = sum(len(rows) for _, rows in self.rows)
        self.has_steps = any(part.trace.steps for part, _ in self.rows)
        self.has_device = any("compute" in part.digest.columns for part, _ in self.rows)
        devices = {track.device for part, _ in self.rows for track in part.trace.tracks}
        self.has_accelerator = self.has_device and not all(
            at is None or at.startswith("CPU") for at in devices
        )
        self.step_ns = self.mean("time")

    def column(self, name: str) -> Array:
        return np.concatenate([np.empty(0), *(part.digest.columns[name][rows] for part, rows in self.rows)])

    def mean(self, name: str) -> float:
        return float(self.column(name).sum()) / (self.count or 1)

    def steady(self, part: Owned, rows: Array, work: Work) -> Work:
        return work.take(np.isin(work.step, rows))

    def evidence(self, kind: str) -> Works:
        return [
            (part, self.steady(part, rows, part.digest.evidence[kind]))
            for part, rows in self.rows
            if kind in part.digest.evidence
        ]

    def work(self, metric: Metric) -> Works:
        return [(part, self.steady(part, rows, part.work[metric])) for part, rows in self.rows]

    def costed(self, is_chosen: Callable[[Owned, Cost], bool]) -> Works:
        """Matmuls, convolutions and attention. `shape` indexes the part's costs."""
        works = []
        for part, rows in self.rows:
            chosen = np.array([is_chosen(part, cost) for cost in part.digest.costs], np.bool_)
            work = self.steady(part, rows, part.digest.costed)
            works.append((part, work.take(pick(chosen, work.shape, False))))
        return works

    def time(self, works: Works) -> float:
        return sum(int(work.time.sum()) for _, work in works) / (self.count or 1)

    def calls(self, works: Works) -> float:
        return sum(int(work.count.sum()) for _, work in works) / (self.count or 1)

    @cached_property
    def measured_overhead_ns(self) -> float | None:
        """What recording added to a step, by the unrecorded steps around its window."""
        costs = [cost for run in whole_runs(self.view) for cost in run.windows]
        added = [
            at.during_ns - max(at.before_ns or 0, at.after_ns or 0)
            for at in costs
            if at.during_ns and (at.before_ns or at.after_ns)
        ]
        return max(float(np.mean(added)), 0) if added else None

    @cached_property
    def overhead_ns(self) -> float:
        measured = self.measured_overhead_ns
        return min(self.mean("overhead") if measured is None else measured, self.mean("host_bound"))

    def unrecorded(self, host_ns: float) -> float:
        """What this much time in dispatch and Python would be without the profiler."""
        return host_ns * (1 - self.overhead_ns / max(self.mean("host_bound"), 1))

    @cached_property
    def unrecorded_data_wait_ns(self) -> float | None:
        logs = [history.log for history in self.view.histories if history.log["data_wait_ns"].any()]
        plain = [log[(log["recorded"] == 0) & (log["step"] > 1)] for log in logs]
        steps = sum(int(log["count"].sum()) for log in plain)
        return sum(int(log["data_wait_ns"].sum()) for log in plain) / steps if steps else None


def owned_by(works: Works, key: str, name: str | None) -> Works:
    return [
        (part, work.take(part.owners[key][work.stack] == part.owner_names.index(name)))
        for part, work in works
        if name is not None and name in part.owner_names
    ]


def _is_cold(part: Owned, row: int) -> bool:
    """A job's first step has one-off costs, which are nobody's bottleneck."""
    return row >= 0 and part.trace.process.promised and part.trace.steps[row].number == 0
