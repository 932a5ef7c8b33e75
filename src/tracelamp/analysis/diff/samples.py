"""A recording as samples: one for each step, averaged over the ranks that ran it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from tracelamp.analysis.top import grouped
from tracelamp.analysis.view import View
from tracelamp.model import owned
from tracelamp.model.owned import Metric

Owners = tuple[str, ...]
# Stage and batch size.
Kind = tuple[str | None, int | None]


@dataclass
class Sample:
    ranks: int = 0
    step_ns: int = 0
    amounts: Counter[Owners] = field(default_factory=Counter)
    calls: Counter[Owners] = field(default_factory=Counter)


def by_step(
    view: View, keys: tuple[str, ...], metric: Metric, rename: Callable[[str, str], str]
) -> dict[Kind, list[Sample]]:
    samples: dict[tuple[Kind, int], Sample] = {}
    for part in view.parts:
        of_number = {}
        for step in view.steps(part):
            # A job's first step is all one-off costs.
            if step.number or not part.trace.process.promised or len(part.trace.steps) < 4:
                sample = of_number[str(step.number)] = samples.setdefault(
                    ((step.stage, step.batch_size), step.number), Sample()
                )
                sample.ranks += 1
                sample.step_ns += step.time
        for (number, *owners), (amount, calls) in grouped(
            [(part, view.work(part, metric))], ("step", *keys)
        ).items():
            if number != owned.NO_STEP and number in of_number:
                name = tuple(map(rename, keys, owners))
                of_number[number].amounts[name] += amount
                of_number[number].calls[name] += calls
    kinds: dict[Kind, list[Sample]] = {}
    for (kind, _), sample in samples.items():
        kinds.setdefault(kind, []).append(sample)
    return kinds


def whole(view: View, keys: tuple[str, ...], metric: Metric, rename: Callable[[str, str], str]) -> Sample:
    sample = Sample(ranks=1)
    for owners, (amount, calls) in grouped(
        [(part, view.work(part, metric)) for part in view.parts], keys
    ).items():
        name = tuple(map(rename, keys, owners))
        sample.amounts[name] += amount
        sample.calls[name] += calls
    return sample
