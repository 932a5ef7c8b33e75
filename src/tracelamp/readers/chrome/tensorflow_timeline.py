"""TensorFlow's timeline JSON. Each device has several rows there, which look like processes and repeat each other."""

import re
from collections.abc import Iterator

import numpy as np

from tracelamp.common.text import natural
from tracelamp.model.arrays import NONE, Array
from tracelamp.model.stacks import BACKWARD, Frame, StackBuilder
from tracelamp.model.trace import Kind, Process, Step, Track
from tracelamp.readers import dialects, encoded
from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.chrome.tables import Tables
from tracelamp.readers.dialects import tensorflow
from tracelamp.readers.span_rows import Described, SpanRows

_DEEPEST_SCOPE = 50


def recognises(tables: Tables) -> bool:
    rows = _rows(tables)
    return any(known.cat == tensorflow.CATEGORY and str(known.pid) in rows for known in tables.event_types)


def to_builders(tables: Tables, source: str) -> list[TraceBuilder]:
    """With no GPU rows the CPU is the device, as in XLA's traces: its operations run on a pool of threads."""
    rows, spans = _rows(tables), tables.spans
    used = {str(tables.event_types[at].pid) for at in np.unique(spans["event_type"]).tolist()}
    rows = {pid: row for pid, row in rows.items() if pid in used}
    on_streams = {pid for pid, row in rows.items() if tensorflow.STREAM.fullmatch(row["part"] or "")}
    has_single = {
        _device(rows[pid])
        for pid in on_streams
        if rows[pid]["part"] not in (tensorflow.ALL_STREAMS, "/memcpy")
    }
    has_all = {_device(rows[pid]) for pid in on_streams if rows[pid]["part"] == tensorflow.ALL_STREAMS}
    on_cpus = not on_streams and all(_is_a_cpu(row) for row in rows.values())
    tasks = sorted({row["task"] for row in rows.values() if row["task"]}, key=natural) or [""]
    collected = {task: SpanRows(source, Process(pid=task)) for task in tasks}
    firsts: dict[str, dict[str, list[int]]] = {task: {} for task in tasks}
    for event_type, start, duration, node, kernel in _events(tables):
        known = tables.event_types[event_type]
        pid, op = str(known.pid), known.name
        if (row := rows.get(pid)) is None:
            tables.unread["span outside any device"] += 1
            continue
        task, device, part = row["task"] or tasks[0], row["device"].upper(), row["part"] or ""
        into = collected[task]
        if pid in on_streams:
            # Single streams hold the copies too, and the row of all streams holds everything.
            is_single = part not in (tensorflow.ALL_STREAMS, "/memcpy")
            if not is_single and (
                _device(row) in has_single or (part != tensorflow.ALL_STREAMS and _device(row) in has_all)
            ):
                continue
            stream = part.rpartition(":")[2].lstrip("/") + f" {known.tid}" * (not is_single)
            track = Track(device, stream, f"stream {stream}")
            described = _on_a_device(into.builder.stacks, op, node, kernel)
        elif on_cpus and not device.startswith("HOST"):
            track = Track(device, str(known.tid), f"lane {known.tid}")
            described = _on_a_device(into.builder.stacks, op, node, "")
        else:
            lane = f"{row['device']}{part} lane {known.tid}"
            track, described = Track(None, lane, lane), Described(Kind.OP, node if op == "unknown" else op)
        into.add(track, start, start + duration, described)
        if node == tensorflow.FIRST_NODE:
            firsts[task].setdefault(pid, []).append(start)
    builders = [into.finish() for into in collected.values()]
    for builder, of_rows in zip(builders, firsts.values(), strict=True):
        _mark_runs(builder, min(of_rows.values(), key=len, default=[]))
    return builders


def _rows(tables: Tables) -> dict[str, re.Match[str]]:
    named = ((at.pid, tensorflow.ROW.fullmatch(at.text)) for at in tables.labels if at.what == "process_name")
    return {pid: row for pid, row in named if row}


def _device(row: re.Match[str]) -> tuple[str, str]:
    return row["task"] or "", row["device"].upper()


def _is_a_cpu(row: re.Match[str]) -> bool:
    return "CPU" in row["device"].upper()


def _events(tables: Tables) -> Iterator[tuple[int, int, int, str, str]]:
    spans = tables.spans
    facts, every = (
        encoded.attributes(spans.get("attributes"), list(tables.names)),
        np.arange(len(spans["start"])),
    )
    columns: list[Array] = [spans[name] for name in ("event_type", "start", "duration")]
    times = (column.tolist() for column in columns)
    return zip(*times, facts.text("node", every), facts.text("kernel", every), strict=True)


def _on_a_device(stacks: StackBuilder, op: str, node: str, kernel: str) -> Described:
    row, scopes = NONE, node.split("/")[:-1][:_DEEPEST_SCOPE]
    for count in range(len(scopes)):
        row = stacks.push(row, Frame("module", "/".join(scopes[: count + 1]), role="scope"))
    if tensorflow.BACKWARD.search(node):
        row = stacks.push(row, BACKWARD)
    copy = tensorflow.COPY.fullmatch(op) or tensorflow.COPY.fullmatch(node)
    name = f"Mem{copy[1].lower()} {copy[2]}".rstrip() if copy else node if op == "unknown" else op
    role = "optimizer" if tensorflow.OPTIMIZER.match(op) else ""
    row = stacks.push(row, Frame("op", name, role=role, category=dialects.category_of(name, False)))
    kind = Kind.KERNEL if not copy else Kind.MEMCPY if copy[1] == "CPY" else Kind.MEMSET
    return Described(kind, name if copy else kernel.strip() or name, origin=row)


def _mark_runs(builder: TraceBuilder, firsts: list[int]) -> None:
    """A timeline is of one run of a graph, unless several were joined. Each of those begins with the same node."""
    if not len(builder):
        return
    start = builder.column("start")
    end, on_device = start + builder.column("duration"), builder.column("kind") >= Kind.KERNEL
    edges = np.array([start.min(), *sorted(firsts)[1:]])
    last = edges.copy()
    np.maximum.at(last, np.searchsorted(edges, start, "right") - 1, end)
    track = int(builder.column("track")[on_device.argmax()])
    builder.steps = [
        Step(at, began, ended - began, track)
        for at, (began, ended) in enumerate(zip(edges.tolist(), last.tolist(), strict=True))
    ]
