"""The `trace.json.gz` that XLA writes beside an XSpace: the same events, with no programs and a cap."""

from collections import defaultdict

import numpy as np

from tracelamp.common.findings import Finding
from tracelamp.model.arrays import Array, Interner
from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.chrome.events import XLA_ARGS
from tracelamp.readers.chrome.tables import Tables
from tracelamp.readers.streams import Stream
from tracelamp.readers.xla import reader
from tracelamp.readers.xla.events import ABSENT
from tracelamp.readers.xla.planes import EventKind, Plane, Space

_EVENT_CAP = 1_000_000
_NUMBERS = ("run_id", "device_ordinal", "correlation_id", "step_num")
_TEXTS = ("hlo_op", "hlo_module", "tf_op", "source", "hlo_category")


def to_builder(tables: Tables, stream: Stream) -> TraceBuilder:
    """Rebuilds the XSpace, so that both files are read by the same rules."""
    labels = {(label.what, label.pid, label.tid): label.text for label in tables.labels}
    plane_names = {
        pid: text[text.find("/") :] for (what, pid, _), text in labels.items() if what == "process_name"
    }
    space, texts = Space(), list(tables.names)
    event_type, detail = (
        tables.spans["event_type"],
        tables.spans.get("xla", np.full(len(tables.spans["event_type"]), -1)),
    )
    pid_of_type = np.array([str(known.pid) for known in tables.event_types])
    for pid, name in plane_names.items():
        rows = np.flatnonzero((pid_of_type == pid)[event_type])
        plane, lines, kinds = Plane(name), Interner[str](), Interner[tuple[str, ...]]()
        columns: dict[str, list[int]] = defaultdict(list)
        pairs, inverse = np.unique(
            np.column_stack([event_type[rows], detail[rows]]), axis=0, return_inverse=True
        )
        for at, described in pairs.tolist():
            stats = dict(zip(XLA_ARGS, texts[described].split("\0"), strict=False)) if described >= 0 else {}
            columns["line"].append(lines[str(tables.event_types[at].tid)])
            columns["kind"].append(
                kinds[(tables.event_types[at].name, *(stats.get(key, "") for key in _TEXTS))]
            )
            columns["hlo_op"].append(space.texts[stats["hlo_op"]] if stats.get("hlo_op") else ABSENT)
            for key in _NUMBERS:
                number = stats.get(key, "")
                columns[key].append(
                    int(number) % 2**63 if number.lstrip("-").isdecimal() and len(number) < 22 else ABSENT
                )
        plane.lines = [(tid, labels.get(("thread_name", pid, tid), "")) for tid in lines]
        plane.kinds = [
            EventKind(event, "", {key: text for key, text in zip(_TEXTS, stats, strict=True) if text})
            for event, *stats in kinds
        ]
        expanded: dict[str, Array] = {
            key: np.array(columns[key], np.int64)[inverse.reshape(-1)]
            for key in ("line", "kind", "hlo_op", *_NUMBERS)
        }
        plane.columns = {
            **expanded,
            "start": tables.spans["start"][rows],
            "duration": tables.spans["duration"][rows],
        }
        space.planes.append(plane)
    builder = reader.to_builder(space, str(stream.path), stream.name)
    builder.findings = [
        Finding("xla-json-fallback"),
        *(at for at in builder.findings if at.code != "no-hlo-metadata"),
    ]
    if len(event_type) >= _EVENT_CAP:
        builder.findings.append(Finding("event-cap", 1, "XLA keeps a million events in this file"))
    return builder
