"""One chunk of JSON to columns. This is where reading spends its time, and it runs in workers."""

import json
import struct
import zlib
from collections import Counter
from dataclasses import dataclass, field
from itertools import compress
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from msgspec import Raw

from tracelamp.model.arrays import NONE, Array, Interner
from tracelamp.readers import costs, messages
from tracelamp.readers.chrome import times
from tracelamp.readers.chrome.events import DECODE_ERRORS, NO_TIME, XLA_ARGS, Event, Id, decode_events
from tracelamp.readers.chrome.salvage import Salvaged, salvage

SPAN_PHASES = frozenset("XBE")
BACKWARD_FLOW = "fwdbwd"
# For devices whose events have no correlation id. The flows of the others only repeat it.
LAUNCH_FLOWS = frozenset({"async_npu", "cpu_to_cuda"})

_KNOWN_PHASES = frozenset("XBEiICbneSTpFstfPNODMVvRc()=")
_SPAN, _FLOW, _METADATA, _UNTYPED, _MEMORY, _IGNORED = range(6)
_MEMORY_EVENT = "[memory]"


class Site(NamedTuple):
    """What many events share. Classifying sites, not events, keeps Python out of the hot loop."""

    ph: str
    cat: str
    name: str
    pid: Id
    tid: Id


class Label(NamedTuple):
    """A metadata event."""

    what: str
    pid: str
    tid: str
    text: str


@dataclass
class Chunk:
    sites: list[tuple[str, str, str, Id, Id]]
    texts: list[str]  # Shapes and call stacks.
    spans: dict[str, Array]
    flows: dict[str, Array]
    memory: dict[str, Array]
    labels: list[Label]
    event_count: int
    unfinished: int = 0
    repairs: Counter[str] = field(default_factory=Counter)
    dropped: int = 0
    rest: bytes = b""
    list_ended: bool = False


def decode_chunk(data: bytes, is_first: bool, is_last: bool) -> Chunk:
    """`data` begins between two events and, unless it is the last, ends with the comma after one.

    If it decodes whole, its end was a true boundary. So every chunk after a good one begins at one.
    """
    found = _whole(data) or salvage(data, is_first=is_first, is_last=is_last)
    chunk = _to_columns(found.events)
    chunk.dropped += found.dropped
    chunk.repairs, chunk.rest, chunk.list_ended = found.repairs, found.rest, found.list_ended
    return chunk


def _whole(data: bytes) -> Salvaged | None:
    try:
        return (
            Salvaged(decode_events(b"".join([b"[", memoryview(data)[:-1], b"]"])))
            if data.endswith(b",")
            else None
        )
    except DECODE_ERRORS:
        return None


def _use(ph: str, cat: str, name: str) -> int:
    if name == _MEMORY_EVENT and ph in ("i", "I"):
        return _MEMORY
    if ph in SPAN_PHASES:
        return _SPAN
    if ph in ("s", "f") and (cat == BACKWARD_FLOW or cat in LAUNCH_FLOWS):
        return _FLOW
    if ph not in _KNOWN_PHASES:
        return _UNTYPED
    return _METADATA if ph == "M" else _IGNORED


