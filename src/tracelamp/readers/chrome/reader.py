"""Reads a Chrome-style trace into one draft per process."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from tracelamp.common.errors import InputError, NotATraceError
from tracelamp.common.findings import Finding
from tracelamp.model.arrays import NONE, Array, Interner, group
from tracelamp.model.trace import MemoryEvents, Process
from tracelamp.readers.chrome import flows, processes, times
from tracelamp.readers.chrome.document import Document
from tracelamp.readers.chrome.tables import join
from tracelamp.readers.draft import Draft
from tracelamp.readers.streams import Stream

_START = re.compile(rb"\s*(?:\{\s*(?:\"|\Z)|\[\s*(?:[{\]]|\Z)|\Z)")
_CAP_REACHED = re.compile(r"Exceeded max\w* .*(buffer|events)|stopped early\? = [1-9]", re.IGNORECASE)
_XLA_PLANE = re.compile(r"/host:CPU|/device:[A-Z]+:\d")
_HOST_DEVICE_TYPES = (0, 2, 5)  # c10's CPU, MKLDNN and IDEEP.
_MOST_BYTES = 2**44
_LOG_KEYS = ("ERROR", "WARNING", "INFO")


def recognises(head: bytes) -> bool:
    return bool((head.strip() or len(head) >= 1000) and _START.match(head))


def read(stream: Stream) -> list[Draft]:
    document = Document(stream)
    tables = join(document.chunks(), stream.name)
    if not tables.event_count and not document.metadata:
        if any(finding.code == "truncated" for finding in document.findings):
            raise InputError("it ends before its first whole event. Copy it again, or record again.")
        raise NotATraceError(
            "it is a JSON list with no trace events. Give the trace that the profiler exported."
        )
    if any(label.what == "process_name" and _XLA_PLANE.search(label.text) for label in tables.labels):
        from tracelamp.readers.xla.from_json import to_draft

        draft = to_draft(tables, stream)
        draft.findings += [*document.findings, *tables.findings]
        return [draft]
    tables.spans.pop("xla", None)
    layout = processes.lay_out(tables)
    name_of_site = np.array(
        [
            tables.names[site.name] if kind != NONE else NONE
            for site, kind in zip(tables.sites, layout.kind, strict=True)
        ],
        np.int32,
    )
    several = len(layout.pids) > 1
    process_of_span = processes.process_of_spans(tables, layout) if several else 0
    wanted = layout.kind[tables.spans["site"]] != NONE
    drafts = []
    for number, pid in enumerate(layout.pids):
        draft = Draft(str(stream.path), Process(pid=pid), Interner(tables.names) if several else tables.names)
        rows = wanted & (process_of_span == number)
        # With one process the columns are moved, not copied, to keep memory down.
        draft.columns = {
            name: (tables.spans[name] if several else tables.spans.pop(name))[rows]
            for name in list(tables.spans)
        }
        site = draft.columns.pop("site")
        track_of_site = _number_tracks(draft, layout, site, number)
        draft.columns.update(track=track_of_site[site], kind=layout.kind[site], name=name_of_site[site])
        flows.apply(draft, tables.flows, tables.sites, track_of_site)
        _add_memory(draft, tables.memory, layout, number)
        _describe(draft, document.metadata, owns_rank=not several)
        drafts.append(draft)
    drafts[0].findings += [*document.findings, *tables.findings, *_collector_complaints(document.metadata)]
    if several:  # The file's rank cannot be every process's. It is taken to be the busiest one's.
        _describe(max(drafts, key=len), document.metadata, owns_rank=True)
    return drafts


def _number_tracks(draft: Draft, layout: processes.Layout, site: Array, process: int) -> Array:
    for at in np.flatnonzero(np.bincount(site, minlength=1)).tolist():
        track = layout.tracks[at]
        assert track is not None
        draft.tracks[track]
    return np.array(
        [
            draft.tracks.get(track, NONE)
            if track and (track.device is not None or owner == process)
            else NONE
            for track, owner in zip(layout.tracks, layout.process.tolist(), strict=True)
        ],
        np.int32,
    )


def _add_memory(draft: Draft, events: dict[str, Array], layout: processes.Layout, process: int) -> None:
    """A thread may allocate and have no span, as one that only frees does."""
    on_host = np.array([track is not None and track.device is None for track in layout.tracks], np.bool_)
    rows = np.flatnonzero(
        (on_host & (layout.process == process))[events["site"]] & (events["start"] != times.MISSING)
    )
    if not len(rows):
        return
    sites, site = np.unique(events["site"][rows], return_inverse=True)
    kind, number = events["device_type"][rows], events["device_id"][rows]
    device, samples = group(np.clip(kind, 0, 99), np.clip(number, -1, 2**16))
    names = ("CPU" if kind[at] in _HOST_DEVICE_TYPES else f"device {number[at]}" for at in samples)
    draft.memory = MemoryEvents(
        track=draft.tracks.numbers(filter(None, (layout.tracks[at] for at in sites.tolist())))[site],
        time=events["start"][rows],
        bytes=np.clip(events["size"][rows], -_MOST_BYTES, _MOST_BYTES),
        address=events["address"][rows],
        device=draft.names.numbers(names)[device],
        total=events["total"][rows],
    )


def _describe(draft: Draft, metadata: dict[str, Any], owns_rank: bool) -> None:
    """Only these keys are carried over: traces have been published with access tokens in their metadata."""
    distributed = metadata.get("distributedInfo")
    if owns_rank and isinstance(distributed, dict):
        rank, world_size = _count(distributed.get("rank")), _count(distributed.get("world_size"))
        draft.process = replace(draft.process, rank=rank, world_size=world_size)
    host = metadata.get("host_name")
    draft.process.host = host if isinstance(host, str) else ""
    draft.epoch_ns = _count(metadata.get("baseTimeNanoseconds"), 2**62) or 0
    devices = metadata.get("deviceProperties") or metadata.get("computeProperties")
    for at, device in enumerate(devices if isinstance(devices, list) else []):
        if isinstance(device, dict) and isinstance(device.get("name"), str):
            draft.device_names[str(device.get("id", at))] = device["name"]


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
    lines = [line for key in _LOG_KEYS if isinstance(metadata.get(key), list) for line in metadata[key]]
    capped = any(_CAP_REACHED.search(str(line)[:1000]) for line in lines)
    return [Finding("event-cap", 1, "Kineto's log in the trace says so")] if capped else []
