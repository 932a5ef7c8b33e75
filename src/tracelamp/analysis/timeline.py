"""The spans of a typical step and of the slowest, laid out in rows."""

import heapq
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tracelamp.analysis.flame import as_shown
from tracelamp.analysis.view import View
from tracelamp.loading.windows import Window
from tracelamp.measures.periods import Periods, period_of, whole_steps
from tracelamp.model.arrays import NONE, Array, runs
from tracelamp.model.attributed import Attributed
from tracelamp.model.intervals import Intervals
from tracelamp.model.meanings import Meaning
from tracelamp.model.nesting import nest
from tracelamp.model.owners import UNOWNED
from tracelamp.model.stacks import Frame, FrameKind
from tracelamp.model.timelines import frame_spans
from tracelamp.model.trace import Kind, is_device_work

_MOST_SPANS = 9000
_MOST_FRAMES = 2000
_DEEPEST = 9
_MOST_TRACKS = 14
_KINDS: dict[int, FrameKind] = {Kind.ANNOTATION: "annotation", Kind.OP: "op"}


class Box(NamedTuple):
    track: int
    depth: int
    start: int
    duration: int
    frame: Frame
    line: str | None
    is_collective: bool = False


@dataclass
class StepTimeline:
    title: str
    step: int | None
    rank: int
    step_ns: int  # On the host.
    period_ns: int
    length_ns: int  # Until the last kernel that it launched has ended.
    tracks: list[str] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    arrows: list[tuple[int, int]] = field(default_factory=list)  # From a launch's box to its work's.
    pauses: list[tuple[int, int]] = field(default_factory=list)
    left_out: int = 0


