"""Every step of a job, with its recorded windows among them, and what recording cost."""

from dataclasses import dataclass

import numpy as np

from tracelamp.analysis.view import View
from tracelamp.common.runfolder import SlowStep, WindowEntry
from tracelamp.model.arrays import Array
from tracelamp.model.history import History

_MOST_POINTS = 400
_POINTS_IN_ALL = 20_000
_NEIGHBOURS = 20
COLD_STEPS = 2


@dataclass
class Point:
    """Some steps in a row."""

    step: int
    count: int
    mean_ns: int
    longest_ns: int
    recorded: bool


@dataclass
class WindowCost:
    """Median step times around one window, in its commonest stage."""

    trigger: str
    first_step: int
    last_step: int
    before_ns: int | None
    during_ns: int | None
    after_ns: int | None
    start_wait_ns: int
    stop_wait_ns: int


@dataclass
class WholeRun:
    rank: int
    steps: int
    median_ns: int
    p99_ns: int
    longest_ns: int
    data_wait_ns: int | None  # The mean, where the job has a DataLoader.
    points: list[Point]
    windows: list[WindowCost]
    slow_steps: list[SlowStep]


def whole_runs(view: View) -> list[WholeRun]:
    points = max(min(_MOST_POINTS, _POINTS_IN_ALL // max(len(view.histories), 1)), 1)
    found = []
    for history in view.histories:
        log, stage = history.log, view.selection.stage
        if stage is not None:
            log = log[log["stage"] == (history.stages.index(stage) if stage in history.stages else -2)]
        if len(log):
            found.append(_whole_run(history, log, points))
    return found


def _whole_run(history: History, log: Array, points: int) -> WholeRun:
    steps, plain = int(log["count"].sum()), log[log["recorded"] == 0]
    usual = plain if len(plain) else log
    return WholeRun(
        rank=history.rank,
        steps=steps,
        median_ns=median_ns(usual),
        p99_ns=_quantile(usual, 0.99) or 0,
        longest_ns=int(log["longest_ns"].max()),
        data_wait_ns=int(usual["data_wait_ns"].sum() // usual["count"].sum())
        if log["data_wait_ns"].any()
        else None,
        points=_points(log, points),
        windows=window_costs(history, history.log),
        slow_steps=history.slow_steps,
    )


def median_ns(log: Array) -> int:
    return _quantile(log, 0.5) or 0


def _quantile(log: Array, share: float) -> int | None:
    if not len(log):
        return None
    means = log["time_ns"] // log["count"]
    order = np.argsort(means)
    reached = np.cumsum(log["count"][order])
    return int(means[order][np.searchsorted(reached, share * reached[-1])])


def _points(log: Array, most: int) -> list[Point]:
    before = np.cumsum(log["count"]) - log["count"]
    firsts = np.unique(before * most // log["count"].sum(), return_index=True)[1]
    count, time = (np.add.reduceat(log[name], firsts) for name in ("count", "time_ns"))
    longest, recorded = (np.maximum.reduceat(log[name], firsts) for name in ("longest_ns", "recorded"))
    columns = (log["step"][firsts], count, time // count, longest, recorded > 0)
    return [Point(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]


def window_costs(history: History, log: Array) -> list[WindowCost]:
    return [_cost(log, entry) for entry in history.windows if entry.steps and not entry.warm_up]


def _cost(log: Array, entry: WindowEntry) -> WindowCost:
    first, last = entry.steps[0], entry.steps[-1]
    inside = log[(log["step"] >= first) & (log["step"] <= last) & (log["recorded"] == 1)]
    if len(inside):
        stages, counts = np.unique(inside["stage"], return_counts=True)
        inside, log = (rows[rows["stage"] == stages[counts.argmax()]] for rows in (inside, log))
    plain = log[(log["recorded"] == 0) & (log["step"] >= COLD_STEPS)]
    before, after = plain[plain["step"] < first][-_NEIGHBOURS:], plain[plain["step"] > last][:_NEIGHBOURS]
    before_ns, during_ns, after_ns = (_quantile(rows, 0.5) for rows in (before, inside, after))
    return WindowCost(
        entry.trigger, first, last, before_ns, during_ns, after_ns, entry.start_wait_ns, entry.stop_wait_ns
    )
