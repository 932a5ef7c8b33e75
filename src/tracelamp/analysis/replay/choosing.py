"""Chooses what to replay: everything for a what-if, and a sample for the ceilings of advice."""

import numpy as np

from tracelamp.analysis.replay.engine import Replay
from tracelamp.analysis.replay.subject import Subject
from tracelamp.analysis.view import View
from tracelamp.loading.windows import Window
from tracelamp.measures.contents import Contents
from tracelamp.measures.periods import Periods
from tracelamp.model.arrays import Array

_MOST_WINDOWS = 8
_MOST_SPANS = 50_000
_LEAST_PERIODS = 5
_ALIKE = 0.03


def whole_replay(view: View, counted: dict[int, Array]) -> Replay:
    """Of the selected windows, and of all that collectives join them to. `counted` has rows of steps by a window's id."""
    windows = view.windows
    if view.peers:
        component = view.peers.components
        wanted = {component[view.peers.position[id(window)]] for window in windows}
        windows = [window for window, its in zip(view.peers.windows, component, strict=True) if its in wanted]
    return _replay(view, windows, counted, None)


def sampled_replay(view: View, counted: dict[int, Array]) -> Replay:
    """Of a few windows, those on the critical path first. Of a long window, the first steps that are counted."""
    on_path = sorted(view.paths.whole_steps.works(), key=lambda pair: -int(pair[1].time.sum()))
    with_steps = [window for window in view.windows if len(counted.get(id(window), ()))]
    by_id = {id(window): window for window in view.recording.windows}
    ranked = [id(with_steps[0]), *(id(window) for window, _ in on_path), *map(id, with_steps)]
    windows = [by_id[at] for at in list(dict.fromkeys(ranked))[:_MOST_WINDOWS]]
    first, rows = with_steps[0], counted[id(with_steps[0])]
    affordable = _MOST_SPANS * len(first.steps) // max(first.measure(Contents).span_count, 1)
    count = _standing_for_all(first.measure(Periods).period[rows], max(affordable, _LEAST_PERIODS))
    return _replay(view, windows, counted, None if count == len(rows) else int(rows[count - 1]) + 1)


def _standing_for_all(periods: Array, affordable: int) -> int:
    """How many of the first periods have a mean like that of all: the most that are affordable, or else the fewest."""
    counts = np.arange(1, len(periods) + 1)
    is_alike = np.abs(np.cumsum(periods) / counts - periods.mean()) <= _ALIKE * periods.mean()
    enough = np.append(counts[is_alike & (counts >= _LEAST_PERIODS)], len(periods))
    return int(enough[enough <= affordable].max(initial=enough[0]))


def _replay(view: View, windows: list[Window], counted: dict[int, Array], periods: int | None) -> Replay:
    rows = [counted.get(id(window), np.empty(0, np.int64)) for window in windows]
    rows = [at if periods is None else at[at < periods] for at in rows]
    return Replay(view, [Subject(window, periods) for window in windows], rows)
