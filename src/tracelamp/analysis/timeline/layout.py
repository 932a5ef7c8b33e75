"""One window as boxes on tracks: its spans and Python frames, and its steps, critical path, gaps and pauses."""

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np

from tracelamp.analysis.flame import as_shown
from tracelamp.measures import idle_gaps
from tracelamp.measures.activity import Activity
from tracelamp.measures.pieces import Pieces
from tracelamp.model.arrays import NONE, Array, none, pick, runs, stable_order
from tracelamp.model.meanings import Meaning
from tracelamp.model.nesting import nest
from tracelamp.model.trace import Kind, Timeline, Trace, paused

# Deeper boxes are drawn on the last of these rows.
DEEPEST = 48


class BoxKind(IntEnum):
    PYTHON = 0
    ANNOTATION = 1
    OP = 2
    RUNTIME = 3
    KERNEL = 4
    COPY = 5
    COLLECTIVE = 6
    MARK = 7
    PERIOD = 8
    STEP = 9
    PATH = 10
    GAP = 11
    PAUSE = 12


_BOX_KINDS = np.array(
    [BoxKind.PYTHON, BoxKind.ANNOTATION, BoxKind.OP, *[BoxKind.RUNTIME] * 3, BoxKind.KERNEL]
    + [BoxKind.COPY] * 2
    + [BoxKind.MARK] * 2,
    np.int8,
)
Group = Literal["overview", "device", "host"]


class ShownTrack(NamedTuple):
    group: Group
    title: str
    is_minor: bool = False  # It starts collapsed.


@dataclass
class Boxes:
    """Sorted by track, depth and start. A box's row here is its id."""

    track: Array
    depth: Array
    start: Array
    end: Array
    kind: Array
    # By kind: a row of the spans, of the Python stacks or of the steps; a `Cause`; a device; or an activity.
    subject: Array
    stack: Array  # A row of the attributed stacks.
    step: Array
    span: Array  # The row of the span that it is, or for a piece of the path that it is part of.

    def __len__(self) -> int:
        return len(self.start)


PAUSED = ("ops", "device", "python")


