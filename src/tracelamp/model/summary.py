"""A window's summary: its time by owner, and its measures. It has no spans, so thousands of them fit in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tracelamp.model.arrays import Array, group, sum_by
from tracelamp.model.meanings import Meaning
from tracelamp.model.owners import (
    NO_DTYPE,
    NO_SHAPE,
    NO_STAGE,
    NO_STEP,
    NO_STREAM,
    NO_THREAD,
    UNOWNED,
    Owners,
)
from tracelamp.model.stacks import Stacks
from tracelamp.model.trace import Header
from tracelamp.model.work import Metric, Work

_Measure = TypeVar("_Measure")


@dataclass(kw_only=True)
class Summary(Header):
    stacks: Stacks
    owners: Owners
    work: dict[Metric, Work]
    measures: dict[type, Any]
    rank: int = 0
    number: int = 0  # Among its rank's windows.

    def measure(self, kind: type[_Measure]) -> _Measure:
        found: _Measure = self.measures[kind]
        return found

    def names_meaning(self, meaning: Meaning) -> set[str]:
        """Of the operators, annotations and kernels in its stacks."""
        wanted = int(meaning)
        return {frame.name for frame in self.stacks.frames if frame.meaning & wanted}

    def labelled(self, work: Work, key: str) -> tuple[Array, list[str]]:
        """A key's column for some of its work, as numbers and the names that they index. NONE is the last name."""
        if key == "step":
            return work.step, [*(str(step.number) for step in self.steps), NO_STEP]
        if key == "stage":
            return work.step, [*(step.stage or NO_STAGE for step in self.steps), NO_STAGE]
        if key == "rank":
            return np.zeros(len(work), np.int8), [str(self.rank)]
        if key == "shape":
            return work.shape, [*(shape or NO_SHAPE for shape in self.shapes), NO_SHAPE]
        if key == "dtype":
            return work.shape, [*(dtype or NO_DTYPE for dtype in self.dtypes), NO_DTYPE]
        if key == "thread":
            return work.track, [*(NO_THREAD if at.device else at.name for at in self.tracks), NO_THREAD]
        if key == "stream":
            names = (at.name.removeprefix("stream ") if at.device else NO_STREAM for at in self.tracks)
            return work.track, [*names, NO_STREAM]
        return self.owners[key][work.stack], self.owners.names


# Work from several windows. Its stacks, steps and shapes mean something only beside its window.
Works = Sequence[tuple[Summary, Work]]


def grouped(
    works: Iterable[tuple[Summary, Work]], keys: Sequence[str]
) -> dict[tuple[str, ...], tuple[int, int]]:
    """Time and count by owners."""
    sums: dict[tuple[str, ...], tuple[int, int]] = {}
    for window, work in works:
        columns = [window.labelled(work, key) for key in keys]
        groups, samples = group(*(numbers for numbers, _ in columns))
        labels = zip(
            *([names[at] for at in numbers[samples].tolist()] for numbers, names in columns), strict=True
        )
        times, counts = (sum_by(groups, values, len(samples)).tolist() for values in (work.time, work.count))
        for label, time, count in zip(labels, times, counts, strict=True):
            known_time, known_count = sums.get(label, (0, 0))
            sums[label] = (known_time + time, known_count + count)
    return sums


def heaviest(works: Iterable[tuple[Summary, Work]], key: str) -> str | None:
    """The owner with the most time, bracketed names aside."""
    sums = {name: time for (name,), (time, _) in grouped(works, [key]).items() if name not in UNOWNED}
    return max(sorted(sums), key=sums.__getitem__, default=None)