def _to_columns(events: list[Event]) -> Chunk:
    sites: Interner[tuple[str, str, str, Id, Id]] = Interner()
    site = sites.numbers((at.ph, at.cat, at.name, at.pid, at.tid) for at in events)
    use = np.array([_use(ph, cat, name) for ph, cat, name, *_ in sites], np.int8)[site]

    def used_as(wanted: int) -> list[Event]:
        return [events[row] for row in np.flatnonzero(use == wanted).tolist()]

    timed = list(compress(events, (use == _SPAN).tobytes()))
    args = [event.args for event in timed]
    spans = {
        "site": site[use == _SPAN],
        "start": times.from_texts([event.ts for event in timed]),
        "duration": times.from_floats(times.floats([event.dur for event in timed])),
        "correlation": _integers([known.correlation for known in args]),
        "sequence": _integers([known.sequence for known in args]).astype(np.int32),
        "order": _integers([known.external_id or known.python_id for known in args]).astype(np.int32),
    }
    texts: Interner[str] = Interner()
    shapes = [known.dims or known.old_dims for known in args]
    if any(shapes):
        spans["shape"] = _shapes(shapes, texts)
    for column, applies, describe in (
        ("cost", costs.has_cost, _cost_key),
        ("message", messages.describes_one, _message_key),
    ):
        chosen = np.array([applies(name) for _, _, name, *_ in sites], np.bool_)[spans["site"]]
        if chosen.any() and (column != "cost" or "shape" in spans):
            spans[column] = np.full(len(timed), texts[""], np.int32)
            spans[column][chosen] = texts.numbers(
                describe(timed[row]) for row in np.flatnonzero(chosen).tolist()
            )
    call_stacks = [known.call_stack for known in args]
    if any(call_stacks):
        spans["call_stack"] = texts.numbers(call_stacks)
    if any(name.startswith("hip") for _, _, name, *_ in sites):  # Its launches name their kernels.
        spans["launched"] = _kernel_names([known.kernel for known in args], texts)
    if any(ph == "X" and not cat for ph, cat, *_ in sites):  # XLA's events have no category.
        described: Interner[tuple[Id, ...]] = Interner()
        numbers = described.numbers(map(attrgetter(*XLA_ARGS), args))
        spans["xla"] = texts.numbers("\0".join(map(str, stats)).rstrip("\0") for stats in described)[numbers]
    arrows = used_as(_FLOW)
    return Chunk(
        sites=list(sites),
        texts=list(texts),
        spans=spans,
        flows={
            "site": site[use == _FLOW],
            "start": times.from_texts([event.ts for event in arrows]),
            "id": _integers([_flow_number(event.id) for event in arrows]),
        },
        memory={"site": site[use == _MEMORY], **_memory(used_as(_MEMORY))},
        labels=[
            Label(event.name, str(event.pid), str(event.tid), event.args.name or event.args.labels)
            for event in used_as(_METADATA)
        ],
        event_count=int((use != _UNTYPED).sum()),
        unfinished=[known.finished for known in args].count(False),
        dropped=sum(event.ts != NO_TIME or event.dur is not None for event in used_as(_UNTYPED)),
    )


def _cost_key(event: Event) -> str:
    args = event.args
    written = (
        bytes(raw).decode(errors="replace") for raw in (args.dims or args.old_dims, args.types, args.values)
    )
    return costs.torch_key(event.name, *written)


def _message_key(event: Event) -> str:
    args = event.args
    stated = (
        args.collective,
        args.group,
        args.group_ranks,
        args.group_size,
        args.number,
        args.sent,
        args.received,
        args.dtype,
    )
    return messages.key(
        event.name, *(bytes(raw).decode(errors="replace") for raw in (*stated, args.dims, args.types))
    )


def _memory(events: list[Event]) -> dict[str, Array]:
    fields = ("size", "address", "total", "device_type", "device_id")
    columns = {name: _integers([getattr(event.args, name) for event in events]) for name in fields}
    return {"start": times.from_texts([event.ts for event in events]), **columns}


def _integers(values: list[int]) -> Array:
    try:
        return np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64)  # Faster than np.array.
    except struct.error:
        return np.array([value if value == NONE else value % 2**63 for value in values], np.int64)


def _flow_number(flow: Id) -> int:
    if isinstance(flow, str):
        return (
            int(flow) if flow.isascii() and flow.isdigit() and len(flow) < 20 else zlib.crc32(flow.encode())
        )
    return flow


def _shapes(shapes: list[Raw], texts: Interner[str]) -> Array:
    written: Interner[bytes] = Interner()
    numbers = written.numbers(map(bytes, shapes))
    tidied = (b"".join(shape.split()).replace(b",", b", ").decode(errors="replace") for shape in written)
    column: Array = texts.numbers("" if shape in ("[]", "null") else shape for shape in tidied)[numbers]
    return column


def _kernel_names(names: list[Raw], texts: Interner[str]) -> Array:
    written: Interner[bytes] = Interner()
    numbers = written.numbers(map(bytes, names))
    column: Array = texts.numbers(
        json.loads(name.decode(errors="replace")) if name[:1] == b'"' else "" for name in written
    )[numbers]
    return column
