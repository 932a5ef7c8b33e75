"""The slices of our own Perfetto export, which has kinds for categories and states its device work's owners."""

import re

import numpy as np

from tracelamp.common.runfolder import ACTIVITIES
from tracelamp.model.arrays import NONE
from tracelamp.model.categories import CATEGORIES
from tracelamp.model.owners import NO_LAUNCH, NO_OP, UNOWNED
from tracelamp.model.stacks import Frame, FrameKind
from tracelamp.model.trace import COLLECTOR, Kind, Pause, Step, Track
from tracelamp.readers.perfetto.slices import Slice
from tracelamp.readers.span_rows import Described, SpanRows

FINDINGS_TRACK = "tracelamp findings"
EXPORTED_PAUSES = (*ACTIVITIES, COLLECTOR)
SOURCES_ARGUMENT = "sources"
SOURCES_TRACK = "tracelamp export"
_RANK = re.compile(r"rank (\d{1,9})")
_LANE = re.compile(r", lane \d+$")
_STREAM = re.compile(r"device (.+?) ((?:stream|Stream|queue|lane|XLA|Async) .*|\S+)", re.DOTALL)
_STEP = re.compile(r"step (\d{1,18}) ?(.*)", re.DOTALL)
_LINE = re.compile(r"(.*):(\d{1,9})", re.DOTALL)
# Launches are told from other runtime calls again, by their names.
_KINDS = {kind.name.lower(): kind for kind in Kind} | {
    "launch": Kind.RUNTIME,
    "captured_launch": Kind.RUNTIME,
}
# For device work whose owners no span gives. Only that has a category.
STATED_KEYS = ("program", "function", "line", "range", "module", "phase", "op", "category")


def rank_of(process_name: str) -> int | None:
    match = _RANK.fullmatch(process_name)
    return int(match[1]) if match else None


class Exported:
    def __init__(self, rows: SpanRows) -> None:
        self._rows = rows
        self._origins: dict[tuple[str, ...], int] = {}
        self._has_lines = False

    def add(self, whole: Slice, title: str) -> bool:
        """False for a slice that is not one of ours."""
        builder, kind = self._rows.builder, _KINDS.get(whole.category)
        is_timed = whole.end is not None and 0 <= whole.start <= whole.end < 2**62
        end, arguments = whole.end or 0, whole.arguments
        if whole.category == "step" and is_timed and (step := _STEP.fullmatch(whole.name)):
            on_device = "device" in arguments
            track = builder.tracks[
                _track(str(arguments.get("device" if on_device else "thread", "")), on_device)
            ]
            sizes = _count(arguments.get("batch_size")), _count(arguments.get("tokens"))
            builder.steps.append(
                Step(int(step[1]), whole.start, end - whole.start, track, step[2] or None, *sizes)
            )
        elif whole.category == "pause" and is_timed and whole.name.partition(" ")[0] in EXPORTED_PAUSES:
            builder.pauses.append(Pause(whole.name.partition(" ")[0], whole.start, end))
        elif kind is not None:
            title = _LANE.sub("", title)
            if kind is Kind.PYTHON:
                track_of_span = _track(title.removesuffix(" Python"), False)._replace(python=True)
            else:
                track_of_span = _track(
                    title.removesuffix(" marks") if kind > Kind.MEMSET else title, kind >= Kind.KERNEL
                )
            is_stated = Kind.KERNEL <= kind <= Kind.MEMSET and "category" in arguments
            origin = (
                self._origin(tuple(str(arguments.get(key, "")) for key in STATED_KEYS)) if is_stated else NONE
            )
            shape = str(arguments.get("shape", "")) if kind is Kind.OP else ""
            self._rows.add(
                track_of_span, whole.start, whole.end, Described(kind, whole.name, NONE, shape, "", origin)
            )
        return kind is not None or whole.category in ("step", "pause", "critical")

    def finish(self) -> None:
        builder = self._rows.builder
        builder.marks_own_steps = bool(builder.steps)
        if self._has_lines and not np.any(builder.column("kind") == Kind.PYTHON):
            builder.lines = "exact"

    def _origin(self, owners: tuple[str, ...]) -> int:
        """A kernel's owners may be from a graph's capture or a compiled program, which the export does not hold."""
        if owners not in self._origins:
            program, function, line, within, module, phase, op, category = owners
            frames = [Frame("program", program)] * bool(program)
            if place := _LINE.fullmatch(line):
                name, self._has_lines = function.removesuffix(f" ({place[1]})") or "?", True
                frames.append(Frame("python", name, place[1], int(place[2]), "user"))
            frames += [Frame("annotation", within)] * bool(within)
            frames += [Frame("module", module, role="scope")] * bool(module)
            role = phase if phase in ("data", "forward", "backward", "optimizer") else ""
            kind: FrameKind = "unowned" if op in UNOWNED or not op else "op"
            frames.append(
                Frame(kind, op or NO_OP, role=role, category=category if category in CATEGORIES else "")
            )
            row = NONE
            for frame in () if op == NO_LAUNCH else frames:
                row = self._rows.builder.stacks.push(row, frame)
            self._origins[owners] = row
        return self._origins[owners]


def _track(title: str, on_device: bool) -> Track:
    if not on_device:
        return Track(None, title, title)
    device, name = stream.groups() if (stream := _STREAM.fullmatch(title)) else ("0", title)
    return Track(device, name.removeprefix("stream "), name)


def _count(value: object) -> int | None:
    return int(value) if isinstance(value, str) and re.fullmatch(r"[0-9]{1,15}", value) else None
