"""Nsight Systems' SQLite export. NVTX ranges are the owners."""

import re
from collections.abc import Callable

from tracelamp.common.findings import Finding
from tracelamp.common.memo import memoized
from tracelamp.model.arrays import NONE
from tracelamp.model.trace import Kind, Process, Track
from tracelamp.readers import encoded, hardware
from tracelamp.readers.builder import TraceBuilder, not_read
from tracelamp.readers.dialects import pytorch
from tracelamp.readers.span_rows import Described, SpanRows
from tracelamp.readers.sqlite import Database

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


def recognises(database: Database) -> bool:
    return any(name.startswith(("CUPTI_", "NVTX_", "StringIds")) for name in database.tables)


def read(database: Database, source: str) -> list[TraceBuilder]:
    export = _Export(database, source)
    export.read_device_work()
    export.read_host_work()
    builders = [rows.finish() for _, rows in sorted(export.processes.items())] or [
        TraceBuilder(source, Process())
    ]
    listed = database.select(
        "TARGET_INFO_GPU", "id", "name", "smCount", "totalMemory", "computeMajor", "computeMinor"
    )
    devices = {str(at): hardware.described(*facts) for at, *facts in listed}
    epoch_ns = next(database.select("TARGET_INFO_SESSION_START_TIME", "utcEpochNs"), (0,))[0] or 0
    for builder in builders:
        builder.devices, builder.epoch_ns = devices, int(epoch_ns)
    if any(_LOSS.search(text or "") for (text,) in database.select("DIAGNOSTIC_EVENT", "text")):
        builders[0].findings.append(Finding("events-may-be-lost"))
    unread = {
        what: database.count(table) for table, what in _UNREAD_TABLES.items() if table in database.tables
    }
    builders[0].findings += not_read(unread)
    return builders


class _Export:
    def __init__(self, database: Database, source: str) -> None:
        self._database, self._source = database, source
        self._thread_names = dict(database.select("ThreadNames", "globalTid", "nameId>StringIds"))
        self.processes: dict[int, SpanRows] = {}

    def read_device_work(self) -> None:
        names = ("demangledName>StringIds", "shortName>StringIds")
        self._add("CUPTI_ACTIVITY_KIND_KERNEL", "globalPid", _kernel, *names, *_LAUNCH_COLUMNS)
        self._add("CUPTI_ACTIVITY_KIND_MEMCPY", "globalPid", _copy, "copyKind", "srcKind", "dstKind", "bytes")
        self._add("CUPTI_ACTIVITY_KIND_MEMSET", "globalPid", _memset, "bytes")
        # By default nsys records a graph's replay as one range, not as its kernels.
        self._add("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", "globalPid", _graph, "graphId")

    def read_host_work(self) -> None:
        self._add("CUPTI_ACTIVITY_KIND_RUNTIME", "globalTid", _call, "nameId>StringIds")
        kinds = (_PUSH_POP_RANGE, _START_END_RANGE, _NVTXT_PUSH_POP, _NVTXT_START_END)
        texts = ("text", "textId>StringIds")
        self._add("NVTX_EVENTS", "globalTid", _nvtx_range, "eventType", *texts, where=f"eventType IN {kinds}")

    def _add(
        self, table: str, owner: str, describe: Callable[..., Described], *more: str, where: str = ""
    ) -> None:
        """`describe` is given the columns in `more`."""
        columns = ("start", "end", owner, "deviceId", "streamId", "correlationId", *more)
        for start, end, global_id, device, queue, correlation, *rest in self._database.select(
            table, *columns, where=where
        ):
            what, process, tid = (
                describe(*rest),
                (global_id or 0) >> _THREAD_BITS,
                (global_id or 0) & _LOW_BITS,
            )
            if what.kind >= Kind.KERNEL:
                track = Track(str(device or 0), str(queue or 0), f"stream {queue or 0}")
            else:
                track = Track(None, str(tid), str(self._thread_names.get(global_id) or f"thread {tid}"))
            if process not in self.processes:
                self.processes[process] = SpanRows(self._source, Process(pid=str(process & _LOW_BITS)))
            self.processes[process].add(track, start, end, what, NONE if correlation is None else correlation)


@memoized
def _kernel(full: str | None, short: str | None, *launch: int | None) -> Described:
    facts: dict[str, float | str] = {}
    if None not in launch:
        *sizes, registers, static, dynamic = (int(value or 0) for value in launch)
        facts = {
            "grid": str(sizes[:3]),
            "block": str(sizes[3:]),
            "registers": registers,
            "shared_memory": static + dynamic,
        }
    return Described(Kind.KERNEL, str(full or short or "kernel"), attributes=encoded.encode(facts))


def _copy(copy_kind: int, source: int, target: int, size: int | None) -> Described:
    """Named as Kineto names it, so that the same dialect gives its meaning."""
    memories = " -> ".join(_MEMORY_KINDS.get(memory, "Unknown") for memory in (source, target))
    return Described(
        Kind.MEMCPY, f"Memcpy {_COPY_KINDS.get(copy_kind, 'Unknown')} ({memories})", attributes=_sized(size)
    )


@memoized
def _sized(size: int | None) -> str:
    return "" if size is None else encoded.encode({"bytes": int(size)})


def _memset(size: int | None) -> Described:
    return Described(Kind.MEMSET, "Memset (Device)", attributes=_sized(size))


def _graph(graph: int | None) -> Described:
    return Described(Kind.KERNEL, f"CUDA graph {graph}")


@memoized
def _call(name: str | None) -> Described:
    return Described(Kind.RUNTIME, _API_VERSION.sub("", name or "CUDA call"))


def _nvtx_range(event_type: int, text: str | None, registered: str | None) -> Described:
    name, sequence, shape = pytorch.nvtx_range(str(text or registered or "NVTX range"))
    kind = Kind.ANNOTATION if pytorch.is_annotation(name) else Kind.OP
    is_free = event_type in (_START_END_RANGE, _NVTXT_START_END)
    return Described(kind, name, NONE if sequence is None else sequence, shape, is_free=is_free)
