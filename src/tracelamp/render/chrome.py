"""Chrome's trace JSON in torch's spelling, for tools that read nothing else."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from tracelamp.analysis.view import View
from tracelamp.loading.copies import fingerprints
from tracelamp.loading.windows import Window
from tracelamp.model.arrays import NONE
from tracelamp.model.timelines import frame_spans
from tracelamp.model.trace import Kind, Step
from tracelamp.readers.chrome.reader import SOURCES_KEY
from tracelamp.readers.dialects import pytorch, sglang
from tracelamp.readers.dialects.kineto import CATEGORIES
from tracelamp.render.names import python_span_name

# Python frames are written from their timelines, which our own recordings have in place of spans.
_WRITTEN_KINDS = [kind for kind in CATEGORIES if kind is not Kind.PYTHON]
_HOST_PIDS_FROM = 1_000_000
_DEVICES_A_RANK = 100
_CORRELATIONS_A_WINDOW = 10**9


def write(out: BinaryIO, view: View) -> None:
    ranks, first = {window.rank for window in view.windows}, view.windows[0]
    origins = [view.aligned_origin(window) for window in view.windows]
    base = min([*origins, *(window.origin_ns for window in view.recording.windows)])
    head: dict[str, Any] = {"schemaVersion": 1, "baseTimeNanoseconds": max(base, 0)}
    if len(ranks) == 1:
        head["distributedInfo"] = {"rank": first.rank, "world_size": first.process.world_size or 1}
    head["tracelampFindings"] = [finding.as_json() for finding in view.findings]
    head[SOURCES_KEY] = " ".join(fingerprints(view.windows))
    out.write(json.dumps(head)[:-1].encode() + b', "traceEvents": [')
    separator = b"\n"
    for window, origin in zip(view.windows, origins, strict=True):
        for event in _Events(view, window, origin - base).all():
            out.write(separator + json.dumps(event).encode())
            separator = b",\n"
    out.write(b"\n]}\n")


class _Events:
    def __init__(self, view: View, window: Window, offset: int) -> None:
        self._view, self._window, self._offset = view, window, offset
        self._attributed = window.open()
        devices = list(dict.fromkeys(track.device for track in window.tracks if track.device is not None))
        self._places = [
            (
                _HOST_PIDS_FROM + window.rank
                if track.device is None
                else window.rank * _DEVICES_A_RANK + devices.index(track.device),
                int(track.thread) if track.thread.isascii() and track.thread.isdecimal() else track.thread,
            )
            for track in window.tracks
        ]

    def all(self) -> Iterator[dict[str, Any]]:
        view, trace = self._view, self._attributed.trace
        for step in view.steps(self._window):
            yield self._event(Kind.ANNOTATION, _step_name(step), step.track, step.start, step.duration)
        yield from self._spans()
        for track, timeline in () if view.selection.where else trace.timelines.items():
            for frame, start, end, _ in frame_spans(
                timeline, trace.python_stacks, view.shown_time(self._window)
            ):
                yield self._event(Kind.PYTHON, python_span_name(frame), track, start, end - start)

    def _spans(self) -> Iterator[dict[str, Any]]:
        window, spans, names = self._window, self._attributed.trace.spans, self._attributed.trace.names
        rows = np.flatnonzero(
            self._view.shown_spans(window, self._attributed) & np.isin(spans.kind, _WRITTEN_KINDS)
        )
        # Ids may repeat from one window to the next, and be too large for a viewer's numbers.
        ids = (
            np.unique(spans.correlation[rows], return_inverse=True)[1]
            + window.number * _CORRELATIONS_A_WINDOW
        )
        columns = (
            spans.kind,
            spans.name,
            spans.track,
            spans.start,
            spans.duration,
            spans.shape,
            spans.sequence,
        )
        for (kind, name, track, start, duration, shape, sequence), correlation in zip(
            zip(*(column[rows].tolist() for column in columns), strict=True),
            np.where(spans.correlation[rows] == NONE, NONE, ids).tolist(),
            strict=True,
        ):
            numbers = {"correlation": correlation, "Sequence number": sequence}
            args: dict[str, Any] = {key: number for key, number in numbers.items() if number != NONE}
            if shape != NONE and window.shapes[shape]:
                args["Input Dims"] = _dims(window.shapes[shape])
            yield self._event(kind, names[name], track, start, duration) | {"args": args}

    def _event(self, kind: Kind, name: str, track: int, start: int, duration: int) -> dict[str, Any]:
        (pid, tid), ts = self._places[track], (start + self._offset) / 1000
        return {
            "ph": "X",
            "cat": CATEGORIES[kind],
            "name": name,
            "pid": pid,
            "tid": tid,
            "ts": ts,
            "dur": duration / 1000,
        }


def _step_name(step: Step) -> str:
    if step.stage is None:
        return f"{pytorch.STEP_MARKER}{step.number}"
    return sglang.step_marker(step.stage, step.batch_size, step.tokens)


def _dims(shape: str) -> Any:
    try:
        return json.loads(shape)
    except (ValueError, RecursionError):
        return shape
