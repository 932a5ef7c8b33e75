"""How each owner's time changed, and whether that is beyond noise."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tracelamp.analysis.diff import noise
from tracelamp.analysis.diff.pace import Drift
from tracelamp.analysis.diff.samples import Owners, Sample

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

    column_of = {name: at for at, name in enumerate(owners, 1)}
    width = len(owners) + 1
    tables = [
        (_tables(old, column_of, by_wall_time), _tables(new, column_of, by_wall_time)) for old, new in groups
    ]
    amounts, in_operators, net, call_counts = ([(old[at], new[at]) for old, new in tables] for at in range(4))

    was, now = noise.means(amounts, width)
    least = _LEAST_SHARE * max(was[1:].sum(), now[1:].sum())
    # Of many rows some would differ by chance, so the margins hold for all that matter together.
    alpha = np.full(width, ALPHA)
    alpha[1:] /= max(int((np.maximum(was, now)[1:] >= least).sum()), 1)
    net_was, net_now = noise.means(net, width)
    computed, computed_now = noise.means(in_operators, width)
    # In the whole, the operators' differences from each other cancel.
    doubt = np.append(min(drift.doubt, abs(drift.factor - 1)), np.full(len(owners), drift.doubt))
    margins = (
        noise.margin(net, alpha) + computed * doubt + (now - computed_now) * abs(1 - 1 / drift.factor) / 2
    )
    margins += faults_ns * computed / max(computed[0], 1)
    calls = noise.means(call_counts, width)

    found = []
    columns = (was, now, margins, *calls, net_now - net_was)
    for name, *figures in zip([(), *owners], *(column.tolist() for column in columns), strict=True):
        before, after, margin, calls_before, calls_after, excess = figures
        margin = margin if is_sure else None
        status = status_of(before, after, excess, margin, least if name else 0)
        found.append(Change(name, before, after, margin, calls_before, calls_after, status, excess))
    return found


def _tables(steps: list[Sample], column_of: dict[Owners, int], by_wall_time: bool) -> list[noise.Steps]:
    """Amounts, their part in operators, amounts net of the machine's pace, and calls. Column 0 is the whole."""
    cells = []
    for step in steps:
        whole = step.step_ns if by_wall_time else step.amounts.total()
        cells.append((0, step.ranks, step.pace, whole, step.in_operators.total(), step.calls.total()))
        cells += [
            (column_of[name], step.ranks, step.pace, amount, step.in_operators[name], step.calls[name])
            for name, amount in step.amounts.items()
        ]
    column, ranks, pace, amount, computed, calls = np.array(cells, float).T
    computed = np.minimum(computed, amount)
    # Time outside operators may be Python, which follows the machine, or waiting, which does not.
    net = computed / pace + (amount - computed) * (1 + 1 / pace) / 2
    return [
        noise.Steps(len(steps), column.astype(np.intp), value / ranks)
        for value in (amount, computed, net, calls)
    ]


def status_of(before: float, after: float, excess: float, margin: float | None, least: float) -> Status:
    if bool(before) != bool(after):
        return "new" if after else "vanished"
    if margin is None:
        return "unknown"
    if abs(excess) <= max(margin, least, LEAST_CHANGE * before if least else 0):
        return "unchanged"
    return "slower" if excess > 0 else "faster"
