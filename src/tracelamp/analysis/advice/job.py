"""The steady steps of a view, as the rules see them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tracelamp.analysis.advice import step_log
from tracelamp.analysis.replay.choosing import sampled_replay
from tracelamp.analysis.replay.engine import Replay
from tracelamp.analysis.replay.overhead import unrecorded
from tracelamp.analysis.replay.subject import Change, Fix
from tracelamp.analysis.view import View
from tracelamp.measures.breakdown import StepParts, comparable
from tracelamp.measures.costed import CostedOps
from tracelamp.measures.losses import Losses
from tracelamp.measures.measure import Selected
from tracelamp.measures.periods import Periods, whole_steps
from tracelamp.measures.waste import Waste
from tracelamp.measures.workers import WorkerTime, WorkerUse
from tracelamp.model.arrays import NONE, Array, pick
from tracelamp.model.costs import Cost
from tracelamp.model.summary import Summary, Works
from tracelamp.model.trace import TRACING, paused
from tracelamp.model.work import Metric, Tally, Work, in_steps

_INFLATED = 0.75
_BATCHES_AHEAD = 3  # For each worker: the usual prefetch_factor, and the one that it is making.


class Job:
    """Times are means for one step of one rank, or the whole trace where there are no steps."""

    def __init__(self, view: View) -> None:
        self.view = view
        selection = comparable(view.selected)
        self.rows = [(at.window, rows) for at, rows in zip(selection, whole_steps(selection), strict=True)]
        later = [
            (window, rows[[not _is_cold(window, at) for at in rows]])
            for window, rows in self.rows
            if len(rows)
        ]
        if any(len(rows) for _, rows in later):
            self.rows = later
        self.count = sum(len(rows) for _, rows in self.rows)
        self.has_steps = any(window.steps for window, _ in self.rows)
        self.has_device = any(window.measure(StepParts).has_device for window, _ in self.rows)
        devices = {track.device for window, _ in self.rows for track in window.tracks}
        self.has_accelerator = self.has_device and not all(
            at is None or at.startswith("CPU") for at in devices
        )
        self.step_ns = self.mean(lambda window: window.measure(Periods).period)

    def column(self, of: Callable[[Summary], Array]) -> Array:
        """`of` gives a window's column by step."""
        return np.concatenate([np.empty(0), *(of(window)[rows] for window, rows in self.rows)])

    def mean(self, of: Callable[[Summary], Array]) -> float:
        return float(self.column(of).sum()) / (self.count or 1)

    def part(self, *names: str) -> float:
        """Of the breakdown."""
        return self.mean(lambda window: np.sum([window.measure(StepParts).parts[at] for at in names], axis=0))

    def steady(self, rows: Array, work: Work) -> Work:
        return work.take(np.isin(work.step, rows))

    def evidence(self, kind: str) -> Works:
        return self._losses.get(kind, [])

    @cached_property
    def _losses(self) -> dict[str, Works]:
        return Losses.merge(self.selected)

    @cached_property
    def selected(self) -> list[Selected]:
        """What a measure merges."""
        return [Selected.of_rows(window, rows) for window, rows in self.rows]

    @cached_property
    def waste(self) -> dict[str, list[tuple[Summary, Tally]]]:
        return Waste.merge(self.selected) if self.has_accelerator else {}

    def on_a_device(self, works: Works, column: str = "time") -> float:
        """A step's sum of that column, as the mean of those of a rank's devices that have any."""
        total = 0.0
        for window, work in works:
            devices = {window.tracks[at].device for at in np.unique(work.track).tolist() if at != NONE}
            total += int(getattr(work, column).sum()) / max(len(devices), 1)
        return total / (self.count or 1)

    def work(self, metric: Metric) -> Works:
        return [
            (window, self.steady(rows, in_steps(window, window.work[metric]))) for window, rows in self.rows
        ]

    def costed(self, is_chosen: Callable[[Summary, Cost], bool]) -> Works:
        """Operators with a cost model. `shape` indexes the window's costs."""
        works = []
        for window, rows in self.rows:
            chosen = np.array([is_chosen(window, cost) for cost in window.measure(CostedOps).costs], np.bool_)
            work = self.steady(rows, window.measure(CostedOps).work)
            works.append((window, work.take(pick(chosen, work.shape, False))))
        return works

    def time(self, works: Works) -> float:
        return sum(int(work.time.sum()) for _, work in works) / (self.count or 1)

    def calls(self, works: Works) -> float:
        return sum(int(work.count.sum()) for _, work in works) / (self.count or 1)

    @cached_property
    def measured_overhead_ns(self) -> float | None:
        """What recording added to a step, by the unrecorded steps around its window."""
        # Workers deliver in bursts, so their waits say nothing of our cost.
        added = step_log.overhead_ns(self.view.histories, without_data_waits=self.workers is not None)
        return None if added is None else max(added - self.mean(_tracing_taken_out), 0)

    @cached_property
    def workers(self) -> WorkerUse | None:
        return WorkerTime.merge(self.selected)

    @cached_property
    def data_wait_ns(self) -> float:
        """For which the job, or its device, waits. A dataset in plain Python is much slower under the line tracer."""
        return self.part("idle_data" if self.has_device else "data") * self._data_share

    @cached_property
    def _data_share(self) -> float:
        logged, recorded = self.unrecorded, self.recorded_data_ns
        return logged.data_wait_ns / recorded if logged and logged.data_wait_ns < _INFLATED * recorded else 1

    @cached_property
    def recorded_data_ns(self) -> float:
        return self.time(owned_by(self.work("host"), "phase", "data"))

    @property
    def unrecorded_step_ns(self) -> float:
        """The period in a replay with the profiler's own cost taken out."""
        return self._replay[2]

    def gain_ns(self, fix: Fix) -> float:
        """What a fix takes off that period."""
        replay, baseline, period = self._replay
        return period - replay.run(lambda subject: baseline[id(subject)] & fix(subject)).period_ns

    @cached_property
    def _replay(self) -> tuple[Replay, dict[int, Change], float]:
        replay = sampled_replay(self.view, {id(window): rows for window, rows in self.rows})
        baseline = {
            id(at): unrecorded(at, self.measured_overhead_ns, self._data_share) for at in replay.subjects
        }
        return replay, baseline, replay.run(lambda subject: baseline[id(subject)]).period_ns

    @cached_property
    def unrecorded(self) -> step_log.Unrecorded | None:
        """None where the job has no DataLoader, or too few such steps."""
        ahead = _BATCHES_AHEAD * self.workers.workers if self.workers else 0
        return step_log.with_data_waits(self.view.histories, ahead)


def owned_by(works: Works, key: str, name: str | None) -> Works:
    return [
        (window, work.take(window.owners[key][work.stack] == window.owners.names.index(name)))
        for window, work in works
        if name is not None and name in window.owners.names
    ]


def _tracing_taken_out(window: Summary) -> Array:
    """By step: the tracer's cost, which is in the step log's times and not in the window's."""
    start = np.array([*(step.start for step in window.steps), 0], np.int64)
    length = np.array([*(step.duration for step in window.steps), 0], np.int64)
    return paused(window.pauses, TRACING).within(start, start + length)


def _is_cold(window: Summary, row: int) -> bool:
    """A job's first step has one-off costs, which are nobody's bottleneck."""
    return row >= 0 and window.process.is_ours and window.steps[row].number == 0
