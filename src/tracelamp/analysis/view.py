"""The part of a recording that the shared filters select. Every analysis starts from one."""

from functools import cached_property

import numpy as np

from tracelamp.analysis.audit import audit
from tracelamp.common.errors import NothingToShowError, UsageError
from tracelamp.common.findings import Finding, merged, some_of
from tracelamp.model import owned
from tracelamp.model.arrays import Array
from tracelamp.model.owned import METRICS, TIME_METRICS, Metric, Owned, Recording, Work
from tracelamp.model.selection import Selection
from tracelamp.model.trace import Step

COVERAGE_KEYS = ("op", "module", "line")
_LOW_COVERAGE = 0.5


class View:
    def __init__(self, recording: Recording, selection: Selection | None = None) -> None:
        self.recording = recording
        self.selection = selection = selection or Selection()
        self.parts = [
            part for part in recording.parts if selection.rank is None or part.rank in selection.rank
        ]
        self.histories = [
            at for at in recording.histories if selection.rank is None or at.rank in selection.rank
        ]
        if not self.parts and not self.histories:
            raise NothingToShowError(
                f"No rank matches the filter. There is {_listed('rank', self._ranks())}."
            )
        if selection.step is not None or selection.stage is not None:
            with_steps = [part for part in self.parts if self.steps(part) or selection.admits(None)]
            if not with_steps:
                steps = [step for part in self.parts for step in part.trace.steps]
                stages = some_of(step.stage for step in steps if step.stage)
                raise NothingToShowError(
                    f"No step matches the filter. There is {_listed('step', [step.number for step in steps])}, "
                    + (f"in stage {stages}." if stages else "and no stage.")
                )
            self.parts = with_steps

    def _ranks(self) -> list[int]:
        return [at.rank for at in self.recording.parts or self.recording.histories]

    def steps(self, part: Owned) -> list[Step]:
        return [step for step in part.trace.steps if self.selection.admits(step)]

    def admitted(self, part: Owned, step_rows: Array) -> Array:
        """A mask beside any column of rows of the part's steps."""
        return self.selection.admitted(part.trace.steps, step_rows)

    def whole(self, part: Owned) -> Owned:
        """The part with its spans, which a summary has to read again."""
        return part if part.device_time is None else self.recording.read_again(part)

    def work(self, part: Owned, metric: Metric) -> Work:
        return self.selected(part, part.work[metric])

    def selected(self, part: Owned, work: Work) -> Work:
        if self.selection.step is None and self.selection.stage is None:
            return work
        return work.take(self.admitted(part, work.step))

    @cached_property
    def default_metric(self) -> Metric:
        return "device" if any(len(self.work(part, "device")) for part in self.parts) else "host"

    def require_something(self) -> None:
        """A run with no window still has its step times to show."""
        if self.parts:
            self.require_work()

    def require_work(self) -> None:
        if not self.parts:
            reasons = "".join(f"\n  {finding}" for finding in self.findings)
            raise NothingToShowError(
                f"The run has no finished window. tracelamp report shows its step times.{reasons}"
            )
        if not any(len(self.work(part, metric)) for part in self.parts for metric in TIME_METRICS):
            raise NothingToShowError(f"There is no operator, Python or device work to show.{self._reasons()}")

    def _reasons(self) -> str:
        return "".join(f"\n  {finding}" for finding in self.findings if finding.severity != "info")

    def metric(self, asked: str | None) -> Metric:
        """The metric to show. Raises, with the reason, if it has no work."""
        if asked is not None and asked not in METRICS:
            raise UsageError(f"The metric must be one of {', '.join(METRICS)}, not {asked!r}.")
        metric = next((known for known in METRICS if known == asked), self.default_metric)
        if any(len(self.work(part, metric)) for part in self.parts):
            return metric
        self.require_work()
        if metric == "memory":
            raise NothingToShowError(
                "No allocation was recorded. Record with tracelamp run --memory, or profile_memory=True in torch.profiler."
            )
        other = next(known for known in METRICS if known != metric)
        raise NothingToShowError(f"There is no {metric} time here. Try --metric {other}.{self._reasons()}")

    def coverage(self) -> dict[str, float]:
        """The share of the default metric that has an owner, by key."""
        return coverage([(part, self.work(part, self.default_metric)) for part in self.parts])

    @cached_property
    def findings(self) -> list[Finding]:
        """Those of the selected ranks' whole traces: a step filter does not hide a fault."""
        found = [*self.recording.findings, *audit(self.parts)]
        shares = coverage([(part, part.work[self.default_metric]) for part in self.parts])
        # Host time outside operators is normal, and a trace with no lines at all has its own finding.
        expected = {
            "op": self.default_metric == "device",
            "line": all(at.trace.lines != "none" for at in self.parts),
        }
        if any(part.work[self.default_metric].time.any() for part in self.parts):
            found += [
                Finding("low-coverage", 1, f"{shares[key]:.0%} has {'an op' if key == 'op' else 'a line'}")
                for key in expected
                if expected[key] and shares[key] < _LOW_COVERAGE
            ]
        return merged(found)


def coverage(works: list[tuple[Owned, Work]]) -> dict[str, float]:
    total, with_owner = 0, dict.fromkeys(COVERAGE_KEYS, 0)
    for part, work in works:
        is_owner = np.array([name not in owned.UNOWNED for name in part.owner_names], np.bool_)
        total += int(work.time.sum())
        for key in COVERAGE_KEYS:
            with_owner[key] += int(work.time[is_owner[part.owners[key][work.stack]]].sum())
    return {key: time / total if total else 0.0 for key, time in with_owner.items()}


def _listed(noun: str, numbers: list[int]) -> str:
    if not numbers:
        return f"no {noun}"
    first, last = min(numbers), max(numbers)
    whole = len(set(numbers)) == last - first + 1 and last > first
    return f"{noun} {first}-{last}" if whole else f"{noun} {some_of(sorted(numbers))}"
