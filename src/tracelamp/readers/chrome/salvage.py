"""The slow path: takes a chunk that failed to decode one event at a time, keeping every whole one."""

import re
from collections import Counter
from dataclasses import dataclass, field

from tracelamp.readers.chrome.events import DECODE_ERRORS, Event, decode_event
from tracelamp.readers.chrome.repair import BrokenError, IncompleteError, repair

# Probably between two events. It can also match inside one, which decoding then shows.
BOUNDARY = re.compile(rb"\}\s*,(?=\s*\{)")
_BETWEEN_EVENTS = re.compile(rb"[\s,]*(?:null[\s,]*)*")
_EVENT_START = re.compile(rb'("args"\s*:\s*)?\{\s*"(?:ph|name|cat|pid|tid|ts|dur|args|id)"\s*:')
_LIST_END = re.compile(rb'\]\s*(?:,\s*"[^"\n]*"\s*:|,?\s*\}\s*(?:\Z|[{\[\0])|\Z|\[|,\s*(?:"[^"]*"?\s*)?\Z)')
_LAST_LIST_END = re.compile(rb'\}\s*\]\s*(?:,\s*"[^"\n]*"\s*:|\}\s*\Z|\Z)')


@dataclass
class Salvaged:
    events: list[Event] = field(default_factory=list)
    repairs: Counter[str] = field(default_factory=Counter)
    dropped: int = 0
    # What follows the last whole event: the start of one, or, after `list_ended`, the file's metadata.
    rest: bytes = b""
    list_ended: bool = False


def salvage(data: bytes, *, is_first: bool, is_last: bool) -> Salvaged:
    """`data` begins between two events, after the comma."""
    result = Salvaged()
    at, commas_due = 0, 0
    boundary = BOUNDARY.search(data)
    while True:
        resume_from = at
        gap = _BETWEEN_EVENTS.match(data, at)[0]  # type: ignore[index]
        at += len(gap)
        if at == len(data):
            if gap.count(b",") > commas_due or b"null" in gap:
                result.repairs["stray commas"] += 1
            return result
        if _LIST_END.match(data, at) or (data[at:].startswith(b"]") and not _next_event(data, at)):
            if gap.strip() or not (commas_due or is_first):
                result.repairs["stray commas"] += 1
            result.rest, result.list_ended = data[at + 1 :], True
            return result
        if boundary and boundary.start() < at:
            boundary = BOUNDARY.search(data, at)
        try:
            event, end, repairs = _one_event(data, at, boundary.start() + 1 if boundary else at)
        except (IncompleteError, BrokenError) as error:
            resumed = _next_event(data, at + 1) if is_last or isinstance(error, BrokenError) else None
            if resumed is None and is_last and isinstance(error, BrokenError):
                ending = _LAST_LIST_END.search(data, at)
                resumed = ending and data.index(b"]", ending.start())
            if not resumed:
                result.rest = data[resume_from + gap.find(b",") + 1 :]
                return result
            result.dropped += 1
            at, commas_due, is_first = resumed, 0, True
            continue
        if gap.count(b",") != commas_due:
            repairs.append("stray commas" if gap.count(b",") > commas_due else "missing commas")
        result.events.append(event)
        result.repairs.update(set(repairs))
        at, commas_due = end, 1


def _one_event(data: bytes, at: int, likely_end: int) -> tuple[Event, int, list[str]]:
    if data[at : at + 1] not in b"{[":
        raise BrokenError
    try:
        return decode_event(data[at:likely_end]), likely_end, []
    except DECODE_ERRORS:
        repaired = repair(data, at)
    try:
        # Faults in members that we skip do not count, since the fast path cannot see them.
        return decode_event(data[at : repaired.end]), repaired.end, []
    except DECODE_ERRORS:
        pass
    try:
        return decode_event(repaired.json), repaired.end, repaired.repairs
    except DECODE_ERRORS as error:
        raise BrokenError from error


def _next_event(data: bytes, at: int) -> int | None:
    for match in _EVENT_START.finditer(data, at):
        # An object among an event's arguments can start the same way, but has no phase.
        boundary = BOUNDARY.search(data, match.end())
        if not match[1] and data.find(b'"ph"', match.start(), boundary.end() if boundary else len(data)) >= 0:
            return match.start()
    return None
