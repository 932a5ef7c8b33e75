"""The data of a page that has no server: as much as opens quickly. It says what was cut."""

from typing import Any

import numpy as np

from tracelamp.analysis.facts import facts
from tracelamp.analysis.report import Report
from tracelamp.analysis.timeline import zooming
from tracelamp.analysis.timeline.layout import BoxKind
from tracelamp.analysis.timeline.ranks import Timelines, WindowTimeline
from tracelamp.analysis.view import View
from tracelamp.common.text import plural
from tracelamp.render.page import boxes
from tracelamp.render.page.overall import first_ranks, overall
from tracelamp.render.page.selected import MOST_LEAVES, selected

_MOST_ROWS = 120_000
_MOST_BOXES = 48_000
_MOST_RANKS, _MOST_WINDOWS = 8, 16
_BUCKETS = 400


def offline_data(view: View, summary: Report) -> dict[str, Any]:
    timelines, found = Timelines(view), facts(view, _MOST_ROWS, MOST_LEAVES)
    every = list(dict.fromkeys([*first_ranks(view, summary), *(window.rank for window in view.windows)]))
    numbers = [number for rank in every[:_MOST_RANKS] for number in timelines.windows_of(rank)][
        :_MOST_WINDOWS
    ]
    outlines, chunks, merged, room = [], [], 0, _MOST_BOXES
    for at, number in enumerate(numbers):
        timeline = timelines[number]
        shown = _kept(timeline, timelines.notable_steps(number), room // (len(numbers) - at))
        room, merged = room - len(shown), merged + int(shown.count[shown.count > 1].sum())
        outlines.append(boxes.outline(timeline))
        chunks.append(boxes.chunk(timelines, timeline, shown, detailed=True))
    data = overall(view, summary, timelines)
    if merged:
        data["leftOut"].append(f"the detail of {plural(merged, 'short span')}, which the timeline merges")
    if missing := len(view.windows) - len(numbers):
        data["leftOut"].append(f"the timelines of {missing:,} of its {len(view.windows):,} ranks and windows")
    data["leftOut"] += ["each rank's own sums"] * (not found.by_rank) + ["each step's own sums"] * (
        not found.by_step
    )
    offsets = dict(zip(map(id, view.windows), timelines.offsets, strict=True))
    return {
        "overall": data,
        "selected": selected(view, found, offsets),
        "outlines": outlines,
        "chunks": chunks,
    }


def _kept(timeline: WindowTimeline, notable: list[int], most: int) -> zooming.Shown:
    """A typical step and the slowest come first, each kernel with its launch. Then the longest of the rest."""
    every, rows = timeline.layout.boxes, np.arange(len(timeline.layout.boxes))
    if len(every) <= most:
        return zooming.whole(every, rows)
    worth = (every.end - every.start + 1) * np.where(np.isin(every.step, notable), 1e4, 1.0)
    worth[every.kind == BoxKind.PATH] /= 100
    worth[np.isin(every.kind, (BoxKind.PERIOD, BoxKind.STEP))] = np.inf
    parent, is_kept = timeline.details.parents(rows), np.zeros(len(every) + 1, np.bool_)
    count = most // 2
    while True:
        reached = np.argpartition(-worth, count)[:count]
        is_kept[:] = False
        is_kept[-1] = True
        while len(reached := reached[~is_kept[reached]]):
            is_kept[reached], reached = True, parent[reached]
        bucket_ns = int(every.end.max() - every.start.min()) * max(most // count, 2) // (2 * _BUCKETS) + 1
        if len(shown := zooming.merged(every, rows, is_kept[:-1], bucket_ns)) <= most or count < _BUCKETS:
            return shown
        count = count * 2 // 3
