"""Perfetto's protobuf trace: every selected span, with its owners and its flows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, BinaryIO

import numpy as np

from tracelamp.analysis.critical import path_pieces
from tracelamp.analysis.view import View
from tracelamp.loading.copies import fingerprints
from tracelamp.loading.windows import Window
from tracelamp.measures.path import period_edges
from tracelamp.measures.periods import Periods
from tracelamp.measures.pieces import Cause, Pieces
from tracelamp.model.arrays import NONE, Array, Interner, pick, runs
from tracelamp.model.intervals import Intervals
from tracelamp.model.nesting import nest
from tracelamp.model.owners import UNOWNED
from tracelamp.model.protos import messages
from tracelamp.model.timelines import frame_spans
from tracelamp.model.trace import Kind, Track, is_device_work, paused
from tracelamp.readers.perfetto.exported import (
    EXPORTED_PAUSES,
    FINDINGS_TRACK,
    SOURCES_ARGUMENT,
    SOURCES_TRACK,
    STATED_KEYS,
)
from tracelamp.render.lanes import lanes
from tracelamp.render.names import python_span_name

_perfetto = messages(
    "perfetto",
    Trace="1 packet:Packet*",
    Packet="8 timestamp:uint64, 10 sequence:uint32, 11 event:Event, 12 interned:Interned, 13 flags:uint32, "
    "60 track:Track",
    Track="1 uuid:uint64, 2 name:string, 3 process:Process, 5 parent:uint64, 15 merging:int32",
    Process="1 pid:int32, 6 name:string",
    Event="3 categories:uint64*, 4 arguments:Argument*, 9 type:int32, 10 name:uint64, 11 track:uint64, "
    "47 flows:fixed64*, 48 ended_flows:fixed64*",
    Argument="1 name:uint64, 17 text:uint64",
    Interned="1 categories:Text*, 2 names:Text*, 3 argument_names:Text*, 29 argument_texts:Text*",
    Text="1 id:uint64, 2 text:string",
)
_BEGIN, _END, _INSTANT = 1, 2, 3
_STATE_CLEARED, _NEEDS_STATE = 1, 2
_NEVER_MERGE = 2
_PACKETS_A_WRITE = 20_000
_OWNER_KEYS = ("op", "line", "module", "phase")


def write(out: BinaryIO, view: View, *, with_path: bool = False) -> None:
    writer = _Writer(out)
    paths = path_pieces(view.windows, view.selected, view.peers) if with_path else {}
    origins = [view.aligned_origin(window) for window in view.windows]
    processes: dict[int, int] = {}
    for window, origin in zip(view.windows, origins, strict=True):
        if window.rank not in processes:
            processes[window.rank] = writer.track(
                process={"pid": len(processes) + 1, "name": f"rank {window.rank}"}
            )
        of_window = _WindowWriter(writer, view, window, processes[window.rank], origin - min(origins))
        if id(window) in paths:
            of_window.write_path(paths[id(window)])
        of_window.write()
    sources = writer.arguments(**{SOURCES_ARGUMENT: " ".join(fingerprints(view.windows))})
    track = writer.track(name=SOURCES_TRACK)
    writer.event(0, type=_INSTANT, track=track, name=writer.intern("names", "exported"), arguments=sources)
    if view.findings:
        track = writer.track(name=FINDINGS_TRACK)
        for finding in view.findings:
            told = writer.arguments(severity=finding.severity, message=finding.message, remedy=finding.remedy)
            writer.event(
                0, type=_INSTANT, track=track, name=writer.intern("names", finding.code), arguments=told
            )
    writer.flush()


def _titles(tracks: list[Track]) -> list[str]:
    """No two threads or streams share one, so that the file reads back as it was."""
    plain = [at.name if at.device is None else f"device {at.device} {at.name}" for at in tracks]
    uses = Counter(title for title, track in zip(plain, tracks, strict=True) if not track.python)
    return [
        title if uses[title] < 2 else f"{title} ({at.thread})"
        for title, at in zip(plain, tracks, strict=True)
    ]


class _Writer:
    def __init__(self, out: BinaryIO) -> None:
        self._out = out
        self._trace = _perfetto.Trace(packet=[{"sequence": 1, "flags": _STATE_CLEARED | _NEEDS_STATE}])
        self._interned: dict[str, Interner[str]] = {}
        self._uuids = count(1)
        self.flow_ids = count(1)

    def intern(self, table: str, text: str) -> int:
        known = self._interned.setdefault(table, Interner())
        if text not in known:
            entry = {"id": known[text] + 1, "text": text}
            self._trace.packet.add(sequence=1, flags=_NEEDS_STATE, interned={table: [entry]})
        return known[text] + 1

    def arguments(self, **texts: str) -> list[Any]:
        return [
            _perfetto.Argument(
                name=self.intern("argument_names", key), text=self.intern("argument_texts", text)
            )
            for key, text in texts.items()
        ]

    def track(self, **described: Any) -> int:
        uuid = next(self._uuids)
        self._trace.packet.add(sequence=1, track={"uuid": uuid, **described})
        return uuid

    def event(self, time: int, **event: Any) -> None:
        self._trace.packet.add(timestamp=time, sequence=1, flags=_NEEDS_STATE, event=event)
        if len(self._trace.packet) >= _PACKETS_A_WRITE:
            self.flush()

    def flush(self) -> None:
        self._out.write(self._trace.SerializeToString())
        self._trace = _perfetto.Trace()


class _WindowWriter:
    def __init__(self, writer: _Writer, view: View, window: Window, process: int, offset: int) -> None:
        self._writer = writer
        self._view = view
        self._window = window
        self._attributed = attributed = window.open()
        self._process = process
        self._offset = offset
        self._titles = _titles(window.tracks)
        self._selected = view.shown_spans(window, attributed)
        self._arguments: dict[tuple[int, int, bool], list[Any]] = {}
        trace, launch = attributed.trace, attributed.parent
        self._is_stated = is_device_work(trace.spans.kind) & (
            (trace.spans.stack != NONE)
            | np.isin(launch, trace.graphs.replays)
            | ~self._selected[launch]
            | bool(view.selection.where)
        )
        self._flows: dict[int, list[int]] = {}
        self._ended_flows: dict[int, list[int]] = {}
        edges = attributed.edges
        edges = edges.take(self._selected[edges.source] & self._selected[edges.target])
        for tail, head in zip(edges.source.tolist(), edges.target.tolist(), strict=True):
            flow = next(writer.flow_ids)
            self._flows.setdefault(tail, []).append(flow)
            self._ended_flows.setdefault(head, []).append(flow)

    def write(self) -> None:
        self._write_steps()
        self._write_pauses()
        self._write_python()
        trace, rows = self._attributed.trace, np.flatnonzero(self._selected)
        for number, of_track in runs(trace.spans.track[rows]):
            track, on_track = trace.tracks[number], rows[of_track]
            name = self._titles[number]
            if track.device is None:
                self._write_spans(f"{name} Python" if track.python else name, on_track, may_nest=True)
            else:
                is_work = is_device_work(trace.spans.kind[on_track])
                self._write_spans(name, on_track[is_work], may_nest=False)
                self._write_spans(f"{name} marks", on_track[~is_work], may_nest=True)

    def write_path(self, path: Pieces) -> None:
        window, names = self._window, self._attributed.trace.names
        if self._view.shown_time(window) is not None:
            start, end = period_edges(window.measure(Periods).bounds)
            shown = self._view.admitted(window, np.arange(len(start)))
            periods = Intervals.of(start[shown], end[shown])
            path = path.cut(periods.edges)
            path = path.take(periods.holds(path.start))
        path = path.take(np.argsort(path.start, kind="stable"))
        path = path.take(path.end > path.start)
        spans = pick(self._attributed.trace.spans.name, path.span)
        columns = (path.start, path.end, path.cause, spans, window.owners["line"][path.stack])
        named = [
            (begins, ends, f"{Cause(cause)}: {window.owners.names[line] if name == NONE else names[name]}")
            for begins, ends, cause, name, line in zip(*(column.tolist() for column in columns), strict=True)
        ]
        self._write_marks("Critical path", "critical", named)

    def _write_steps(self) -> None:
        steps, tracks = self._view.steps(self._window), self._window.tracks
        named = [
            (at.start, at.start + at.duration, f"step {at.number} {at.stage or ''}".rstrip()) for at in steps
        ]
        facts = [
            {
                "thread" if tracks[at.track].device is None else "device": self._titles[at.track],
                **{
                    key: str(size)
                    for key in ("batch_size", "tokens")
                    if (size := getattr(at, key)) is not None
                },
            }
            for at in steps
        ]
        self._write_marks("Steps", "step", named, facts)

    def _write_pauses(self) -> None:
        for activity in EXPORTED_PAUSES:
            cover = paused(self._window.pauses, activity)
            named = [
                (start, end, f"{activity} paused") for start, end in zip(cover.start, cover.end, strict=True)
            ]
            self._write_marks(f"Paused: {activity}", "pause", named)

    def _write_python(self) -> None:
        """For the threads whose frames are not spans, as in our own recordings."""
        trace = self._attributed.trace
        for number, timeline in () if self._view.selection.where else trace.timelines.items():
            track = trace.tracks[number]
            if track._replace(python=True) not in trace.tracks:
                frames = frame_spans(timeline, trace.python_stacks, self._view.shown_time(self._window))
                outer_first = sorted(frames, key=lambda span: (span[1], span[3]))
                named = [(start, end, python_span_name(frame)) for frame, start, end, _ in outer_first]
                self._write_marks(f"{self._titles[number]} Python", Kind.PYTHON.name.lower(), named)

    def _write_marks(
        self,
        title: str,
        category: str,
        named: list[tuple[int, int, str]],
        facts: Sequence[dict[str, str]] = (),
    ) -> None:
        writer = self._writer
        start, end = np.array([mark[:2] for mark in named], np.int64).reshape(-1, 2).T
        for track, time, at in self._edges(title, start, end, may_nest=True):
            if at is None:
                writer.event(time, type=_END, track=track)
            else:
                name = writer.intern("names", named[at][2])
                categories = [writer.intern("categories", category)]
                told = writer.arguments(**facts[at]) if facts else None
                writer.event(time, type=_BEGIN, track=track, name=name, categories=categories, arguments=told)

    def _write_spans(self, title: str, rows: Array, *, may_nest: bool) -> None:
        spans, writer, names = self._attributed.trace.spans, self._writer, self._attributed.trace.names
        start = spans.start[rows]
        categories = [[writer.intern("categories", kind.name.lower())] for kind in Kind]
        described = (
            rows,
            spans.name[rows],
            spans.kind[rows],
            self._attributed.stack[rows],
            spans.shape[rows],
            self._is_stated[rows],
        )
        row, name, kind, stack, shape, is_stated = (column.data for column in described)
        for track, time, at in self._edges(title, start, start + spans.duration[rows], may_nest=may_nest):
            if at is None:
                writer.event(time, type=_END, track=track)
                continue
            writer.event(
                time,
                type=_BEGIN,
                track=track,
                name=writer.intern("names", names[name[at]]),
                categories=categories[kind[at]],
                arguments=self._owners(stack[at], shape[at], bool(is_stated[at])),
                flows=self._flows.get(row[at]),
                ended_flows=self._ended_flows.get(row[at]),
            )

    def _owners(self, stack: int, shape: int, is_stated: bool) -> list[Any]:
        """`is_stated` is for device work whose owners no span in the file gives. A reader needs them all."""
        if (key := (stack, shape, is_stated)) not in self._arguments:
            window, keys = self._window, STATED_KEYS if is_stated else _OWNER_KEYS
            texts = {key: window.owners.names[window.owners[key][stack]] for key in keys if stack >= 0}
            texts |= {"shape": window.shapes[shape]} if shape >= 0 and window.shapes[shape] else {}
            known = {
                name: text
                for name, text in texts.items()
                if text not in UNOWNED or (is_stated and name == "op")
            }
            self._arguments[key] = self._writer.arguments(**known)
        return self._arguments[key]

    def _edges(
        self, title: str, start: Array, end: Array, *, may_nest: bool
    ) -> Iterator[tuple[int, int, int | None]]:
        """The track, the time, and which span begins (None where one ends), in an order that nests."""
        lane = lanes(start, end, may_nest=may_nest)
        for number in np.unique(lane).tolist():
            name = f"{title}, lane {number + 1}" if number else title
            track = self._writer.track(name=name, parent=self._process, merging=_NEVER_MERGE)
            rows = np.flatnonzero(lane == number)
            depth = nest(start[rows], end[rows]).depth if may_nest else np.zeros(len(rows), np.int32)
            open_ends: list[int] = []
            columns = (rows, start[rows] + self._offset, end[rows] + self._offset, depth)
            for at, begins, ends, level in zip(*(column.data for column in columns), strict=True):
                while len(open_ends) > level:
                    yield track, open_ends.pop(), None
                open_ends.append(ends)
                yield track, begins, at
            while open_ends:
                yield track, open_ends.pop(), None
