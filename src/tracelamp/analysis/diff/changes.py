"""How each owner's time changed, and whether that is beyond noise."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tracelamp.analysis.diff import noise
from tracelamp.analysis.diff.pace import Drift
from tracelamp.analysis.diff.samples import Owners, Sample
from tracelamp.model.arrays import Array

ALPHA = 0.05
# Below these, a change is not worth naming, however sure it is.
LEAST_CHANGE = 0.02
_LEAST_SHARE = 0.005

Status = Literal["slower", "faster", "unchanged", "new", "vanished", "unknown"]
_Group = tuple[list[Sample], list[Sample]]


@dataclass
class Change:
    """Amounts are a step's, or where there are no steps the whole trace's. For memory, "slower" is more."""

    owners: Owners
    before: float
    after: float
    margin: float | None  # Of the difference.
    calls_before: float
    calls_after: float
    status: Status
    excess: float  # The difference, net of the machine's speed.
    source: str = ""

    @property
    def share(self) -> float | None:
        return self.after / self.before - 1 if self.before else None

    @property
    def net_share(self) -> float | None:
        return self.excess / self.before if self.before else None

    @property
    def per_call_share(self) -> float | None:
        known = self.before and self.calls_before and self.calls_after
        return self.after / self.calls_after / (self.before / self.calls_before) - 1 if known else None

    @property
    def per_call_is_unchanged(self) -> bool:
        return self.per_call_share is not None and abs(self.per_call_share) < LEAST_CHANGE


def changes(
    groups: list[_Group], drift: Drift, faults_ns: float, *, by_wall_time: bool, is_sure: bool
) -> list[Change]:
    """The whole, and then each owner."""
    owners = sorted(
        {name for sides in groups for side in sides for sample in side for name in sample.amounts}
    )

    def tabulated(row: Callable[[Sample], Array]) -> list[tuple[Array, Array]]:
        def table(side: list[Sample]) -> Array:
            return np.array([row(sample) / sample.ranks for sample in side])

        return [(table(old), table(new)) for old, new in groups]

    def spread(counts: Counter[Owners], whole: float | None = None) -> Array:
        return np.array([counts.total() if whole is None else whole, *map(counts.__getitem__, owners)], float)

    def amounts(step: Sample) -> Array:
        return spread(step.amounts, step.step_ns if by_wall_time else None)

    def in_operators(step: Sample) -> Array:
        within: Array = np.minimum(spread(step.in_operators), amounts(step))
        return within

    def net_amounts(step: Sample) -> Array:
        # Time outside operators may be Python, which follows the machine, or waiting, which does not.
        computed = in_operators(step)
        net: Array = computed / step.pace + (amounts(step) - computed) * (1 + 1 / step.pace) / 2
        return net

    was, now = noise.means(tabulated(amounts))
    least = _LEAST_SHARE * max(was[1:].sum(), now[1:].sum())
    # Of many rows some would differ by chance, so the margins hold for all that matter together.
    alpha = np.full(len(owners) + 1, ALPHA)
    alpha[1:] /= max(int((np.maximum(was, now)[1:] >= least).sum()), 1)
    net = tabulated(net_amounts)
    net_was, net_now = noise.means(net)
    computed, computed_now = noise.means(tabulated(in_operators))
    # In the whole, the operators' differences from each other cancel.
    doubt = np.append(min(drift.doubt, abs(drift.factor - 1)), np.full(len(owners), drift.doubt))
    margins = (
        noise.margin(net, alpha) + computed * doubt + (now - computed_now) * abs(1 - 1 / drift.factor) / 2
    )
    margins += faults_ns * computed / max(computed[0], 1)
    calls = noise.means(tabulated(lambda step: spread(step.calls)))

    found = []
    columns = (was, now, margins, *calls, net_now - net_was)
    for name, *figures in zip([(), *owners], *(column.tolist() for column in columns), strict=True):
        before, after, margin, calls_before, calls_after, excess = figures
        margin = margin if is_sure else None
        status = status_of(before, after, excess, margin, least if name else 0)
        found.append(Change(name, before, after, margin, calls_before, calls_after, status, excess))
    return found


def status_of(before: float, after: float, excess: float, margin: float | None, least: float) -> Status:
    if bool(before) != bool(after):
        return "new" if after else "vanished"
    if margin is None:
        return "unknown"
    if abs(excess) <= max(margin, least, LEAST_CHANGE * before if least else 0):
        return "unchanged"
    return "slower" if excess > 0 else "faster"
