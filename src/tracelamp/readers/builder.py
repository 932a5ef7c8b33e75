"""What a reader has collected for one process, in any order, and how that becomes a trace."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Literal

import numpy as np

from tracelamp.common.findings import Finding
from tracelamp.common.text import natural, plural
from tracelamp.model.arrays import NONE, Array, Interner, none, pick, runs, stable_order
from tracelamp.model.devices import Device
from tracelamp.model.edges import EdgeKind, Edges, Waits
from tracelamp.model.meanings import Meaning
from tracelamp.model.stacks import StackBuilder
from tracelamp.model.trace import (
    Compilation,
    FusedOp,
    Graphs,
    Header,
    Kind,
    LiveTensor,
    MemoryEvents,
    Pause,
    Process,
    Spans,
    Step,
    Timeline,
    Trace,
    Track,
    Worker,
    is_device_work,
)
from tracelamp.readers import dialects, encoded, graphs, hardware, python_frames, sampling

COLUMNS = {
    "track": np.int32,
    "start": np.int64,  # On the file's own clock.
    "duration": np.int64,
    "kind": np.int8,
    "name": np.int32,
    "shape": np.int32,
    "correlation": np.int64,
    "sequence": np.int32,
    "begin_order": np.int32,  # The order in which spans began, to nest those whose times are equal.
    "call_stack": np.int32,
    "stack": np.int32,
    "cost": np.int32,  # This and the next are texts from `encoded.encode`.
    "attributes": np.int32,
    "unfinished": np.int8,  # 1 for a span that the collector closed as it stopped.
    "link": np.int32,  # 2n at a forward operator and 2n + 1 at its backward node.
}

_TEXT_COLUMNS = ("name", "shape", "call_stack", "cost", "attributes")
_OTHER_CORRELATIONS_FROM = 2**48
_LONGEST_NS = 30 * 86_400 * 10**9
_LONG_NS = 60 * 10**9
_MOST_TIMES_THE_REST = 1000


@dataclass
class TraceBuilder:
    source: str
    process: Process
    names: Interner[str] = field(default_factory=Interner)  # Every text that a column refers to.
    tracks: Interner[Track] = field(default_factory=Interner)
    # A column that is absent is NONE throughout.
    columns: dict[str, Array] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    marks_own_steps: bool = False
    steps_are_counted: bool = False
    stacks: StackBuilder = field(default_factory=StackBuilder)
    timelines: dict[int, Timeline] = field(default_factory=dict)
    handoffs: Waits = field(default_factory=lambda: Waits.of(0))
    workers: list[Worker] = field(default_factory=list)
    lines: Literal["exact", "def", "none"] = "none"
    source_lines: dict[str, dict[int, str]] = field(default_factory=dict)
    devices: dict[str, Device] = field(default_factory=dict)  # As the file lists them.
    device_expected: bool = False
    fused_ops: list[FusedOp] = field(default_factory=list)
    compilations: list[Compilation] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)
    own_cost: list[tuple[str, int, int]] = field(default_factory=list)  # The collector's: name, start, end.
    memory: MemoryEvents = field(default_factory=lambda: MemoryEvents(*[np.empty(0, np.int64)] * 8))
    tensors: list[LiveTensor] | None = None
    is_memory_snapshot: bool = False
    page_faults: int = 0
    software: str = ""
    epoch_ns: int = 0  # What to add to a start to get Unix time, where the file says.
    findings: list[Finding] = field(default_factory=list)
    exported_from: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.columns.get("start", ()))

    def column(self, name: str) -> Array:
        if name not in self.columns:
            self.columns[name] = np.full(len(self), NONE, COLUMNS[name])
        return self.columns[name]

    def add(self, **added: Iterable[int] | Array | int) -> None:
        """Appends spans. A single number stands for all of them."""
        before, count = len(self), len(np.asarray(added["start"]))
        for name in {*self.columns, *added}:
            old = self.columns.get(name, np.full(before, NONE, COLUMNS[name]))
            new = np.broadcast_to(np.asarray(added.get(name, NONE), COLUMNS[name]), count)
            self.columns[name] = np.concatenate([old, new])

    def keep(self, rows: Array) -> None:
        for name, column in self.columns.items():
            self.columns[name] = column[rows]

    def absorb(
        self, other: "TraceBuilder", shift_ns: int, tracks: dict[Track, Track], *, shares_ids: bool = False
    ) -> None:
        """Adds a second collector's spans of the same process. Only one of the two may have stacks."""
        if len(other.stacks.parent):
            self.stacks, self.lines = other.stacks, other.lines
        names = np.append(self.names.numbers(other.names), np.int32(NONE))
        columns = {
            name: names[column] if name in _TEXT_COLUMNS else column for name, column in other.columns.items()
        }
        if len(other):
            numbers = self.tracks.numbers(tracks.get(track, track) for track in other.tracks)
            correlation = other.column("correlation")
            columns.update(
                track=numbers[columns["track"]],
                start=columns["start"] + shift_ns,
                correlation=correlation
                + (correlation >= 0) * (0 if shares_ids else _OTHER_CORRELATIONS_FROM),
            )
            self.add(**columns)
        for path, lines in other.source_lines.items():
            self.source_lines[path] = lines | self.source_lines.get(path, {})
        self.devices |= other.devices
        self.device_expected |= other.device_expected
        self.fused_ops += other.fused_ops
        self.compilations += other.compilations
        self.findings += other.findings

    def named(self, numbers: Iterable[int]) -> Array:
        """Which spans have one of these names."""
        chosen = np.zeros(len(self.names) + 1, np.bool_)
        chosen[list(numbers)] = True
        found: Array = chosen[self.column("name")]
        return found

    def finish(self) -> Trace:
        """The same events give the same trace, whatever their order in the file."""
        self.drop_impossible()
        self._take_steps()
        texts, tracks = self._renumber()
        self._sort()
        starts = [step.start for step in self.steps] + [int(line.time[0]) for line in self.timelines.values()]
        origin = min(starts + ([int(self.column("start").min())] if len(self) else []), default=0)
        self.column("start")[:] -= origin
        spans = Spans(*(self.column(name) for name in Spans.__dataclass_fields__))
        timelines = {
            track: Timeline(line.time - origin, line.stack) for track, line in self.timelines.items()
        }
        if not timelines:
            timelines, lines = python_frames.timelines(
                spans, self.columns.get("call_stack"), texts, tracks, self.stacks
            )
            self.lines = lines if self.lines == "none" else self.lines
        shapes = _compacted(texts, spans.shape)
        names = _compacted(texts, spans.name, self.memory.device)
        named = np.flatnonzero(np.bincount(spans.name[spans.kind != Kind.PYTHON], minlength=1)).tolist()
        meanings = np.zeros(len(names), np.int64)
        meanings[named] = [dialects.meaning_of(names[at]) for at in named]
        on_host = _categories(
            names, spans.name[(spans.kind == Kind.OP) | (spans.kind == Kind.ANNOTATION)], False
        )
        of_kernels = _categories(names, spans.name[spans.kind == Kind.KERNEL], True)
        collectives = [
            at for at, known in [*on_host.items(), *of_kernels.items()] if known == "communication"
        ]
        meanings[collectives] |= int(Meaning.COLLECTIVE)
        trace = Trace(
            **self._header(origin, tracks, shapes).header_fields(),
            names=names,
            meanings=meanings,
            named_frames={at: frame for at in named if (frame := dialects.frame_of(names[at]))},
            host_categories=on_host,
            kernel_categories=of_kernels,
            spans=spans,
            attributes=encoded.attributes(self.columns.get("attributes"), texts),
            edges=self._backward_edges(),
            python_stacks=self.stacks.build(),
            timelines=timelines,
            handoffs=replace(
                self.handoffs,
                **{at: getattr(self.handoffs, at) - origin for at in ("start", "end", "source_time")},
            ),
            workers=[
                replace(at, timeline=Timeline(at.timeline.time - origin, at.timeline.stack))
                for at in self.workers
            ],
            graphs=Graphs([], none(0)),
            costs=encoded.costs(self.columns.get("cost"), texts),
            memory=replace(self.memory, time=self.memory.time - origin).in_order(),
            tensors=self.tensors,
        )
        trace.graphs = graphs.mark_launches(trace)
        return trace

    def _header(self, origin: int, tracks: list[Track], inputs: list[str]) -> Header:
        shapes, dtypes = encoded.shapes_and_dtypes(inputs)
        return Header(
            source=self.source,
            process=self.process,
            origin_ns=origin + self.epoch_ns,
            tracks=tracks,
            steps=sorted((step._replace(start=step.start - origin) for step in self.steps), key=_by_start),
            steps_are_counted=self.steps_are_counted,
            shapes=shapes,
            dtypes=dtypes,
            lines=self.lines,
            source_lines=self.source_lines,
            devices=hardware.used(self.devices, (track.device for track in tracks if track.device)),
            device_expected=self.device_expected,
            is_memory_snapshot=self.is_memory_snapshot,
            page_faults=self.page_faults,
            software=self.software,
            fused_ops=self.fused_ops,
            compilations=self.compilations,
            pauses=[Pause(activity, start - origin, end - origin) for activity, start, end in self.pauses],
            findings=self.findings,
            exported_from=self.exported_from,
        )

    def drop_impossible(self) -> None:
        start, duration = self.column("start"), self.column("duration")
        if not len(start):
            return
        sampled = np.sort(start[:: len(start) // 100_000 + 1])
        bad = (
            (duration < 0)
            | (duration > _LONGEST_NS)
            | (np.abs(start - sampled[len(sampled) // 2]) > _LONGEST_NS)
        )
        # Device work that outlasts everything else many times over has a wrong end time.
        suspect = (duration > _LONG_NS) & (self.column("kind") >= Kind.KERNEL) & ~bad
        if suspect.any() and (rest := ~(bad | suspect)).any():
            extent = int((start[rest] + duration[rest]).max() - start[rest].min())
            bad |= suspect & (duration > min(extent, _LONGEST_NS // 10) * _MOST_TIMES_THE_REST)
        if bad.any():
            name = list(self.names)[self.column("name")[bad].min()]
            self.findings.append(Finding("impossible-duration", int(bad.sum()), f"such as {name[:80]}"))
            self.keep(~bad)

    def _take_steps(self) -> None:
        """Step markers become steps, and are no longer spans. A server's markers are used in place of the profiler's."""
        counted = {
            at: number
            for name, at in self.names.items()
            if (number := dialects.step_number(name)) is not None
        }
        steps = [step._replace(number=counted[name]) for name, step in self._take_markers(counted)]
        steps = self._without_a_stub(sorted(steps, key=_by_start))
        for server in dialects.SERVERS:
            labels = {at: label for name, at in self.names.items() if (label := server.step_label(name))}
            if marked := sorted(self._take_markers(labels), key=lambda pair: _by_start(pair[1])):
                steps = [
                    step._replace(number=at, **labels[name]._asdict())
                    for at, (name, step) in enumerate(marked)
                ]
                steps = self._with_sampling(steps) if server.steps_omit_sampling else steps
                self.steps_are_counted = not self.marks_own_steps
                break
        self.steps += [] if self.marks_own_steps else steps

    def _without_a_stub(self, steps: list[Step]) -> list[Step]:
        """The last step() of a profiler opens one more step, in which it only stops."""
        kind, correlation = self.column("kind"), self.column("correlation")
        if len(steps) < 2 or self.marks_own_steps or not (kind == Kind.OP).any():
            return steps
        later = self.column("start") >= steps[-1].start
        launches = np.isin(correlation[later & (kind == Kind.RUNTIME)], correlation[is_device_work(kind)])
        if (later & (kind == Kind.OP)).any() or launches.any():
            return steps
        stub, name = steps[-1], self.names["[profiler stopping]"]
        self.add(
            track=stub.track, start=[stub.start], duration=stub.duration, kind=Kind.ANNOTATION, name=name
        )
        self.findings.append(
            Finding("step-cut-short", 1, f"step {stub.number} holds no work, and is no step")
        )
        return steps[:-1]

    def _with_sampling(self, steps: list[Step]) -> list[Step]:
        kind, correlation = self.column("kind"), self.column("correlation")
        launches = (kind == Kind.RUNTIME) & np.isin(correlation, correlation[is_device_work(kind)])
        rows = launches | (kind == Kind.OP)
        return sampling.with_sampling(
            steps, *(self.column(at)[rows] for at in ("track", "start", "duration"))
        )

    def _take_markers(self, names: Collection[int]) -> list[tuple[int, Step]]:
        if not names:
            return []
        markers = self.named(names) & (self.column("kind") <= Kind.OP)
        columns = [self.column(name)[markers].tolist() for name in ("name", "start", "duration", "track")]
        self.keep(~markers)
        return [(name, Step(0, *rest)) for name, *rest in zip(*columns, strict=True)]

    def _renumber(self) -> tuple[list[str], list[Track]]:
        """Sorts texts and tracks, and drops the texts that no span of this process has."""
        texts = list(self.names)
        used = np.zeros(len(texts) + 1, np.bool_)
        columns = [name for name in _TEXT_COLUMNS if name in self.columns]
        for name in columns:
            used[self.columns[name]] = True
        used[self.memory.device] = True
        order = sorted(np.flatnonzero(used[:-1]).tolist(), key=texts.__getitem__)
        new_name = np.full(len(texts) + 1, NONE, np.int32)
        new_name[order] = np.arange(len(order))
        for name in columns:
            self.columns[name] = new_name[self.columns[name]]

        for track in [track for track in self.tracks if track.python]:
            self.tracks[track._replace(python=False)]
        tracks = sorted(self.tracks, key=_track_order)
        position = {track: at for at, track in enumerate(tracks)}
        new_track = np.array([position[track] for track in self.tracks], np.int32)
        self.columns["track"] = pick(new_track, self.column("track"))
        self.memory = replace(
            self.memory, track=new_track[self.memory.track], device=new_name[self.memory.device]
        )
        self.steps = [step._replace(track=int(new_track[step.track])) for step in self.steps]
        self.timelines = {int(new_track[track]): line for track, line in self.timelines.items()}
        self.workers = [replace(worker, track=int(new_track[worker.track])) for worker in self.workers]
        waits = self.handoffs
        self.handoffs = replace(
            waits, track=new_track[waits.track], source_track=new_track[waits.source_track]
        )
        return [texts[at] for at in order], tracks

    def _sort(self) -> None:
        track, start = self.column("track"), self.column("start")
        order = stable_order(track)
        for _, rows in runs(track[order]):
            order[rows] = order[rows][np.argsort(start[order[rows]], kind="stable")]
        start = start[order]
        same = start[1:] == start[:-1]
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same)) if len(start) else order
        rows_tied = order[tied]
        keys = [
            self.columns[name][rows_tied]
            for name in ("shape", "sequence", "correlation", "name", "begin_order", "kind")
            if name in self.columns
        ]
        order[tied] = rows_tied[
            np.lexsort([*keys, -self.column("duration")[rows_tied], start[tied], track[rows_tied]])
        ]
        del start, same
        self.columns.pop("begin_order", None)
        self.keep(order)

    def _backward_edges(self) -> Edges:
        link = self.columns.get("link", np.empty(0, np.int32))
        rows = np.flatnonzero(link >= 0)
        ends = np.full((int(link.max(initial=0)) // 2 + 1, 2), NONE, np.int32)
        ends[link[rows] // 2, link[rows] % 2] = rows
        forward, backward = ends[np.argsort(ends[:, 1])].T
        return Edges.of(EdgeKind.BACKWARD, forward, backward)


def not_read(counts: Mapping[str, int]) -> list[Finding]:
    """For the events of a file that no table holds, counted by what they are."""
    said = ", ".join(plural(count, what) for what, count in sorted(counts.items()) if count)
    return [Finding("events-not-read", sum(counts.values()), said)] if said else []


def _categories(names: list[str], used: Array, is_kernel: bool) -> dict[int, str]:
    distinct = np.flatnonzero(np.bincount(used, minlength=1)).tolist()
    return {at: known for at in distinct if (known := dialects.category_of(names[at], is_kernel))}


def _compacted(texts: list[str], *columns: Array) -> list[str]:
    """The texts that those columns use. It renumbers the columns to match."""
    used = np.zeros(len(texts) + 1, np.bool_)
    for column in columns:
        used[column] = True
    numbers = np.append(np.cumsum(used[:-1], dtype=np.int32) - 1, np.int32(NONE))
    for column in columns:
        column[:] = numbers[column]
    return list(compress(texts, used.tolist()))


def _track_order(track: Track) -> tuple[object, ...]:
    return (
        track.device is not None,
        natural(track.device or ""),
        natural(track.thread),
        track.python,
        track.name,
    )


def _by_start(step: Step) -> tuple[int, int, int]:
    return step.start, -step.duration, step.number
