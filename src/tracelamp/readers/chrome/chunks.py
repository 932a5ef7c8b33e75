"""One chunk of JSON to columns. This is where reading spends its time, and it runs in workers."""

import struct
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from tracelamp.common.memo import memoized
from tracelamp.model.arrays import NONE, Array, Interner
from tracelamp.readers.chrome import arguments, times
from tracelamp.readers.chrome.events import (
    ALL_ARGS,
    DECODE_ERRORS,
    MEMORY_ARGS,
    METADATA_ARGS,
    NO_TIME,
    SPAN_ARGS,
    XLA_ARGS,
    Event,
    Id,
    events_decoder,
)
from tracelamp.readers.chrome.salvage import salvage
from tracelamp.readers.dialects import kineto

SPAN_PHASES = frozenset("XBE")

_KNOWN_PHASES = frozenset("XBEiICbneSTpFstfPNODMVvRc()=")
# Events that hold time or values, and that we have no table for. An async span is counted at its beginning.
_UNREAD_PHASES = {"b": "async span", "S": "async span", "C": "counter value", "P": "sample"}
_SPAN, _FLOW, _METADATA, _UNTYPED, _MEMORY, _UNREAD, _IGNORED = range(7)

_EventType = tuple[str, str, str, Id, Id]  # As a plain tuple, which is quicker to make and to pickle.
_args_needed_so_far: set[str] = set()


class EventType(NamedTuple):
    """What many events share. Classifying these, not events, keeps Python out of the hot loop."""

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
    event_types: list[_EventType]
    texts: list[str]  # Shapes, call stacks, attributes and costs.
    spans: dict[str, Array]
    flows: dict[str, Array]
    memory: dict[str, Array]
    labels: list[Label]
    event_count: int
    unread: Counter[str] = field(default_factory=Counter)
    repairs: Counter[str] = field(default_factory=Counter)
    dropped: int = 0
    rest: bytes = b""
    list_ended: bool = False


def decode_chunk(data: bytes, is_first: bool, is_last: bool) -> Chunk:
    """`data` begins between two events and, unless it is the last, ends with the comma after one.

    If it decodes whole, its end was a true boundary. So every chunk after a good one begins at one.
    """
    with suppress(*DECODE_ERRORS):
        if data.endswith(b","):
            return _whole(b"".join([b"[", memoryview(data)[:-1], b"]"]))
    found = salvage(data, is_first=is_first, is_last=is_last)
    chunk = _to_columns(found.events, *_event_types(found.events))
    chunk.dropped += found.dropped
    chunk.repairs, chunk.rest, chunk.list_ended = found.repairs, found.rest, found.list_ended
    return chunk


def _whole(text: bytes) -> Chunk:
    """Decodes the arguments that earlier chunks needed, and decodes again if this one needs more."""
    guess = frozenset(_args_needed_so_far) or ALL_ARGS
    events = events_decoder(guess)(text)
    event_types, event_type = _event_types(events)
    needed = frozenset(SPAN_ARGS).union(*{_args_needed(ph, cat, name) for ph, cat, name, _, _ in event_types})
    _args_needed_so_far.update(needed)
    return _to_columns(events if needed <= guess else events_decoder(needed)(text), event_types, event_type)


def _event_types(events: list[Event]) -> tuple[list[_EventType], Array]:
    distinct: Interner[_EventType] = Interner()
    numbers = distinct.numbers((at.ph, at.cat, at.name, at.pid, at.tid) for at in events)
    return list(distinct), numbers


@memoized
def _args_needed(ph: str, cat: str, name: str) -> frozenset[str]:
    by_use = {_MEMORY: MEMORY_ARGS, _METADATA: METADATA_ARGS, _SPAN: () if cat else XLA_ARGS}
    return arguments.fields_needed(cat, name).union(by_use.get(_use(ph, cat, name), ()))


@memoized
def _use(ph: str, cat: str, name: str) -> int:
    if name == kineto.MEMORY_EVENT and ph in ("i", "I"):
        return _MEMORY
    if ph in SPAN_PHASES:
        return _SPAN
    if ph in ("s", "f") and (cat == kineto.BACKWARD_FLOW or cat in kineto.LAUNCH_FLOWS):
        return _FLOW
    if ph not in _KNOWN_PHASES:
        return _UNTYPED
    return _METADATA if ph == "M" else _UNREAD if ph in _UNREAD_PHASES else _IGNORED


def _to_columns(events: list[Event], event_types: list[_EventType], event_type: Array) -> Chunk:
    phases, categories, names = (list(map(itemgetter(at), event_types)) for at in range(3))
    use = np.fromiter(map(_use, phases, categories, names), np.int8)[event_type]

    def used_as(wanted: int) -> list[Event]:
        return [events[row] for row in np.flatnonzero(use == wanted).tolist()]

    timed = list(compress(events, (use == _SPAN).tobytes()))
    args = [event.args for event in timed]
    spans = {
        "event_type": event_type[use == _SPAN],
        "start": times.from_texts([event.ts for event in timed]),
        "duration": times.from_floats(times.floats([event.dur for event in timed])),
        "correlation": _integers([known.correlation for known in args]),
        "sequence": _integers([known.sequence for known in args]).astype(np.int32),
        "begin_order": _integers([known.external_id or known.python_id for known in args]).astype(np.int32),
    }
    if not all(finished := [known.finished for known in args]):
        spans["unfinished"] = 1 - np.array(finished, np.int8)
    texts: Interner[str] = Interner()
    if any(known.dims or known.old_dims for known in args):
        spans["shape"] = arguments.inputs(args, texts)
    spans |= arguments.columns(categories, names, spans["event_type"], args, texts)
    if any(map(attrgetter("call_stack"), args)):
        spans["call_stack"] = texts.numbers(known.call_stack for known in args)
    if ("X", "") in zip(phases, categories, strict=True):  # XLA's events have no category.
        described: Interner[tuple[Id, ...]] = Interner()
        numbers = described.numbers(map(attrgetter(*XLA_ARGS), args))
        spans["xla"] = texts.numbers("\0".join(map(str, stats)).rstrip("\0") for stats in described)[numbers]
    unread = Counter(_UNREAD_PHASES[phases[at]] for at in event_type[use == _UNREAD].tolist())
    arrows = used_as(_FLOW)
    return Chunk(
        event_types=event_types,
        texts=list(texts),
        spans=spans,
        flows={
            "event_type": event_type[use == _FLOW],
            "start": times.from_texts([event.ts for event in arrows]),
            "id": _integers([_flow_number(event.id) for event in arrows]),
        },
        memory={"event_type": event_type[use == _MEMORY], **_memory(used_as(_MEMORY))},
        labels=[
            Label(event.name, str(event.pid), str(event.tid), event.args.name or event.args.labels)
            for event in used_as(_METADATA)
        ],
        event_count=int((use != _UNTYPED).sum()),
        unread=unread,
        dropped=sum(event.ts != NO_TIME or event.dur is not None for event in used_as(_UNTYPED)),
    )


def _memory(events: list[Event]) -> dict[str, Array]:
    fields = ("size", "address", "total", "reserved", "device_type", "device_id")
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
