"""Which ranks are late, by how much, and what they did that their peers did not."""

from dataclasses import dataclass
from statistics import median_low

import numpy as np

from tracelamp.analysis.clocks import Clocks
from tracelamp.analysis.ranks.collector_stalls import collector_stalls
from tracelamp.analysis.top import source_of
from tracelamp.analysis.view import View
from tracelamp.loading.windows import Window
from tracelamp.measures.collectives import Collectives, Matched
from tracelamp.measures.periods import period_of
from tracelamp.model.arrays import NONE, group, quantile_by, runs
from tracelamp.model.intervals import union_ns
from tracelamp.model.owners import UNOWNED
from tracelamp.model.summary import grouped
from tracelamp.model.work import TIME_METRICS, Metric

_LEAST_SHARE = 0.05
# Ranks that share a host's cores are put off by a scheduler's time slice or two.
_LEAST_ON_A_HOST_NS = 10_000_000
_MOST_EXPLAINED = 8
_MOST_PEERS = 15
_CAUSES = 3
_LEAST_CAUSE = 0.15


@dataclass
class Cause:
    metric: Metric
    op: str
    line: str | None
    source: str
    excess_ns: int  # A step, over the peers' median.


@dataclass
class Straggler:
    rank: int
    host: str
    delay_ns: int  # A step: how long after its peers' median it reached their collectives.
    uncertainty_ns: int
    late_start_ns: int  # How much later than theirs its steps began.
    causes: list[Cause]
    steps: int  # That the evidence is from. One step may be an accident.


@dataclass
class Delay:
    """Of one rank in one step."""

    rank: int
    step: int | None
    delay_ns: int
    uncertainty_ns: int
    step_ns: int
    began_ns: int
    on_device: bool


def delays(view: View, matched: Matched, clocks: Clocks, kinds: dict[int, int]) -> list[Delay]:
    windows = view.recording.windows
    earliest = min(window.origin_ns for window in windows)
    start = matched.start - clocks.offset[matched.window]
    alike, _ = group(matched.collective, np.array([kinds[window.rank] for window in windows])[matched.window])
    usual = quantile_by(alike, start, int(alike.max(initial=0)) + 1, 0.5)[alike]
    pair = group(matched.window, matched.step)[0]
    order, found = np.argsort(pair, kind="stable"), []
    stalls = {(at.rank, at.step): at.time_ns for at in collector_stalls(view)}
    for _, of_pair in runs(pair[order]):
        rows = order[of_pair]
        number, row = int(matched.window[rows[0]]), int(matched.step[rows[0]])
        window, unsure = windows[number], int(clocks.uncertainty[number])
        step = None if row == NONE else window.steps[row]
        if unsure != NONE and view.selection.admits(step) and (step or not window.steps):
            # Collectives overlap, so being late for several at once counts once.
            late = rows[start[rows] - usual[rows] > unsure]
            began = window.origin_ns - earliest - int(clocks.offset[number]) + (step.start if step else 0)
            delay, time = union_ns(usual[late], start[late]), period_of(window, row)
            found.append(
                Delay(
                    window.rank,
                    step and step.number,
                    max(delay - stalls.get((window.rank, step and step.number), 0), 0),
                    unsure,
                    time,
                    began,
                    window.measure(Collectives).on_device,
                )
            )
    return found


def stragglers(view: View, found: list[Delay], kinds: dict[int, int]) -> list[Straggler]:
    """A rank is blamed if it is late in three steps of four, by more than the clocks' uncertainty could explain."""
    by_rank: dict[int, list[Delay]] = {}
    beginnings: dict[tuple[int, int | None], list[int]] = {}
    for delay in found:
        by_rank.setdefault(delay.rank, []).append(delay)
        beginnings.setdefault((kinds[delay.rank], delay.step), []).append(delay.began_ns)
    usual = {key: median_low(times) for key, times in beginnings.items()}
    hosts, blamed = {window.rank: window.process.host for window in view.windows}, []
    for rank, steps in by_rank.items():
        unsure = 2 * max(step.uncertainty_ns for step in steps)  # Its own clock's, and its peers'.
        least = max(
            unsure,
            _LEAST_SHARE * median_low(step.step_ns for step in steps),
            0 if steps[0].on_device else _LEAST_ON_A_HOST_NS,
        )
        if rank in hosts and sorted(step.delay_ns for step in steps)[len(steps) // 4] > least:
            delay_ns = sum(step.delay_ns for step in steps) // len(steps)
            late_start = sum(step.began_ns - usual[kinds[rank], step.step] for step in steps) // len(steps)
            blamed.append(
                Straggler(
                    rank,
                    hosts[rank],
                    delay_ns,
                    unsure,
                    late_start if abs(late_start) > unsure else 0,
                    [],
                    len(steps),
                )
            )
    blamed.sort(key=lambda known: (-known.delay_ns, known.rank))
    late = {known.rank for known in blamed}
    for known in blamed[:_MOST_EXPLAINED]:
        like = [rank for rank in by_rank if kinds[rank] == kinds[known.rank] and rank != known.rank]
        peers = [rank for rank in like if rank not in late] or like
        known.causes = _causes(view, known, peers[:: len(peers) // _MOST_PEERS + 1])
    return blamed


def _causes(view: View, straggler: Straggler, peers: list[int]) -> list[Cause]:
    causes = []
    for metric in TIME_METRICS if peers else ():
        own, *theirs = (
            _a_step(view, [at for at in view.recording.windows if at.rank == rank], metric)
            for rank in (straggler.rank, *peers)
        )
        for (op, line), time in own.items():
            excess = time - median_low(peer.get((op, line), 0) for peer in theirs)
            if excess > _LEAST_CAUSE * straggler.delay_ns:
                where = None if line in UNOWNED else line
                causes.append(Cause(metric, op, where, source_of(view, where), excess))
    return sorted(causes, key=lambda cause: (-cause.excess_ns, cause.op))[:_CAUSES]


def _a_step(view: View, windows: list[Window], metric: Metric) -> dict[tuple[str, ...], int]:
    """Time by operator and line, less that of collectives, which is waiting."""
    count, works = sum(len(view.steps(window)) for window in windows), []
    for window in windows:
        work = view.filtered(window, window.work[metric])
        is_waiting = np.isin(window.stacks.frame[work.stack], window.measure(Collectives).frames)
        works.append((window, work.take(~is_waiting & ((work.step != NONE) | (not count)))))
    return {owners: time // max(count, 1) for owners, (time, _) in grouped(works, ("op", "line")).items()}