def timelines(view: View) -> list[StepTimeline]:
    steps = [
        (window.steps[row], window, row)
        for window, rows in zip(view.windows, whole_steps(view.selected), strict=True)
        for row in rows[rows != NONE].tolist()
    ]
    if not steps:
        return [_timeline("Whole trace", window, NONE) for window in view.windows[:1]]
    steps.sort(key=lambda at: period_of(*at[1:]))
    ((commonest, _),) = Counter(step.stage for step, _, _ in steps).most_common(1)
    usual = [at for at in steps if at[0].stage == commonest]
    typical = usual[(len(usual) - 1) // 2]
    # A step that is left out of the means can still be the slowest, as a last one that saves a checkpoint is.
    every = [
        (at.window.steps[row], window, row)
        for window, at in zip(view.windows, view.selected, strict=True)
        for row in np.flatnonzero(at.admitted[:-1]).tolist()
    ]
    slowest = max([typical, *every], key=lambda at: period_of(*at[1:]))
    chosen = {"Typical step": typical} | ({} if slowest is typical else {"Slowest step": slowest})
    return [_timeline(title, window, row) for title, (_, window, row) in chosen.items()]


def _timeline(title: str, window: Window, row: int) -> StepTimeline:
    attributed = window.open()
    trace, spans = attributed.trace, attributed.trace.spans
    step, ends = None if row == NONE else trace.steps[row], spans.start + spans.duration
    start, length = (
        (step.start, step.duration) if step else (0, int(window.measure(Periods).bounds.end[NONE]))
    )
    end = int(ends[is_device_work(spans.kind) & (attributed.step == row)].max(initial=start + length))
    found = StepTimeline(
        title, step.number if step else None, window.rank, length, period_of(window, row), max(end - start, 1)
    )
    found.pauses = [
        (at.start - start, at.end - start)
        for at in trace.pauses
        if at.activity != "memory" and at.start < end and at.end > start
    ]
    is_drawn = (spans.kind > Kind.PYTHON) & (spans.kind <= Kind.MEMSET)
    inside = np.flatnonzero(is_drawn & (spans.start < end) & (ends > start))
    rows = _longest(attributed, inside)
    on_track = dict(runs(spans.track[rows]))
    tracks = sorted({*on_track, *(at for at in trace.timelines if step is None or at == step.track)})
    busiest = sorted(tracks, key=lambda at: -int(spans.duration[rows[on_track.get(at, slice(0))]].sum()))
    box_of_row: dict[int, int] = {}
    for track in sorted(busiest[:_MOST_TRACKS]):
        if track in trace.timelines and (track in on_track or len(tracks) == 1):
            _add_frames(found, attributed, track, start, end)
        if track in on_track:
            box_of_row |= _add_spans(found, attributed, track, rows[on_track[track]], start, end)
    found.left_out += len(inside) - len(box_of_row)
    for work in rows[is_device_work(spans.kind[rows])].tolist():
        launcher = int(attributed.parent[work])
        while launcher != NONE and launcher not in box_of_row:
            launcher = int(attributed.parent[launcher])
        if launcher != NONE and work in box_of_row:
            found.arrows.append((box_of_row[launcher], box_of_row[work]))
    return found


def _longest(attributed: Attributed, rows: Array) -> Array:
    """The host's and the devices' each have half of the room. A parent is never shorter than its child."""
    spans, kept = attributed.trace.spans, []
    on_device = is_device_work(spans.kind[rows])
    for side, other in ((rows[on_device], rows[~on_device]), (rows[~on_device], rows[on_device])):
        room = max(_MOST_SPANS // 2, _MOST_SPANS - len(other))
        kept.append(side[np.argsort(-spans.duration[side], kind="stable")[:room]])
    return np.sort(np.concatenate(kept))


def _add_spans(
    found: StepTimeline, attributed: Attributed, track: int, rows: Array, start: int, end: int
) -> dict[int, int]:
    trace, spans, known = attributed.trace, attributed.trace.spans, attributed.trace.tracks[track]
    began, ended = spans.start[rows], spans.start[rows] + spans.duration[rows]
    depth = nest(began, ended).depth if known.device is None else np.zeros(len(rows), np.int32)
    found.tracks.append(known.name if known.device is None else f"device {known.device} {known.name}")
    boxes = {}
    columns = (
        rows,
        depth,
        np.maximum(began, start),
        np.minimum(ended, end),
        spans.kind[rows],
        spans.name[rows],
        attributed.stack[rows],
    )
    for row, level, first, last, kind, name, stack in zip(
        *(column.tolist() for column in columns), strict=True
    ):
        if level < _DEEPEST:
            special, line = (
                trace.named_frames.get(name),
                attributed.owners.names[attributed.owners["line"][stack]],
            )
            frame = Frame(
                "kernel" if known.device else _KINDS.get(kind, "runtime"),
                (special and special.wraps) or trace.names[name],
            )
            boxes[row], is_collective = len(found.boxes), bool(trace.meanings[name] & Meaning.COLLECTIVE)
            found.boxes.append(
                Box(
                    len(found.tracks) - 1,
                    level,
                    first - start,
                    last - first,
                    frame,
                    None if line in UNOWNED else line,
                    is_collective,
                )
            )
    return boxes


def _add_frames(found: StepTimeline, attributed: Attributed, track: int, start: int, end: int) -> None:
    trace = attributed.trace
    every = frame_spans(trace.timelines[track], trace.python_stacks, Intervals.of_pairs([(start, end)]))
    shown = [span for span in every if as_shown(span[0], False)]
    longest = heapq.nlargest(_MOST_FRAMES, shown, key=lambda span: (span[2] - span[1], -span[3]))
    longest.sort(key=lambda span: (span[1], span[3]))
    if not longest:
        return
    depth = nest(*(np.array([span[at] for span in longest], np.int64) for at in (1, 2))).depth
    # Frames that enclose the whole step say nothing about it.
    outer = max(sum(first == start and last == end for _, first, last, _ in longest) - 1, 0)
    found.tracks.append(f"{trace.tracks[track].name}: Python")
    for (frame, first, last, _), level in zip(longest, (depth - outer).tolist(), strict=True):
        if 0 <= level < _DEEPEST:
            line = f"{frame.path}:{frame.line}" if frame.path else None
            found.boxes.append(Box(len(found.tracks) - 1, level, first - start, last - first, frame, line))
    found.left_out += len(shown) - len(longest) + int((depth - outer >= _DEEPEST).sum())
