"""Steps by stage and batch size: their times, their tokens, and what kept the device waiting."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tracelamp.analysis.view import View
from tracelamp.loading.windows import Window
from tracelamp.measures.periods import Periods
from tracelamp.model.arrays import group, sum_by
from tracelamp.model.owners import NO_STAGE, NO_STEP
from tracelamp.model.work import Metric

_TOP_OPS = 5
Key = tuple[str, int | None]
_OUTSIDE: Key = (NO_STEP, None)


@dataclass
class OpTime:
    op: str
    time_ns: int


@dataclass
class StageRow:
    """Times are periods."""

    stage: str
    batch_size: int | None
    steps: int
    p50_ns: int | None
    p90_ns: int | None
    p99_ns: int | None
    tokens_per_second: float | None
    device_busy_share: float | None
    host_gap_ns: int | None  # A step's time with the device idle, or on a CPU outside any operator.
    between_steps_ns: int | None  # The median wait from one of these to the next step.
    time_ns: int  # Of the default metric.
    top_ops: list[OpTime]


@dataclass
class Tally:
    """It can be added up over windows and ranks."""

    times: list[int] = field(default_factory=list)
    gaps: list[int] = field(default_factory=list)
    busy_ns: int = 0
    tokens: int = 0
    time_with_tokens_ns: int = 0
    ops: Counter[str] = field(default_factory=Counter)


def by_stage(view: View, metric: Metric | None = None) -> list[StageRow]:
    """Empty where no step has a stage or a batch size."""
    if not any(step.stage or step.batch_size for window in view.windows for step in view.steps(window)):
        return []
    metric = metric or view.default_metric
    tallies: dict[Key, Tally] = {}
    for window in view.windows:
        keys = [(step.stage or NO_STAGE, step.batch_size) for step in window.steps]
        _add_steps(view, window, keys, tallies)
        _add_ops(view, window, metric, [*keys, _OUTSIDE], tallies)
    order = sorted(tallies, key=lambda key: (key == _OUTSIDE, key[0], key[1] or 0))
    return [_row(key, tallies[key], metric) for key in order]


def _add_steps(view: View, window: Window, keys: list[Key], tallies: dict[Key, Tally]) -> None:
    periods = window.measure(Periods)
    time, busy = periods.period, periods.working
    gap = np.maximum([step.start for step in window.steps[1:]] - periods.bounds.end[:-2], 0)
    # A stage whose only steps were cut short, or had no request, still gets its row.
    whole = {key for key, is_whole in zip(keys, periods.bounds.is_whole, strict=False) if is_whole}
    for at, (key, known) in enumerate(zip(keys, window.steps, strict=True)):
        if view.selection.admits(known) and (periods.bounds.is_whole[at] or key not in whole):
            tally = tallies.setdefault(key, Tally())
            tally.times.append(int(time[at]))
            tally.busy_ns += int(busy[at])
            if known.tokens is not None:
                tally.tokens += known.tokens
                tally.time_with_tokens_ns += int(time[at])
            if at + 1 < len(keys) and window.steps[at + 1].number == known.number + 1:
                tally.gaps.append(int(gap[at]))


def _add_ops(view: View, window: Window, metric: Metric, keys: list[Key], tallies: dict[Key, Tally]) -> None:
    work = view.filtered(window, window.work[metric])
    op = window.owners["op"][work.stack]
    groups, samples = group(work.step, op)
    columns = (work.step[samples], op[samples], sum_by(groups, work.time, len(samples)))
    for step, name, time in zip(*(column.tolist() for column in columns), strict=True):
        tallies.setdefault(keys[step], Tally()).ops[window.owners.names[name]] += time


def _row(key: Key, tally: Tally, metric: Metric) -> StageRow:
    count, total = len(tally.times), sum(tally.times)
    p50, p90, p99 = (round(at) for at in np.percentile(tally.times, [50, 90, 99])) if count else (None,) * 3
    return StageRow(
        *key,
        steps=count,
        p50_ns=p50,
        p90_ns=p90,
        p99_ns=p99,
        tokens_per_second=tally.tokens / tally.time_with_tokens_ns * 1e9
        if tally.time_with_tokens_ns
        else None,
        device_busy_share=tally.busy_ns / total if total and metric == "device" else None,
        host_gap_ns=(total - tally.busy_ns) // count if count else None,
        between_steps_ns=round(np.median(tally.gaps)) if tally.gaps else None,
        time_ns=tally.ops.total(),
        top_ops=[OpTime(*pair) for pair in tally.ops.most_common(_TOP_OPS)],
    )
