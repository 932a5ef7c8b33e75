"""Chrome's trace JSON in torch's spelling, for tools that read nothing else."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from tracelamp.analysis.ranks.clocks import aligned_origins
from tracelamp.analysis.view import View
from tracelamp.common.stages import mode_name
from tracelamp.model.arrays import NONE
from tracelamp.model.intervals import Cover
from tracelamp.model.owned import Owned
from tracelamp.model.stacks import Frame
from tracelamp.model.timelines import frame_spans
from tracelamp.model.trace import Kind, Step

_CATEGORIES = {
    Kind.ANNOTATION: "user_annotation",
    Kind.OP: "cpu_op",
    **dict.fromkeys([Kind.RUNTIME, Kind.LAUNCH, Kind.CAPTURED_LAUNCH], "cuda_runtime"),
    Kind.KERNEL: "kernel",
    Kind.MEMCPY: "gpu_memcpy",
    Kind.MEMSET: "gpu_memset",
    Kind.DEVICE_MARK: "gpu_user_annotation",
}
_HOST_PIDS_FROM = 1_000_000
_DEVICES_A_RANK = 100
_CORRELATIONS_A_WINDOW = 10**9


def write(out: BinaryIO, view: View) -> None:
    ranks, first = {part.rank for part in view.parts}, view.parts[0]
    origins = aligned_origins(view)
    base = min([*origins, *(part.trace.origin_ns for part in view.recording.parts)])
    head: dict[str, Any] = {"schemaVersion": 1, "baseTimeNanoseconds": max(base, 0)}
    if len(ranks) == 1:
        head["distributedInfo"] = {"rank": first.rank, "world_size": first.trace.process.world_size or 1}
    head["tracelampFindings"] = [finding.as_json() for finding in view.findings]
    out.write(json.dumps(head)[:-1].encode() + b', "traceEvents": [')
    separator = b"\n"
    for part, origin in zip(map(view.whole, view.parts), origins, strict=True):
        for event in _Events(view, part, origin - base).all():
            out.write(separator + json.dumps(event).encode())
            separator = b",\n"
    out.write(b"\n]}\n")


class _Events:
    def __init__(self, view: View, part: Owned, offset: int) -> None:
        self._view, self._part, self._offset = view, part, offset
        devices = list(dict.fromkeys(track.device for track in part.trace.tracks if track.device is not None))
        self._places = [
            (
                _HOST_PIDS_FROM + part.rank
                if track.device is None
                else part.rank * _DEVICES_A_RANK + devices.index(track.device),
                int(track.thread) if track.thread.isascii() and track.thread.isdecimal() else track.thread,
            )
            for track in part.trace.tracks
        ]

    def all(self) -> Iterator[dict[str, Any]]:
        view, trace = self._view, self._part.trace
        for step in view.steps(self._part):
            yield self._event("user_annotation", _step_name(step), step.track, step.start, step.duration)
        yield from self._spans()
        is_filtered = view.selection.step is not None or view.selection.stage is not None
        shown = Cover.of_pairs((step.start, step.start + step.duration) for step in view.steps(self._part))
        for track, timeline in trace.timelines.items():
            for frame, start, end, _ in frame_spans(
                timeline, trace.python_stacks, shown if is_filtered else None
            ):
                yield self._event("python_function", _frame_name(frame), track, start, end - start)

    def _spans(self) -> Iterator[dict[str, Any]]:
        part, spans, names = self._part, self._part.trace.spans, self._part.trace.names
        rows = np.flatnonzero(
            self._view.admitted(part, part.spans.step) & np.isin(spans.kind, list(_CATEGORIES))
        )
        # Ids may repeat from one window to the next, and be too large for a viewer's numbers.
        ids = (
            np.unique(spans.correlation[rows], return_inverse=True)[1] + part.window * _CORRELATIONS_A_WINDOW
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
            if shape != NONE:
                args["Input Dims"] = _dims(names[shape])
            yield self._event(_CATEGORIES[kind], names[name], track, start, duration) | {"args": args}

    def _event(self, category: str, name: str, track: int, start: int, duration: int) -> dict[str, Any]:
        (pid, tid), ts = self._places[track], (start + self._offset) / 1000
        return {
            "ph": "X",
            "cat": category,
            "name": name,
            "pid": pid,
            "tid": tid,
            "ts": ts,
            "dur": duration / 1000,
        }


def _step_name(step: Step) -> str:
    if step.stage is None:
        return f"ProfilerStep#{step.number}"
    counts = "".join(
        f" {key}={at}" for key, at in (("bs", step.batch_size), ("toks", step.tokens)) if at is not None
    )
    return f"step[{mode_name(step.stage)}{counts}]"


def _frame_name(frame: Frame) -> str:
    if frame.kind == "module":
        return f"nn.Module: {frame.name}"
    return f"{frame.path}({frame.line}): {frame.name}" if frame.path else frame.name


def _dims(shape: str) -> Any:
    try:
        return json.loads(shape)
    except (ValueError, RecursionError):
        return shape
