"""The part of a recording that the shared filters select. Every analysis starts from one."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from tracelamp.analysis import roofline, where
from tracelamp.analysis.audit import audit
from tracelamp.analysis.critical import Paths, critical_paths
from tracelamp.analysis.peers import Peers, peers_of
from tracelamp.analysis.roofline import GivenPeak, Modelled
from tracelamp.common.errors import NothingToShowError, UsageError
from tracelamp.common.findings import Finding, merged, some_of
from tracelamp.loading.windows import Recording
from tracelamp.measures.measure import Selected
from tracelamp.measures.periods import Periods, whole_steps
from tracelamp.measures.workers import WorkerTime
from tracelamp.model.arrays import NONE, Array
from tracelamp.model.attributed import Attributed
from tracelamp.model.intervals import Intervals
from tracelamp.model.owners import UNOWNED
from tracelamp.model.selection import Condition, Selection
from tracelamp.model.summary import Summary, Works
from tracelamp.model.trace import Step
from tracelamp.model.work import METRICS, TIME_METRICS, Metric, Work

COVERAGE_KEYS = ("op", "module", "line")
_LOW_COVERAGE = 0.5


class View:
    def __init__(
        self, recording: Recording, selection: Selection | None = None, peak: GivenPeak | None = None
    ) -> None:
        self.recording, self.given_peak = recording, peak or GivenPeak()
        self._works: dict[Metric, Works] = {}
        self.selection = selection = selection or Selection()
        self.windows = [
            window for window in recording.windows if selection.rank is None or window.rank in selection.rank
        ]
        self.histories = [
            at for at in recording.histories if selection.rank is None or at.rank in selection.rank
        ]
        self.sampled = [at for at in recording.sampled if selection.rank is None or at.rank in selection.rank]
        if not (self.windows or self.histories or self.sampled):
            raise NothingToShowError(
                f"No rank matches the filter. There is {_listed('rank', self._ranks())}."
            )
        self.is_whole_run = selection.step is None and selection.stage is None
        if not self.is_whole_run:
            with_steps = [window for window in self.windows if self.steps(window) or selection.admits(None)]
            if not with_steps:
                steps = [step for window in self.windows for step in window.steps]
                stages = some_of(step.stage for step in steps if step.stage)
                raise NothingToShowError(
                    f"No step matches the filter. There is {_listed('step', [step.number for step in steps])}, "
                    + (f"in stage {stages}." if stages else "and no stage.")
                )
            self.windows = with_steps

    def _ranks(self) -> list[int]:
        return [
            at.rank for at in self.recording.windows or self.recording.histories or self.recording.sampled
        ]

    def steps(self, window: Summary) -> list[Step]:
        return [step for step in window.steps if self.selection.admits(step)]

    def shown_time(self, window: Summary) -> Intervals | None:
        """That of the selected steps. None where no filter on steps is given."""
        if self.is_whole_run:
            return None
        return Intervals.of_pairs((step.start, step.start + step.duration) for step in self.steps(window))

    def admitted(self, window: Summary, step_rows: Array) -> Array:
        """A mask beside any column of rows of the window's steps."""
        mask: Array = self.selection.admitted(window.steps)[step_rows]
        return mask

    @cached_property
    def selected(self) -> list[Selected]:
        """What a measure merges."""
        return [Selected(window, self.selection.admitted(window.steps)) for window in self.windows]

    def periods(self, window: Summary) -> list[tuple[Step, int]]:
        """The selected steps that the window did not cut short, each with its period."""
        periods = window.measure(Periods).period
        rows = self._whole_steps[id(window)].tolist() if window.steps else []
        return [(window.steps[row], int(periods[row])) for row in rows]

    @cached_property
    def _whole_steps(self) -> dict[int, Array]:
        return {
            id(at.window): rows for at, rows in zip(self.selected, whole_steps(self.selected), strict=True)
        }

    def filtered(self, window: Summary, work: Work) -> Work:
        if not self.is_whole_run:
            work = work.take(self.admitted(window, work.step))
        return work.take(where.matching(window, work, self.selection.where)) if self.selection.where else work

    def shown_spans(self, window: Summary, attributed: Attributed) -> Array:
        """A mask beside the window's spans."""
        shown = self.admitted(window, attributed.step)
        if self.selection.where:
            spans, stack = attributed.trace.spans, attributed.stack
            work = Work(stack, attributed.shape, attributed.step, spans.duration, spans.duration, spans.track)
            shown &= (stack != NONE) & where.matching(window, work, self.selection.where)
        return shown

    def works(self, metric: Metric) -> Works:
        """The critical path may run through ranks that are not selected."""
        if metric not in self._works:
            if metric == "critical":
                conditions = self.selection.where
                self._works[metric] = [
                    (at, work.take(where.matching(at, work, conditions)))
                    for at, work in self.paths.every_step.works()
                ]
            elif metric == "wall":
                summaries = [run.wall.summary for run in self.sampled if self.is_whole_run]
                self._works[metric] = [(at, self.filtered(at, at.work[metric])) for at in summaries]
            else:
                self._works[metric] = [
                    (window, self.filtered(window, window.work[metric])) for window in self.windows
                ]
            if metric == "host" and any(condition.key == "thread" for condition in self.selection.where):
                self._works[metric] = [
                    (at, Work.joined([work, self.filtered(at, at.measure(WorkerTime).work)]))
                    for at, work in self._works[metric]
                ]
        return self._works[metric]

    @property
    def summaries(self) -> list[Summary]:
        """The windows, and the whole runs."""
        return [*self.windows, *(summary for summary, _ in self.works("wall"))]

    def has(self, metric: Metric) -> bool:
        return any(len(work) for _, work in self.works(metric))

    @cached_property
    def unfiltered(self) -> "View":
        """Without `--where`."""
        return self.choosing(replace(self.selection, where=())) if self.selection.where else self

    def choosing(self, selection: Selection) -> "View":
        """Another selection of the same recording, which need not match its ranks' collectives again."""
        other = View(self.recording, selection, self.given_peak)
        if "peers" in vars(self):
            other.peers = self.peers
        return other

    def narrowed(self, conditions: tuple[Condition, ...]) -> "View":
        return (
            self.choosing(replace(self.selection, where=self.selection.where + conditions))
            if conditions
            else self
        )

    @cached_property
    def paths(self) -> Paths:
        return critical_paths(self.selected, self.peers)

    @cached_property
    def roofline(self) -> list[Modelled]:
        return roofline.roofline(self.selected, self.given_peak)

    def aligned_origin(self, window: Summary) -> int:
        """On one clock with the other ranks'."""
        return int(self.peers.origins[self.peers.position[id(window)]]) if self.peers else window.origin_ns

    @cached_property
    def peers(self) -> Peers | None:
        """Of all ranks, whichever are selected."""
        return peers_of(self.recording.windows)

    @cached_property
    def default_metric(self) -> Metric:
        if any(window.is_memory_snapshot for window in self.windows) and not self.unfiltered.has("host"):
            return "memory"
        return "device" if self.unfiltered.has("device") else "host"

    def require_something(self) -> None:
        """A run with no window still has its step times to show."""
        if self.windows:
            self.require_work()

    def require_work(self) -> None:
        if not self.windows:
            reasons = "".join(f"\n  {finding}" for finding in self.findings)
            wall = ", and --metric wall its samples" * bool(self.sampled)
            raise NothingToShowError(
                f"The run has no finished window. tracelamp report shows its step times{wall}.{reasons}"
            )
        if not any(map(self.unfiltered.has, (*TIME_METRICS, self.default_metric))):
            raise NothingToShowError(f"There is no operator, Python or device work to show.{self._reasons()}")

    def _reasons(self) -> str:
        return "".join(f"\n  {finding}" for finding in self.findings if finding.severity != "info")

    def metric(self, asked: str | None) -> Metric:
        """The metric to show. Raises, with the reason, if it has no work."""
        if asked is not None and asked not in METRICS:
            raise UsageError(f"The metric must be one of {', '.join(METRICS)}, not {asked!r}.")
        metric = next((known for known in METRICS if known == asked), self.default_metric)
        if self.has(metric):
            return metric
        if metric != "wall":
            self.require_work()
        if self.unfiltered.has(metric):
            by_metric: dict[str, Works] = {
                name: self.unfiltered.works(name) for name in (metric, *TIME_METRICS)
            }
            raise NothingToShowError(where.why_nothing(self.selection.where, metric, by_metric))
        if metric == "memory":
            raise NothingToShowError(
                "No allocation was recorded. Record with tracelamp run --memory, or profile_memory=True in torch.profiler."
            )
        if metric == "wall":
            raise NothingToShowError(
                "There are no samples of the whole run. tracelamp run takes them, unless given --no-sample."
                if self.is_whole_run
                else "Wall time is summed over the whole run, so --step and --stage cannot choose from it."
            )
        other = next(
            known for known in (*TIME_METRICS, "memory") if known != metric and self.unfiltered.has(known)
        )
        raise NothingToShowError(f"There is no {metric} time here. Try --metric {other}.{self._reasons()}")

    def coverage(self) -> dict[str, float]:
        """The share of the default metric that has an owner, by key."""
        return coverage(self.unfiltered.works(self.default_metric))

    @cached_property
    def findings(self) -> list[Finding]:
        """Those of the selected ranks' whole traces: a step filter does not hide a fault."""
        found = [
            *self.recording.findings,
            *audit(self.selected),
            *(self.peers.findings if self.peers else []),
        ]
        if self.given_peak != GivenPeak() or any(
            at.peak for window in self.windows for at in window.devices.values()
        ):
            found += roofline.findings(self.roofline)
        shares = coverage([(window, window.work[self.default_metric]) for window in self.windows])
        # Host time outside operators is normal, and a trace with no lines at all has its own finding.
        expected = {
            "op": self.default_metric == "device",
            "line": all(at.lines != "none" for at in self.windows),
        }
        if self.default_metric != "memory" and any(
            at.work[self.default_metric].time.any() for at in self.windows
        ):
            found += [
                Finding("low-coverage", 1, f"{shares[key]:.0%} has {'an op' if key == 'op' else 'a line'}")
                for key in expected
                if expected[key] and shares[key] < _LOW_COVERAGE
            ]
        return merged(found)


def coverage(works: Works) -> dict[str, float]:
    total, with_owner = 0, dict.fromkeys(COVERAGE_KEYS, 0)
    for window, work in works:
        is_owner = np.array([name not in UNOWNED for name in window.owners.names], np.bool_)
        total += int(work.time.sum())
        for key in COVERAGE_KEYS:
            with_owner[key] += int(work.time[is_owner[window.owners[key][work.stack]]].sum())
    return {key: time / total if total else 0.0 for key, time in with_owner.items()}


def _listed(noun: str, numbers: list[int]) -> str:
    if not numbers:
        return f"no {noun}"
    first, last = min(numbers), max(numbers)
    whole = len(set(numbers)) == last - first + 1 and last > first
    return f"{noun} {first}-{last}" if whole else f"{noun} {some_of(sorted(numbers))}"
