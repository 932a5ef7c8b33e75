"""Nsight Systems' SQLite export. NVTX ranges are the owners."""

import re
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from tracelamp.common.errors import InputError, NotATraceError
from tracelamp.common.findings import Finding
from tracelamp.model.arrays import NONE, Interner, group
from tracelamp.model.trace import Kind, Process, Track
from tracelamp.readers import torch_names
from tracelamp.readers.draft import Draft
from tracelamp.readers.streams import Stream

_ROWS_AT_ONCE = 100_000
# A global id packs the machine, the process and, in its low 24 bits, the thread.
_THREAD_BITS = 24
_LOW_BITS = (1 << _THREAD_BITS) - 1
_PUSH_POP_RANGE, _START_END_RANGE, _NVTXT_PUSH_POP, _NVTXT_START_END = 59, 60, 70, 71
# What torch's emit_nvtx appends to an operator's name.
_EMITTED = re.compile(r", (?:seq|stashed seq|op_id|sizes|input_op_ids) = .*", re.DOTALL)
_SEQUENCE = re.compile(r", (?:stashed )?seq = (\d{1,9})")
_SIZES = re.compile(r", sizes = (\[.*?\])(?:, \w+ = |$)")
_API_VERSION = re.compile(r"_v\d{4,}$")
_COPY_KINDS = {1: "HtoD", 2: "DtoH", 8: "DtoD", 9: "HtoH", 10: "PtoP", 11: "HtoD", 12: "DtoH", 13: "DtoD"}
_MEMORY_KINDS = {0: "Pageable", 1: "Pinned", 2: "Device", 3: "Array", 4: "Managed"}
_LOSS = re.compile(
    r"not all .* collected|might be missing|events? (?:were|was) (?:lost|dropped)", re.IGNORECASE
)

# Start, end, global id, device, stream, correlation; then the name, or what it is made from.
_Row = tuple[Any, ...]


def recognises(head: bytes) -> bool:
    return head.startswith(b"SQLite format 3\0")


def read(stream: Stream) -> list[Draft]:
    if not stream.is_compressed:
        return _read_file(stream.path, stream.path)
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "export.sqlite")
        with plain.open("wb") as file:
            file.writelines(stream.blocks)
        return _read_file(plain, stream.path)


def _read_file(path: Path, source: Path) -> list[Draft]:
    try:
        # Immutable, so that SQLite writes no journal beside the input.
        with closing(
            sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)
        ) as database:
            database.text_factory = lambda data: data.decode(errors="replace")
            return _Export(database, str(source)).drafts()
    except (sqlite3.Error, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"its SQLite data is cut off or damaged ({error}). Export it again with nsys export --type sqlite."
        ) from error