class Layout:
    def __init__(self, activity: Activity, path: Pieces | None) -> None:
        self.attributed, self._activity = activity.attributed, activity
        self.tracks: list[ShownTrack] = []
        self._parts: list[dict[str, Array]] = []
        trace = self._trace = activity.attributed.trace
        self._of_track = dict(runs(trace.spans.track))
        self._add_steps()
        if path is not None:
            self._add_path(path)
        for at, name in enumerate(PAUSED):
            cover = paused(trace.pauses, name)
            self._add(
                ShownTrack("overview", f"Paused: {name}"), cover.start, cover.end, BoxKind.PAUSE, subject=at
            )
        self._add_devices()
        self._add_threads()
        columns = {
            known.name: np.concatenate([none(0), *(part[known.name] for part in self._parts)])
            for known in fields(Boxes)
        }
        del self._parts
        self.boxes = Boxes(**columns)
        own = np.flatnonzero((self.boxes.span != NONE) & (self.boxes.kind != BoxKind.PATH))
        self.box_of_span = none(len(trace.spans))
        self.box_of_span[self.boxes.span[own]] = own
        self.on_path = np.zeros(len(trace.spans) + 1, np.bool_)
        rows = none(0) if path is None else path.span[path.span != NONE]
        while len(rows := rows[~self.on_path[rows] & (rows != NONE)]):
            self.on_path[rows] = True
            rows = self.attributed.parent[rows[trace.spans.kind[rows] < Kind.KERNEL]]

    def _add(
        self, track: ShownTrack, start: Array, end: Array, kind: BoxKind | Array, **more: Array | int
    ) -> None:
        """The boxes are in order of start. A single value stands for all of them."""
        if not len(start):
            return
        depth = np.broadcast_to(np.minimum(more.pop("depth", 0), DEEPEST - 1), len(start)).astype(np.int8)
        order = stable_order(depth) if depth.any() else slice(None)
        given = {name: more.get(name, NONE) for name in ("subject", "stack", "step", "span")}
        columns = {name: np.broadcast_to(np.asarray(at, np.int32), len(start)) for name, at in given.items()}
        columns |= {
            "depth": depth,
            "start": start,
            "end": end,
            "kind": np.broadcast_to(np.int8(kind), len(start)),
        }
        self._parts.append({name: column[order] for name, column in columns.items()})
        self._parts[-1]["track"] = np.full(len(start), len(self.tracks), np.int32)
        self.tracks.append(track)

    def _step_at(self, times: Array) -> Array:
        bounds = self._activity.bounds
        step = np.searchsorted(bounds.start[:-1], times, "right") - 1
        return np.where(times < pick(bounds.end[:-1], step), step, NONE)

    def _add_steps(self) -> None:
        steps, bounds = self._trace.steps, self._activity.bounds
        rows, began = np.arange(len(steps)), np.array([step.start for step in steps], np.int64)
        ended = began + np.array([step.duration for step in steps], np.int64)
        self._add(
            ShownTrack("overview", "Steps"),
            bounds.start[:-1],
            bounds.end[:-1],
            BoxKind.PERIOD,
            subject=rows,
            step=rows,
        )
        if self._activity.devices and all(self._trace.tracks[step.track].device is None for step in steps):
            self._add(
                ShownTrack("host", "Steps on the host"), began, ended, BoxKind.STEP, subject=rows, step=rows
            )

    def _add_path(self, path: Pieces) -> None:
        path = path.take(np.argsort(path.start, kind="stable"))
        path = path.take(
            (path.end > path.start) & (self._step_at(path.start) != NONE if self._trace.steps else True)
        )
        facts = {
            "subject": path.cause,
            "stack": path.stack,
            "span": path.span,
            "step": self._step_at(path.start),
        }
        self._add(ShownTrack("overview", "Critical path"), path.start, path.end, BoxKind.PATH, **facts)

    def _add_devices(self) -> None:
        trace, activity = self._trace, self._activity
        spans = trace.spans
        for at, work in enumerate(activity.devices):
            if (activity.states.launched != NONE).any():
                gaps, period = idle_gaps.starved(activity, at)
                title = f"{_device_name(trace.tracks[spans.track[work[0]]].device)} idle gaps"
                step = period if trace.steps else NONE
                self._add(
                    ShownTrack("device", title), gaps.start, gaps.end, BoxKind.GAP, subject=at, step=step
                )
        for number, of_track in self._of_track.items():
            track = trace.tracks[number]
            if track.device is not None:
                rows, title = (
                    np.arange(of_track.start, of_track.stop),
                    f"{_device_name(track.device)} {track.name}",
                )
                is_work = spans.kind[of_track] <= Kind.MEMSET
                self._add_spans(ShownTrack("device", title), rows[is_work])
                self._add_spans(
                    ShownTrack("device", f"{title} marks" if is_work.any() else title, True), rows[~is_work]
                )

    def _add_threads(self) -> None:
        trace, main = self._trace, self.attributed.main_track
        working = set(np.unique(self.attributed.work["host"].track).tolist())
        hosts = [at for at, track in enumerate(trace.tracks) if track.device is None and not track.python]
        for number in sorted(hosts, key=lambda at: (at != main, at not in working)):
            name, is_minor = trace.tracks[number].name, number != main and number not in working
            if number in trace.timelines:
                self._add_frames(
                    ShownTrack("host", f"Python on {name}", number != main), trace.timelines[number]
                )
            of_track = self._of_track.get(number, slice(0, 0))
            self._add_spans(ShownTrack("host", name, is_minor), np.arange(of_track.start, of_track.stop))
        batches: dict[int, list[Timeline]] = {}
        for batch in trace.workers:
            batches.setdefault(batch.track, []).append(batch.timeline)
        for number, lines in batches.items():
            time, stack = (
                np.concatenate([getattr(line, name) for line in lines]) for name in ("time", "stack")
            )
            order = np.argsort(time, kind="stable")
            self._add_frames(
                ShownTrack("host", trace.tracks[number].name, True), Timeline(time[order], stack[order])
            )

    def _add_spans(self, track: ShownTrack, rows: Array) -> None:
        trace, attributed = self._trace, self.attributed
        start, kind = trace.spans.start[rows], _BOX_KINDS[trace.spans.kind[rows]]
        end = start + trace.spans.duration[rows]
        is_collective = Meaning.COLLECTIVE.among(trace.meanings)[trace.spans.name[rows]] & (
            kind != BoxKind.MARK
        )
        kind[is_collective] = BoxKind.COLLECTIVE
        facts = {
            "subject": rows,
            "span": rows,
            "stack": attributed.stack[rows],
            "step": attributed.step[rows],
        }
        self._add(track, start, end, kind, depth=nest(start, end).depth, **facts)

    def _add_frames(self, track: ShownTrack, timeline: Timeline) -> None:
        start, end, depth, row = _frame_boxes(self._trace, timeline)
        self._add(
            track, start, end, BoxKind.PYTHON, depth=depth, subject=row, step=self._host_step_at(start, end)
        )

    def _host_step_at(self, start: Array, end: Array) -> Array:
        steps = self._trace.steps
        step = np.searchsorted([at.start for at in steps], (start + end) // 2, "right") - 1
        ended = pick(np.array([at.start + at.duration for at in steps], np.int64), step)
        return np.where((start + end) // 2 < ended, step, NONE)


def _device_name(device: str | None) -> str:
    return f"device {device}" if (device or "").isdecimal() else device or ""


def _frame_boxes(trace: Trace, timeline: Timeline) -> tuple[Array, Array, Array, Array]:
    """Starts, ends, depths and rows of the Python stacks, by depth and then start. The framework's frames are folded."""
    stacks = trace.python_stacks
    is_shown = stacks.ending_in(lambda frame: as_shown(frame, False) is not None)
    nearest = stacks.nearest(is_shown)
    above = pick(nearest, stacks.parent)
    depth, reached = is_shown.astype(np.int32) - 1, above.copy()
    for _ in range(4 * DEEPEST):
        if (reached == NONE).all():
            break
        depth, reached = depth + (reached != NONE), pick(above, reached)
    time, row = timeline.time, pick(nearest, timeline.stack)
    levels = []
    for level in range(int(pick(depth, row).max(initial=NONE)), NONE, -1):
        changes = np.append(True, row[1:] != row[:-1])
        time, row = time[changes], row[changes]
        is_here = pick(depth, row) >= level
        boxes = np.flatnonzero(is_here[:-1] & (time[1:] > time[:-1]))
        levels.append((time[boxes], time[boxes + 1], row[boxes]))
        row = np.where(is_here, pick(above, row), row)
    levels.reverse()
    # Frames that enclose everything say nothing about it.
    while len(levels) > 1 and len(levels[0][0]) == len(levels[1][0]) == 1:
        del levels[0]
    levels = levels[:DEEPEST]
    start, end, rows = (
        np.concatenate([np.empty(0, np.int64), *(level[at] for level in levels)]) for at in range(3)
    )
    return start, end, np.repeat(np.arange(len(levels)), [len(level[0]) for level in levels]), rows
