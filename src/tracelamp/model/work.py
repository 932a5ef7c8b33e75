"""Time summed by owner. Tables, flame graphs and exports are all group-bys on `Work`."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from tracelamp.model.arrays import Array, group, none, sum_by
from tracelamp.model.trace import Header

Metric = Literal["device", "host", "memory", "critical", "wall"]
# Those that a window has by itself. The critical path can run through several.
TIME_METRICS: tuple[Metric, ...] = ("device", "host")
METRICS: tuple[Metric, ...] = (*TIME_METRICS, "critical", "memory", "wall")


@dataclass
class Work:
    """One metric's time, summed by (stack, shape, step, track). Every nanosecond is in exactly one row.

    For the memory metric, `time` is bytes.
    """

    stack: Array
    shape: Array
    step: Array  # A row of `Trace.steps`.
    time: Array
    count: Array
    track: Array = field(default_factory=lambda: none(0))  # Where it ran. Left out, it is NONE throughout.

    def __post_init__(self) -> None:
        if len(self.track) != len(self.time):
            self.track = none(len(self.time))

    def __len__(self) -> int:
        return len(self.time)

    @classmethod
    def joined(cls, tables: "list[Work]") -> "Work":
        columns = (
            np.concatenate([none(0), *(getattr(table, name) for table in tables)])
            for name in cls.__dataclass_fields__
        )
        return cls(*columns).summed()

    def summed(self) -> "Work":
        groups, samples = group(self.stack, self.shape, self.step, self.track)
        summed = self.take(samples)
        summed.time, summed.count = (
            sum_by(groups, column, len(samples)) for column in (self.time, self.count)
        )
        return summed.take((summed.time != 0) | (summed.count > 0))

    def take(self, rows: Array) -> "Work":
        return Work(*(column[rows] for column in vars(self).values()))


def in_steps(trace: Header, work: Work) -> Work:
    """Without the threads that run beside them."""
    beside = [number for number, track in enumerate(trace.tracks) if track.is_beside]
    return work.take(~np.isin(work.track, beside)) if beside else work


@dataclass
class Tally:
    """Work with more sums beside its time, such as bytes."""

    work: Work
    sums: dict[str, Array]

    @classmethod
    def of(cls, work: Work, **values: Array) -> "Tally":
        groups, samples = group(work.stack, work.shape, work.step, work.track)
        summed = work.take(samples)
        summed.time, summed.count = (sum_by(groups, at, len(samples)) for at in (work.time, work.count))
        return cls(summed, {name: sum_by(groups, column, len(samples)) for name, column in values.items()})

    def take(self, rows: Array) -> "Tally":
        return Tally(self.work.take(rows), {name: column[rows] for name, column in self.sums.items()})

    def of_sum(self, name: str) -> Work:
        """With that sum in place of the time."""
        return replace(self.work, time=self.sums[name])
