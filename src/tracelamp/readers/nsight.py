"""Nsight Systems' SQLite export. NVTX ranges are the owners."""

import re
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tracelamp.common.errors import InputError, NotATraceError
from tracelamp.common.findings import Finding
from tracelamp.common.memo import memoized
from tracelamp.model.arrays import NONE, Interner, group
from tracelamp.model.trace import Kind, Process, Track
from tracelamp.readers import encoded, hardware
from tracelamp.readers.builder import TraceBuilder, not_read
from tracelamp.readers.dialects import pytorch
from tracelamp.readers.streams import Stream

_ROWS_AT_ONCE = 100_000
# A global id packs the machine, the process and, in its low 24 bits, the thread.
_THREAD_BITS = 24
_LOW_BITS = (1 << _THREAD_BITS) - 1
_PUSH_POP_RANGE, _START_END_RANGE, _NVTXT_PUSH_POP, _NVTXT_START_END = 59, 60, 70, 71
_API_VERSION = re.compile(r"_v\d{4,}$")
_COPY_KINDS = {1: "HtoD", 2: "DtoH", 8: "DtoD", 9: "HtoH", 10: "PtoP", 11: "HtoD", 12: "DtoH", 13: "DtoD"}
_MEMORY_KINDS = {0: "Pageable", 1: "Pinned", 2: "Device", 3: "Array", 4: "Managed"}
_LOSS = re.compile(
    r"not all .* collected|might be missing|events? (?:were|was) (?:lost|dropped)", re.IGNORECASE
)
_UNREAD_TABLES = {
    "OSRT_API": "system call",
    "GPU_METRICS": "counter value",
    "GENERIC_EVENTS": "generic event",
    "COMPOSITE_EVENTS": "sample",
    "CUBLAS_EVENTS": "cuBLAS call",
    "CUDNN_EVENTS": "cuDNN call",
    "MPI_COLLECTIVES_EVENTS": "MPI collective",
    "MPI_P2P_EVENTS": "MPI message",
}
_LAUNCH_COLUMNS = (
    "gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ",
    "registersPerThread", "staticSharedMemory", "dynamicSharedMemory",
)  # fmt: skip
_COLUMN_COUNT = 11

# Start, end, global id, device, stream, correlation; then the name, or what it is made from.
_Row = tuple[Any, ...]


class _Described(NamedTuple):
    kind: Kind
    name: str
    sequence: int = NONE
    shape: str = ""
    attributes: str = ""


def recognises(head: bytes) -> bool:
    return head.startswith(b"SQLite format 3\0")


def read(stream: Stream) -> list[TraceBuilder]:
    if not stream.is_compressed:
        return _read_file(stream.path, stream.path)
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "export.sqlite")
        with plain.open("wb") as file:
            file.writelines(stream.blocks)
        return _read_file(plain, stream.path)


