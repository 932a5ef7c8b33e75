"""The timelines of a view's windows, on one clock. Each is laid out when it is first asked for."""

import threading
from collections import Counter, OrderedDict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracelamp.analysis import critical
from tracelamp.analysis.timeline.details import Details
from tracelamp.analysis.timeline.layout import Layout
from tracelamp.analysis.view import View
from tracelamp.loading.windows import Window
from tracelamp.measures.activity import Activity
from tracelamp.measures.periods import period_of, whole_steps
from tracelamp.measures.pieces import Pieces
from tracelamp.model.arrays import NONE, Array, find

_MOST_BOXES_KEPT = 3_000_000
_MOST_WINDOWS_KEPT = 64


class Join(NamedTuple):
    """One rank's share of a collective."""

    id: int
    collective: int
    last_rank: int
    waited_ns: int


class WindowTimeline(NamedTuple):
    window: Window
    number: int  # Among the view's windows.
    offset: int  # From its own times to the page's.
    layout: Layout
    details: Details


class Timelines:
    def __init__(self, view: View) -> None:
        self.view = view
        origins = [view.aligned_origin(window) for window in view.windows]
        self.offsets = [origin - min(origins) for origin in origins]
        self._kept: OrderedDict[int, WindowTimeline] = OrderedDict()
        self._crossings: dict[int, dict[int, Pieces]] = {}
        self._lock = threading.Lock()

    def windows_of(self, rank: int) -> list[int]:
        return self._by_rank.get(rank, [])

    def __getitem__(self, number: int) -> WindowTimeline:
        with self._lock:
            if number not in self._kept:
                self._kept[number] = self._laid_out(number)
                while len(self._kept) > _MOST_WINDOWS_KEPT or (
                    len(self._kept) > 2
                    and sum(len(at.layout.boxes) for at in self._kept.values()) > _MOST_BOXES_KEPT
                ):
                    self._kept.popitem(last=False)
            self._kept.move_to_end(number)
            return self._kept[number]

    def joins(self, timeline: WindowTimeline, ids: Array) -> list[Join]:
        if (peers := self.view.peers) is None:
            return []
        links = peers.links
        own = links.of_window(peers.position[id(timeline.window)])
        box, last = timeline.layout.box_of_span[links.row[own]], links.last[own]
        waited = np.clip(links.start[last] - links.start[own], 0, links.end[own] - links.start[own])
        chosen = find(ids, box) != NONE
        columns = (at[chosen].tolist() for at in (box, links.collective[own], links.window[last], waited))
        return [
            Join(at, number, peers.windows[late].rank, ns)
            for at, number, late, ns in zip(*columns, strict=True)
        ]

    def notable_steps(self, number: int) -> list[int]:
        """Rows of a window's steps: a typical one, and the slowest."""
        at = self.view.selected[number]
        window, (rows,) = at.window, whole_steps([at])
        if not window.steps or not len(rows):
            return []
        ((commonest, _),) = Counter(window.steps[row].stage for row in rows).most_common(1)
        usual = sorted(
            (int(row) for row in rows if window.steps[row].stage == commonest),
            key=lambda row: period_of(window, row),
        )
        # A step that is left out of the means can still be the slowest, as a last one that saves a checkpoint is.
        slowest = max(np.flatnonzero(at.admitted[:-1]).tolist(), key=lambda row: period_of(window, row))
        return [usual[(len(usual) - 1) // 2], slowest]

    @cached_property
    def _by_rank(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for number, window in enumerate(self.view.windows):
            found.setdefault(window.rank, []).append(number)
        return found

    @cached_property
    def _leaders(self) -> dict[int, Window]:
        """By each set of windows that collectives join."""
        windows = (self.view.windows[at] for at in critical.leading(self.view.selected, self.view.peers))
        return {self._joined(window): window for window in windows}

    def _joined(self, window: Window) -> int:
        peers = self.view.peers
        return int(peers.components[peers.position[id(window)]]) if peers else id(window)

    def _laid_out(self, number: int) -> WindowTimeline:
        window = self.view.windows[number]
        activity, leader = Activity(window.open()), self._leaders[self._joined(window)]
        if id(leader) not in self._crossings:
            self._crossings[id(leader)] = critical.crossing_pieces(leader, self.view.peers)
        path = self._crossings[id(leader)].get(id(window))
        if window is leader and not self._crossings[id(leader)] and not window.is_memory_snapshot:
            path = critical.own_pieces(window, activity.attributed, activity.graph)
        layout = Layout(activity, path)
        return WindowTimeline(
            window, number, self.offsets[number], layout, Details(layout, activity, self.view.given_peak)
        )
