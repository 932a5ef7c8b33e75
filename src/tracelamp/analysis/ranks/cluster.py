"""All that is known of the ranks together."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tracelamp.analysis.ranks import stragglers
from tracelamp.analysis.ranks.stragglers import Delay, Straggler
from tracelamp.analysis.view import View
from tracelamp.loading.windows import Window
from tracelamp.measures.collectives import Matched
from tracelamp.model.arrays import NONE, Array, group, quantile_by, runs

_MOST_HEAT_STEPS = 48
# Matched collectives end closer together than this share of their time, if they were matched rightly.
_WELL_ALIGNED = 0.5


@dataclass
class Clock:
    rank: int
    offset_ns: int
    uncertainty_ns: int


@dataclass
class CollectiveTime:
    """The times are one rank's, in one call."""

    op: str
    ranks: int
    bytes: int | None
    calls: int
    wait_ns: int  # For the last rank to arrive.
    transfer_ns: int
    bytes_per_second: float | None


@dataclass
class HeatMap:
    """Rows are steps, or runs of them, and columns are ranks."""

    shows: Literal["delay", "step time"]
    ranks: list[int]
    steps: list[int | None]
    values_ns: list[list[int | None]]
    step_ns: int


@dataclass
class Cluster:
    matched_by: Literal["sequence", "order"] | None
    confidence: Literal["high", "medium", "low"] | None
    clocks: list[Clock]
    collectives: list[CollectiveTime]
    stragglers: list[Straggler]
    heat: HeatMap | None


def cluster(view: View) -> Cluster | None:
    """A rank is compared with all its peers, whichever ranks are selected."""
    if view.peers is None:
        return None
    windows, matched, kinds = view.recording.windows, view.peers.matched, view.peers.kinds
    if not matched.count:
        times = [
            Delay(window.rank, step.number, period, 0, period, 0, False)
            for window in view.windows
            for step, period in view.periods(window)
        ]
        return Cluster(None, None, [], [], [], _heat(view, times, "step time"))
    aligned = view.peers.clocks
    found, is_stated = stragglers.delays(view, matched, aligned, kinds), bool(matched.by_sequence.all())
    is_tight = np.median(aligned.uncertainty[matched.window]) < _WELL_ALIGNED * np.mean(
        matched.end - matched.start
    )
    latest = {
        window.rank: Clock(window.rank, offset, unsure)
        for window, offset, unsure in zip(
            windows, aligned.offset.tolist(), aligned.uncertainty.tolist(), strict=True
        )
        if unsure != NONE
    }
    return Cluster(
        matched_by="sequence" if is_stated else "order",
        confidence="high" if is_stated else "medium" if is_tight and latest else "low",
        clocks=list(latest.values()),
        collectives=_times(view, windows, matched, aligned.offset),
        stragglers=stragglers.stragglers(view, found, kinds),
        heat=_heat(view, found, "delay"),
    )


def _times(view: View, windows: list[Window], matched: Matched, offset: Array) -> list[CollectiveTime]:
    start = matched.start - offset[matched.window]
    length = matched.end - matched.start
    collective = matched.collective
    wait = np.minimum(quantile_by(collective, start, matched.count, 1)[collective] - start, length)
    size = np.array([kind.bytes for kind in matched.kinds], np.int64)[matched.kind]
    size = quantile_by(collective, size, matched.count, 0.5)[collective]
    members = np.bincount(collective)[collective]
    ops, op = np.unique([kind.op for kind in matched.kinds], return_inverse=True)
    chosen, shown = np.zeros(len(start), np.bool_), {id(window) for window in view.windows}
    for number, its in runs(matched.window):
        chosen[its] = view.admitted(windows[number], matched.step[its]) & (id(windows[number]) in shown)
    selected = np.flatnonzero(chosen)
    alike = group(
        op[matched.kind[selected]], members[selected], np.unique(size[selected], return_inverse=True)[1]
    )[0]
    order, found = np.argsort(alike, kind="stable"), []
    for _, of_kind in runs(alike[order]):
        rows = selected[order[of_kind]]
        first, transfer = rows[0], round(np.mean(length[rows] - wait[rows]))
        moved, calls = int(size[first]) or None, len(np.unique(collective[rows]))
        rate = moved / transfer * 1e9 if moved and transfer else None
        name = str(ops[op[matched.kind[first]]])
        found.append(
            CollectiveTime(
                name, int(members[first]), moved, calls, round(np.mean(wait[rows])), transfer, rate
            )
        )
    return sorted(found, key=lambda known: -known.calls * (known.wait_ns + known.transfer_ns))


def _heat(view: View, cells: list[Delay], shows: Literal["delay", "step time"]) -> HeatMap | None:
    """A row that stands for several steps has their worst."""
    ranks = {rank: at for at, rank in enumerate(sorted({window.rank for window in view.windows}))}
    cells = [cell for cell in cells if cell.rank in ranks]
    if not cells:
        return None
    steps = sorted({cell.step for cell in cells}, key=lambda step: step or 0)
    count = min(len(steps), _MOST_HEAT_STEPS)
    row_of = {step: at * count // len(steps) for at, step in enumerate(steps)}
    values: list[list[int | None]] = [[None] * len(ranks) for _ in range(count)]
    for cell in cells:
        row = values[row_of[cell.step]]
        row[ranks[cell.rank]] = max(row[ranks[cell.rank]] or 0, cell.delay_ns)
    firsts = {row: step for step, row in reversed(row_of.items())}
    return HeatMap(
        shows,
        list(ranks),
        [firsts[row] for row in range(count)],
        values,
        round(np.median([at.step_ns for at in cells])),
    )
