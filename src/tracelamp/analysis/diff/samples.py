"""A recording as samples: one for each step, averaged over the ranks that ran it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from tracelamp.analysis.view import View
from tracelamp.model.arrays import pick
from tracelamp.model.meanings import Meaning
from tracelamp.model.owners import NO_SHAPE, PYTHON
from tracelamp.model.summary import grouped
from tracelamp.model.work import Metric

LEAST_STEPS = 3
_CONTROL_KEYS = ("op", "shape", "module", "phase")

Owners = tuple[str, ...]
# Stage and batch size.
Kind = tuple[str | None, int | None]


@dataclass
class Sample:
    ranks: int = 0
    step_ns: int = 0
    amounts: Counter[Owners] = field(default_factory=Counter)
    calls: Counter[Owners] = field(default_factory=Counter)
    # The rest is for telling the machine's speed.
    in_operators: Counter[Owners] = field(default_factory=Counter)  # That part of `amounts`.
    operators: dict[Owners, tuple[int, int]] = field(
        default_factory=dict
    )  # Time and calls, by _CONTROL_KEYS.
    pace: float = 1


def by_step(
    view: View,
    keys: tuple[str, ...],
    metric: Metric,
    rename: Callable[[str, str], str],
    *,
    with_operators: bool,
) -> dict[Kind, list[Sample]]:
    samples: dict[tuple[Kind, int], Sample] = {}
    for step, period in (pair for at in view.windows for pair in view.periods(at)):
        sample = samples.setdefault(((step.stage, step.batch_size), step.number), Sample())
        sample.ranks += 1
        sample.step_ns += period
    for window, work in view.works(metric):
        keyed = {str(step.number): ((step.stage, step.batch_size), step.number) for step in window.steps}
        of_number = {number: samples[key] for number, key in keyed.items() if key in samples}
        if (
            metric == "critical"
        ):  # The ranks have one path between them, and a sample is divided by their number.
            ranks = [
                of_number[str(step.number)].ranks if str(step.number) in of_number else 0
                for step in window.steps
            ]
            work = replace(work, time=work.time * pick(np.array(ranks, np.int64), work.step, 0))
        works = [(window, work)]
        for (number, op, *owners), (amount, calls) in grouped(works, ("step", "op", *keys)).items():
            if number in of_number:
                sample, name = of_number[number], tuple(map(rename, keys, owners))
                sample.amounts[name] += amount
                sample.calls[name] += calls
                sample.in_operators[name] += amount * (op != PYTHON)
        if with_operators:
            _add_operators(
                of_number, grouped(works, ("step", *_CONTROL_KEYS)), window.names_meaning(Meaning.BUILT_IN)
            )
    is_ours = any(window.process.is_ours for window in view.windows)
    kinds: dict[Kind, list[Sample]] = {}
    counts = Counter(kind for kind, _ in samples)
    for (kind, position), sample in samples.items():
        # A job's first step is all one-off costs, so it goes where enough others are left.
        if position or not is_ours or counts[kind] <= LEAST_STEPS:
            kinds.setdefault(kind, []).append(sample)
    return kinds


def _add_operators(
    of_number: dict[str, Sample], sums: dict[Owners, tuple[int, int]], built_in: set[str]
) -> None:
    """Only the framework's own: the insides of any other operator may be what has changed."""
    for (number, *owners), (time, calls) in sums.items():
        if number in of_number and time and calls and owners[0] in built_in and NO_SHAPE not in owners:
            known, name = of_number[number].operators, tuple(owners)
            known_time, known_calls = known.get(name, (0, 0))
            known[name] = (known_time + time, known_calls + calls)


def whole(view: View, keys: tuple[str, ...], metric: Metric, rename: Callable[[str, str], str]) -> Sample:
    sample = Sample(ranks=1)
    for owners, (amount, calls) in grouped(view.works(metric), keys).items():
        name = tuple(map(rename, keys, owners))
        sample.amounts[name] += amount
        sample.calls[name] += calls
    return sample
