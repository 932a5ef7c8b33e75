"""An XSpace as planes of columns. A cut-off file gives as much as can still be named."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tracelamp.common import wire
from tracelamp.model.arrays import Array, Interner
from tracelamp.readers.xla import events
from tracelamp.readers.xla.protos import text, xspace

# The stats of single events that we read.
STATS = (
    "hlo_op", "hlo_module", "program_id", "run_id", "device_ordinal", "correlation_id", "step_num",
    "tf_op", "name", "annotation", "kernel_details", "memcpy_details", "memset_details", "dropped_traces",
)  # fmt: skip


@dataclass
class EventKind:
    name: str
    display_name: str = ""
    stats: dict[str, Any] = field(default_factory=dict)


@dataclass
class Plane:
    name: str = ""
    stats: dict[str, Any] = field(default_factory=dict)
    kinds: list[EventKind] = field(default_factory=list)
    lines: list[tuple[str, str]] = field(default_factory=list)  # Id and name.
    # line, kind, start and duration, and each of STATS that some event has. Text is a number in `Space.texts`.
    columns: dict[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.columns["start"])

    def stat(self, name: str) -> Array:
        return self.columns.get(name, np.broadcast_to(events.ABSENT, len(self)))

    def on_lines(self, *prefixes: str) -> Array:
        chosen: Array = np.array([name.startswith(prefixes) for _, name in self.lines], np.bool_)[
            self.columns["line"]
        ]
        return chosen


@dataclass
class Space:
    planes: list[Plane] = field(default_factory=list)
    texts: Interner[str] = field(default_factory=Interner)
    host: str = ""
    complaints: list[str] = field(default_factory=list)
    damage: str | None = None


def parse(data: bytes) -> Space:
    space = Space()
    try:
        for found in wire.fields(memoryview(data)):
            if found.number == 1:
                space.planes.append(_plane(found.data, space))
            elif found.number in (2, 3):
                space.complaints.append(text(found.data))
            elif found.number == 4:
                space.host = text(found.data)
            if found.is_cut:
                space.damage = "it ends inside a plane"
    except (ValueError, DecodeError) as error:
        space.damage = f"it is damaged: {error}"
    return space


def _plane(data: memoryview, space: Space) -> Plane:
    plane, parts = Plane(), {number: list[memoryview]() for number in (2, 3, 4, 5, 6)}
    try:
        for found in wire.fields(data):
            if found.number in parts and not found.is_cut:
                parts[found.number].append(found.data)
    except ValueError:
        space.damage = "it ends, or is damaged, inside a plane"
    plane.name = "".join(map(text, parts[2]))
    stat_names = {
        entry.key: text(entry.value.name) for entry in map(xspace.StatKindEntry.FromString, parts[5])
    }

    def stats(listed: Any) -> dict[str, Any]:
        return {stat_names.get(stat.key, ""): _value(stat, stat_names) for stat in listed}

    plane.stats = stats(map(xspace.Stat.FromString, parts[6]))
    entries = sorted(map(xspace.EventKindEntry.FromString, parts[4]), key=lambda entry: entry.key)
    plane.kinds = [
        EventKind(text(at.value.name), text(at.value.display_name), stats(at.value.stats)) for at in entries
    ]

    lines = [xspace.Line.FromString(line) for line in parts[3]]
    plane.lines = [(str(line.id), text(line.name)) for line in lines]
    line = np.repeat(np.arange(len(lines), dtype=np.int32), [len(line.events) for line in lines])
    wanted = {key: name for key, name in stat_names.items() if name in STATS}
    columns = events.decode(
        [event for line in lines for event in line.events], wanted, stat_names, space.texts
    )
    keys = np.array([entry.key for entry in entries], np.int64)
    kind = np.searchsorted(keys, columns["kind"])
    # Names come after the events in a plane, so a cut-off one has events that mean nothing.
    usable = (np.append(keys, events.ABSENT)[kind] == columns["kind"]) & (columns.pop("occurrences") == 0)
    offset_ps, duration_ps = columns.pop("offset_ps"), columns.pop("duration_ps")
    start = (offset_ps + 500) // 1000
    columns.update(line=line, kind=kind, duration=(offset_ps + duration_ps + 500) // 1000 - start)
    columns["start"] = start + np.array([line.timestamp_ns for line in lines], np.int64)[line]
    plane.columns = columns if usable.all() else {name: column[usable] for name, column in columns.items()}
    return plane


def _value(stat: Any, stat_names: dict[int, str]) -> Any:
    if stat.HasField("reference"):
        return stat_names.get(stat.reference, "")
    return (
        text(stat.text)
        if stat.HasField("text")
        else stat.data or stat.unsigned or stat.signed or stat.real or 0
    )
