"""Reads a Chrome-style trace into one builder per process."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from tracelamp.common.errors import InputError, NotATraceError
from tracelamp.common.findings import Finding
from tracelamp.model.arrays import NONE, Array, Interner, group
from tracelamp.model.trace import MemoryEvents, Process
from tracelamp.readers import hardware
from tracelamp.readers.builder import TraceBuilder, not_read
from tracelamp.readers.chrome import flows, processes, tensorflow_timeline, times
from tracelamp.readers.chrome.document import Document
from tracelamp.readers.chrome.tables import Tables, join
from tracelamp.readers.dialects import kineto
from tracelamp.readers.streams import Stream

SOURCES_KEY = "tracelampSources"  # In our own export.
_START = re.compile(rb"\s*(?:\{\s*(?:\"|\Z)|\[\s*(?:[{\]]|\Z)|\Z)")
_XLA_PLANE = re.compile(r"/host:CPU|/device:[A-Z]+:\d")
_MOST_BYTES = 2**44


def recognises(head: bytes) -> bool:
    return bool((head.strip() or len(head) >= 1000) and _START.match(head))


def read(stream: Stream) -> list[TraceBuilder]:
    document = Document(stream)
    tables = join(document.chunks(), stream.name)
    if not tables.event_count and not document.metadata:
        if any(finding.code == "truncated" for finding in document.findings):
            raise InputError("it ends before its first whole event. Copy it again, or record again.")
        raise NotATraceError(
            "it is a JSON list with no trace events. Give the trace that the profiler exported."
        )
    if tensorflow_timeline.recognises(tables):
        builders = tensorflow_timeline.to_builders(tables, str(stream.path))
    elif any(label.what == "process_name" and _XLA_PLANE.search(label.text) for label in tables.labels):
        from tracelamp.readers.chrome.xla_json import to_builder

        builders = [to_builder(tables, stream)]
    else:
        builders = _by_process(tables, document.metadata, str(stream.path))
    builders[0].findings += [
        *document.findings,
        *tables.findings,
        *not_read(tables.unread),
        *_collector_complaints(document.metadata),
    ]
    if isinstance(sources := document.metadata.get(SOURCES_KEY), str):
        builders[0].exported_from = sources.split()
    return builders


def _by_process(tables: Tables, metadata: dict[str, Any], source: str) -> list[TraceBuilder]:
    tables.spans.pop("xla", None)
    layout = processes.lay_out(tables)
    own = layout.is_own_cost[tables.spans["event_type"]]
    own_cost = [
        (tables.event_types[at].name, start, start + length)
        for at, start, length in zip(
            *(tables.spans[name][own].tolist() for name in ("event_type", "start", "duration")), strict=True
        )
    ]
    name_of_type = np.array(
        [
            tables.names[event_type.name] if kind != NONE else NONE
            for event_type, kind in zip(tables.event_types, layout.kind, strict=True)
        ],
        np.int32,
    )
    several = len(layout.pids) > 1
    process_of_span = processes.process_of_spans(tables, layout) if several else 0
    wanted = layout.kind[tables.spans["event_type"]] != NONE
    tables.unread["unknown device span"] += int(layout.is_unknown[tables.spans["event_type"]].sum())
    builders = []
    for number, pid in enumerate(layout.pids):
        names = Interner(tables.names) if several else tables.names
        builder = TraceBuilder(source, Process(pid=pid), names, own_cost=own_cost)
        rows = wanted & (process_of_span == number)
        # With one process the columns are moved, not copied, to keep memory down.
        builder.columns = {
            name: (tables.spans[name] if several else tables.spans.pop(name))[rows]
            for name in list(tables.spans)
        }
        event_type = builder.columns.pop("event_type")
        track_of_type = _number_tracks(builder, layout, event_type, number)
        builder.columns.update(
            track=track_of_type[event_type], kind=layout.kind[event_type], name=name_of_type[event_type]
        )
        flows.apply(builder, tables.flows, tables.event_types, track_of_type)
        _add_memory(builder, tables.memory, layout, number)
        _describe(builder, metadata, owns_rank=not several)
        builders.append(builder)
    if several:  # The file's rank cannot be every process's. It is taken to be the busiest one's.
        _describe(max(builders, key=len), metadata, owns_rank=True)
    return builders


def _number_tracks(builder: TraceBuilder, layout: processes.Layout, event_type: Array, process: int) -> Array:
    for at in np.flatnonzero(np.bincount(event_type, minlength=1)).tolist():
        track = layout.tracks[at]
        assert track is not None
        builder.tracks[track]
    return np.array(
        [
            builder.tracks.get(track, NONE)
            if track and (track.device is not None or owner == process)
            else NONE
            for track, owner in zip(layout.tracks, layout.process.tolist(), strict=True)
        ],
        np.int32,
    )


def _add_memory(
    builder: TraceBuilder, events: dict[str, Array], layout: processes.Layout, process: int
) -> None:
    """A thread may allocate and have no span, as one that only frees does."""
    on_host = np.array([track is not None and track.device is None for track in layout.tracks], np.bool_)
    rows = np.flatnonzero(
        (on_host & (layout.process == process))[events["event_type"]] & (events["start"] != times.MISSING)
    )
    if not len(rows):
        return
    event_types, event_type = np.unique(events["event_type"][rows], return_inverse=True)
    kind, number = events["device_type"][rows], events["device_id"][rows]
    device, samples = group(np.clip(kind, 0, 99), np.clip(number, -1, 2**16))
    names = ("CPU" if kind[at] in kineto.HOST_DEVICE_TYPES else f"device {number[at]}" for at in samples)
    builder.memory = MemoryEvents(
        track=builder.tracks.numbers(filter(None, (layout.tracks[at] for at in event_types.tolist())))[
            event_type
        ],
        time=events["start"][rows],
        bytes=np.clip(events["size"][rows], -_MOST_BYTES, _MOST_BYTES),
        address=events["address"][rows],
        device=builder.names.numbers(names)[device],
        total=events["total"][rows],
        reserved=events["reserved"][rows],
        stack=np.full(len(device), NONE),
    )


def _describe(builder: TraceBuilder, metadata: dict[str, Any], owns_rank: bool) -> None:
    """Only these keys are carried over: traces have been published with access tokens in their metadata."""
    distributed = metadata.get("distributedInfo")
    if owns_rank and isinstance(distributed, dict):
        rank, world_size = _count(distributed.get("rank")), _count(distributed.get("world_size"))
        builder.process = replace(builder.process, rank=rank, world_size=world_size)
    host = metadata.get("host_name")
    builder.process.host = host if isinstance(host, str) else ""
    builder.epoch_ns = _count(metadata.get("baseTimeNanoseconds"), 2**62) or 0
    devices = metadata.get("deviceProperties") or metadata.get("computeProperties")
    for at, device in enumerate(devices if isinstance(devices, list) else []):
        if isinstance(device, dict):
            builder.devices[str(device.get("id", at))] = hardware.described(
                *map(device.get, kineto.DEVICE_KEYS)
            )


def _count(value: object, below: int = 2**31) -> int | None:
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 20:
        value = int(value)
    if (
        isinstance(value, int | float)
        and not isinstance(value, bool)
        and 0 <= value < below
        and value == int(value)
    ):
        return int(value)
    return None


def _collector_complaints(metadata: dict[str, Any]) -> list[Finding]:
    """Kineto copies its log into the trace. The lines themselves are not passed on."""
    lines = [line for key in kineto.LOG_KEYS if isinstance(metadata.get(key), list) for line in metadata[key]]
    capped = any(kineto.CAP_REACHED.search(str(line)[:1000]) for line in lines)
    return [Finding("event-cap", 1, "Kineto's log in the trace says so")] if capped else []