class _Export:
    def __init__(self, database: sqlite3.Connection, source: str) -> None:
        self._database, self._source = database, source
        self._tables = {
            name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        }
        self._names: Interner[str] = Interner()
        self._parts: list[np.ndarray[Any, Any]] = []
        self._unfinished = 0

    def drafts(self) -> list[Draft]:
        if not any(name.startswith(("CUPTI_", "NVTX_", "StringIds")) for name in self._tables):
            raise NotATraceError("it is a SQLite database, but not one from nsys export --type sqlite.")
        self._read_device_work()
        self._read_host_work()
        table = np.concatenate([np.empty((0, 10), np.int64), *self._parts])
        owners = table[:, 2] >> _THREAD_BITS
        drafts = [self._draft(owner, table[owners == owner]) for owner in np.unique(owners).tolist() or [0]]
        if self._unfinished:
            drafts[0].findings.append(Finding("unfinished-spans", self._unfinished))
        if any(_LOSS.search(text or "") for (text,) in self._select("DIAGNOSTIC_EVENT", "text")):
            drafts[0].findings.append(Finding("events-may-be-lost"))
        return drafts

    def _select(self, table: str, *columns: str, rest: str = "") -> Iterator[_Row]:
        """Rows of a table that may be absent. Columns that this version of nsys lacks are NULL."""
        if table not in self._tables:
            return iter(())
        present = {row[1] for row in self._database.execute(f"PRAGMA table_info({table})")}
        strings = "StringIds" in self._tables
        chosen = []
        for column in columns:
            plain = column.removeprefix("$")  # $ marks an id in StringIds.
            if plain not in present or (plain != column and not strings):
                chosen.append("NULL")
            else:
                chosen.append(
                    f't."{plain}"'
                    if plain == column
                    else f"(SELECT value FROM StringIds WHERE id = t.{plain})"
                )
        return self._database.execute(f"SELECT {', '.join(chosen)} FROM {table} t {rest}")

    def _add(self, rows: Iterator[_Row], describe: Callable[..., tuple[Kind, str, int, str]]) -> None:
        """`describe` turns the columns after the first six into kind, name, sequence number and shape."""
        batch = []
        for start, end, owner, device, queue, correlation, *rest in rows:
            kind, name, sequence, shape = describe(*rest)
            self._unfinished += end is None
            batch.append(
                (
                    start,
                    NONE if end is None else end,
                    owner or 0,
                    device or 0,
                    queue or 0,
                    NONE if correlation is None else correlation,
                    kind,
                    self._names[name],
                    sequence,
                    self._names[shape] if shape else NONE,
                )
            )
            if len(batch) == _ROWS_AT_ONCE:
                self._parts.append(np.array(batch, np.int64))
                batch = []
        self._parts.append(np.array(batch, np.int64).reshape(-1, 10))

    def _read_device_work(self) -> None:
        where = ("start", "end", "globalPid", "deviceId", "streamId", "correlationId")
        self._add(
            self._select("CUPTI_ACTIVITY_KIND_KERNEL", *where, "$demangledName", "$shortName"),
            lambda full, short: (Kind.KERNEL, full or short or "kernel", NONE, ""),
        )
        self._add(self._select("CUPTI_ACTIVITY_KIND_MEMCPY", *where, "copyKind", "srcKind", "dstKind"), _copy)
        self._add(
            self._select("CUPTI_ACTIVITY_KIND_MEMSET", *where),
            lambda: (Kind.MEMSET, "Memset (Device)", NONE, ""),
        )
        # By default nsys records a graph's replay as one range, not as its kernels.
        self._add(
            self._select("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", *where, "graphId"),
            lambda graph: (Kind.KERNEL, f"CUDA graph {graph}", NONE, ""),
        )

    def _read_host_work(self) -> None:
        where = ("start", "end", "globalTid", "deviceId", "streamId", "correlationId")
        self._add(
            self._select("CUPTI_ACTIVITY_KIND_RUNTIME", *where, "$nameId"),
            lambda name: (Kind.RUNTIME, _API_VERSION.sub("", name or "CUDA call"), NONE, ""),
        )
        kinds = (_PUSH_POP_RANGE, _START_END_RANGE, _NVTXT_PUSH_POP, _NVTXT_START_END)
        self._add(
            self._select("NVTX_EVENTS", *where, "text", "$textId", rest=f"WHERE eventType IN {kinds}"),
            _nvtx_range,
        )

    def _draft(self, owner: int, table: np.ndarray[Any, Any]) -> Draft:
        start, end, global_id, device, queue, correlation, kind, name, sequence, shape = table.T
        draft = Draft(self._source, Process(pid=str(owner & _LOW_BITS)), Interner(self._names))
        thread_names = {row[0]: row[1] for row in self._select("ThreadNames", "globalTid", "$nameId")}
        on_device = kind >= Kind.KERNEL
        track, samples = group(on_device.astype(np.int8), device, queue, global_id & _LOW_BITS)
        numbers = draft.tracks.numbers(
            Track(str(device[row]), str(queue[row]), f"stream {queue[row]}")
            if on_device[row]
            else Track(
                None,
                str(tid := global_id[row] & _LOW_BITS),
                thread_names.get(global_id[row]) or f"thread {tid}",
            )
            for row in samples
        )
        end = np.where(end == NONE, max(end.max(initial=0), start.max(initial=0)), end)
        draft.add(
            track=numbers[track],
            start=start,
            duration=end - start,
            kind=kind,
            name=name,
            shape=shape,
            correlation=correlation,
            sequence=sequence,
        )
        draft.device_names = {
            str(at): text for at, text in self._select("TARGET_INFO_GPU", "id", "name") if text
        }
        draft.epoch_ns = next(self._select("TARGET_INFO_SESSION_START_TIME", "utcEpochNs"), (0,))[0] or 0
        return draft


def _copy(copy_kind: int, source: int, target: int) -> tuple[Kind, str, int, str]:
    memories = " -> ".join(_MEMORY_KINDS.get(memory, "Unknown") for memory in (source, target))
    return Kind.MEMCPY, f"Memcpy {_COPY_KINDS.get(copy_kind, 'Unknown')} ({memories})", NONE, ""


def _nvtx_range(text: str | None, registered: str | None) -> tuple[Kind, str, int, str]:
    text = str(text or registered or "NVTX range")
    name, sequence, sizes = _EMITTED.sub("", text), _SEQUENCE.search(text), _SIZES.search(text)
    kind = Kind.ANNOTATION if torch_names.is_annotation(name) else Kind.OP
    return kind, name, int(sequence[1]) if sequence else NONE, sizes[1] if sizes else ""
