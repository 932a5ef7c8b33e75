"""Joins decoded chunks into one set of columns, with begin and end events paired."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tracelamp.common.findings import Finding
from tracelamp.model.arrays import NONE, Array, Interner
from tracelamp.readers.chrome import times
from tracelamp.readers.chrome.chunks import Chunk, EventType, Label
from tracelamp.readers.chrome.events import Id

_TEXT_COLUMNS = ("shape", "call_stack", "xla", "cost", "attributes")
_CHUNKS_A_BATCH = 64
_MOST_SEARCHED = 1000


@dataclass
class Tables:
    event_types: list[EventType]
    names: Interner[str]
    spans: dict[str, Array]
    flows: dict[str, Array]
    memory: dict[str, Array]
    labels: list[Label]
    event_count: int
    findings: list[Finding]
    unread: Counter[str]  # By what they are.

    def of_phase(self, ph: str, table: dict[str, Array]) -> Array:
        chosen: Array = np.array([event_type.ph == ph for event_type in self.event_types], np.bool_)[
            table["event_type"]
        ]
        return chosen


def join(chunks: Iterable[Chunk], file_name: str) -> Tables:
    event_types: Interner[tuple[str, str, str, Id, Id]] = Interner()
    names: Interner[str] = Interner()
    batches: list[dict[str, Array]] = []
    spans: list[dict[str, Array]] = []
    flows: list[dict[str, Array]] = []
    memory: list[dict[str, Array]] = []
    labels: list[Label] = []
    unread: Counter[str] = Counter()
    event_count = 0
    for chunk in chunks:
        type_numbers = event_types.numbers(chunk.event_types)
        text_numbers = np.array([names[text] if text else NONE for text in chunk.texts], np.int32)
        for table in (chunk.spans, chunk.flows, chunk.memory):
            table["event_type"] = type_numbers[table["event_type"]]
        for column in chunk.spans.keys() & _TEXT_COLUMNS:
            chunk.spans[column] = text_numbers[chunk.spans[column]]
        spans.append(chunk.spans)
        if len(spans) == _CHUNKS_A_BATCH:  # Large arrays go back to the system when freed; small ones do not.
            batches.append(_concatenated(spans))
            spans = []
        flows.append(chunk.flows)
        memory.append(chunk.memory)
        labels += chunk.labels
        unread += chunk.unread
        event_count += chunk.event_count
    tables = Tables(
        [EventType(*event_type) for event_type in event_types],
        names,
        _concatenated(batches + spans),
        _concatenated(flows),
        _concatenated(memory),
        labels,
        event_count,
        [],
        unread,
    )
    unopened = _settle_times(tables, file_name)
    if unfinished := unopened + int(np.count_nonzero(tables.spans.get("unfinished", 0) > 0)):
        tables.findings.append(Finding("unfinished-spans", unfinished))
    return tables


def _concatenated(parts: list[dict[str, Array]]) -> dict[str, Array]:
    lengths = [len(part["event_type"]) for part in parts]
    return {
        name: np.concatenate(
            [
                part.pop(name) if name in part else np.full(length, NONE, np.int32)
                for part, length in zip(parts, lengths, strict=True)
            ]
        )
        for name in {name for part in parts for name in part}
    }


def _settle_times(tables: Tables, file_name: str) -> int:
    """Drops spans with no usable time and gives begin events a duration. Returns how many ends had no beginning."""
    spans = tables.spans
    complete = tables.of_phase("X", spans)
    timeless = (spans["start"] == times.MISSING) | (complete & (spans["duration"] == times.MISSING))
    unwanted, unpaired = timeless.copy(), 0
    if not complete.all():
        ends = tables.of_phase("E", spans)
        unpaired = _pair(tables, np.flatnonzero(~complete & ~timeless), ends, complete & ~timeless)
        unwanted |= ends
    if timeless.any():
        tables.findings.append(Finding("events-dropped", int(timeless.sum()), file_name))
    if unwanted.any():
        for name, column in spans.items():
            spans[name] = column[~unwanted]
    return unpaired


def _pair(tables: Tables, rows: Array, is_end: Array, complete: Array) -> int:
    start, duration, event_type = (tables.spans[name] for name in ("start", "duration", "event_type"))
    if not len(rows):
        return 0
    threads: Interner[tuple[str, str]] = Interner()
    thread = threads.numbers((str(known.pid), str(known.tid)) for known in tables.event_types)[
        event_type[rows]
    ]
    order = np.lexsort([start[rows], thread])
    rows, thread = rows[order], thread[order]
    last = max(int(start[rows].max()), int((start + duration)[complete].max(initial=times.MISSING)))
    open_rows: dict[int, list[tuple[int, str]]] = {}
    early: list[str] = []  # Ends that came before their beginning, at the same instant.
    instant, unpaired = None, 0
    for row, on in zip(rows, thread, strict=True):
        stack, name = open_rows.setdefault(on, []), tables.event_types[event_type[row]].name
        if instant != (on, start[row]):
            instant, unpaired, early = (on, start[row]), unpaired + len(early), []
        if not is_end[row]:
            if name in early:
                early.remove(name)
                duration[row] = 0
            else:
                stack.append((row, name))
                duration[row] = last - start[row]
        elif (at := _closed_by(stack, name)) is None:
            early.append(name)
        else:
            begun = stack.pop(at)[0]
            duration[begun] = start[row] - start[begun]
            for column in ("correlation", "sequence"):  # Arguments may sit on either event.
                tables.spans[column][begun] = max(tables.spans[column][begun], tables.spans[column][row])
    if never_closed := [row for stack in open_rows.values() for row, _ in stack]:
        tables.spans.setdefault("unfinished", np.zeros(len(start), np.int8))[never_closed] = 1
    return unpaired + len(early)


def _closed_by(stack: list[tuple[int, str]], name: str) -> int | None:
    """The innermost open span of that name. An end with no name closes the innermost of any."""
    nearest = range(len(stack) - 1, max(len(stack) - _MOST_SEARCHED, -1), -1)
    return next((at for at in nearest if not name or stack[at][1] == name), None)