def _read_file(path: Path, source: Path) -> list[TraceBuilder]:
    try:
        # Immutable, so that SQLite writes no journal beside the input.
        with closing(
            sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)
        ) as database:
            database.text_factory = lambda data: data.decode(errors="replace")
            return _Export(database, str(source)).builders()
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

    def builders(self) -> list[TraceBuilder]:
        if not any(name.startswith(("CUPTI_", "NVTX_", "StringIds")) for name in self._tables):
            raise NotATraceError("it is a SQLite database, but not one from nsys export --type sqlite.")
        self._read_device_work()
        self._read_host_work()
        table = np.concatenate([np.empty((0, _COLUMN_COUNT), np.int64), *self._parts])
        owners = table[:, 2] >> _THREAD_BITS
        builders = [
            self._builder(owner, table[owners == owner]) for owner in np.unique(owners).tolist() or [0]
        ]
        if self._unfinished:
            builders[0].findings.append(Finding("unfinished-spans", self._unfinished))
        if any(_LOSS.search(text or "") for (text,) in self._select("DIAGNOSTIC_EVENT", "text")):
            builders[0].findings.append(Finding("events-may-be-lost"))
        unread = {what: self._count(table) for table, what in _UNREAD_TABLES.items() if table in self._tables}
        builders[0].findings += not_read(unread)
        return builders

    def _count(self, table: str) -> int:
        return int(self._database.execute(f"SELECT count(*) FROM {table}").fetchone()[0])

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

    def _add(self, rows: Iterator[_Row], describe: Callable[..., _Described]) -> None:
        """`describe` is given the columns after the first six."""
        batch = []
        for start, end, owner, device, queue, correlation, *rest in rows:
            kind, name, sequence, shape, attributes = describe(*rest)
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
                    self._names[attributes] if attributes else NONE,
                )
            )
            if len(batch) == _ROWS_AT_ONCE:
                self._parts.append(np.array(batch, np.int64))
                batch = []
        self._parts.append(np.array(batch, np.int64).reshape(-1, _COLUMN_COUNT))

    def _read_device_work(self) -> None:
        where = ("start", "end", "globalPid", "deviceId", "streamId", "correlationId")
        self._add(
            self._select(
                "CUPTI_ACTIVITY_KIND_KERNEL", *where, "$demangledName", "$shortName", *_LAUNCH_COLUMNS
            ),
            _kernel,
        )
        self._add(
            self._select("CUPTI_ACTIVITY_KIND_MEMCPY", *where, "copyKind", "srcKind", "dstKind", "bytes"),
            _copy,
        )
        self._add(
            self._select("CUPTI_ACTIVITY_KIND_MEMSET", *where, "bytes"),
            lambda size: _Described(Kind.MEMSET, "Memset (Device)", attributes=_sized(size)),
        )
        # By default nsys records a graph's replay as one range, not as its kernels.
        self._add(
            self._select("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", *where, "graphId"),
            lambda graph: _Described(Kind.KERNEL, f"CUDA graph {graph}"),
        )

    def _read_host_work(self) -> None:
        where = ("start", "end", "globalTid", "deviceId", "streamId", "correlationId")
        self._add(
            self._select("CUPTI_ACTIVITY_KIND_RUNTIME", *where, "$nameId"),
            lambda name: _Described(Kind.RUNTIME, _API_VERSION.sub("", name or "CUDA call")),
        )
        kinds = (_PUSH_POP_RANGE, _START_END_RANGE, _NVTXT_PUSH_POP, _NVTXT_START_END)
        self._add(
            self._select("NVTX_EVENTS", *where, "text", "$textId", rest=f"WHERE eventType IN {kinds}"),
            _nvtx_range,
        )

    def _builder(self, owner: int, table: np.ndarray[Any, Any]) -> TraceBuilder:
        start, end, global_id, device, queue, correlation, kind, name, sequence, shape, attributes = table.T
        builder = TraceBuilder(self._source, Process(pid=str(owner & _LOW_BITS)), Interner(self._names))
        thread_names = {row[0]: row[1] for row in self._select("ThreadNames", "globalTid", "$nameId")}
        on_device = kind >= Kind.KERNEL
        track, samples = group(on_device.astype(np.int8), device, queue, global_id & _LOW_BITS)
        numbers = builder.tracks.numbers(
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
        builder.add(
            track=numbers[track],
            start=start,
            duration=end - start,
            kind=kind,
            name=name,
            shape=shape,
            correlation=correlation,
            sequence=sequence,
            attributes=attributes,
        )
        listed = self._select(
            "TARGET_INFO_GPU", "id", "name", "smCount", "totalMemory", "computeMajor", "computeMinor"
        )
        builder.devices = {str(at): hardware.described(*facts) for at, *facts in listed}
        builder.epoch_ns = next(self._select("TARGET_INFO_SESSION_START_TIME", "utcEpochNs"), (0,))[0] or 0
        return builder


@memoized
def _kernel(full: str | None, short: str | None, *launch: int | None) -> _Described:
    facts: dict[str, float | str] = {}
    if None not in launch:
        *sizes, registers, static, dynamic = (int(value or 0) for value in launch)
        facts = {
            "grid": str(sizes[:3]),
            "block": str(sizes[3:]),
            "registers": registers,
            "shared_memory": static + dynamic,
        }
    return _Described(Kind.KERNEL, full or short or "kernel", attributes=encoded.encode(facts))


def _copy(copy_kind: int, source: int, target: int, size: int | None) -> _Described:
    """Named as Kineto names it, so that the same dialect gives its meaning."""
    memories = " -> ".join(_MEMORY_KINDS.get(memory, "Unknown") for memory in (source, target))
    return _Described(
        Kind.MEMCPY, f"Memcpy {_COPY_KINDS.get(copy_kind, 'Unknown')} ({memories})", attributes=_sized(size)
    )


@memoized
def _sized(size: int | None) -> str:
    return "" if size is None else encoded.encode({"bytes": int(size)})


def _nvtx_range(text: str | None, registered: str | None) -> _Described:
    name, sequence, shape = pytorch.nvtx_range(str(text or registered or "NVTX range"))
    kind = Kind.ANNOTATION if pytorch.is_annotation(name) else Kind.OP
    return _Described(kind, name, NONE if sequence is None else sequence, shape)
