"""The JSON that `rocprofv3 --output-format json` writes."""

import re
from collections import deque
from contextlib import suppress

import msgspec
from msgspec import Raw, Struct, field

from tracelamp.common.errors import InputError
from tracelamp.common.findings import Finding, some_of
from tracelamp.model.arrays import NONE
from tracelamp.model.trace import Process
from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.chrome.repair import BrokenError, IncompleteError, repair
from tracelamp.readers.rocprof import records
from tracelamp.readers.streams import Stream

_START = re.compile(rb'\s*\{\s*"rocprofiler-sdk-tool"\s*:')
_NEXT_RECORD = re.compile(rb'\}\s*,\s*\{\s*"size"')
_CLOSING = b"}]}}]}"
_END_SEARCHED = 1 << 16
_GPU = 2
_CALLS = ("hip_api", "hsa_api", "marker_api", "rccl_api", "rocdecode_api", "rocjpeg_api")


class _Handle(Struct, gc=False, frozen=True):
    handle: int = 0


class _Id(Struct, gc=False, frozen=True):
    internal: int = NONE


class _Sizes(Struct, gc=False, frozen=True):
    x: int = 0
    y: int = 0
    z: int = 0


class _Dispatch(Struct, gc=False, frozen=True):
    agent_id: _Handle = _Handle()
    queue_id: _Handle = _Handle()
    kernel_id: int = 0
    group_segment_size: int = 0
    workgroup_size: _Sizes = _Sizes()
    grid_size: _Sizes = _Sizes()


class _Record(Struct, gc=False):
    start_timestamp: int
    end_timestamp: int
    kind: int = 0
    operation: int = 0
    thread_id: int = 0
    correlation_id: _Id = _Id()
    stream_id: _Handle = _Handle()
    dispatch_info: _Dispatch = _Dispatch()
    src_agent_id: _Handle = _Handle()
    dst_agent_id: _Handle = _Handle()
    size: int = field(default=0, name="bytes")


class _Bank(Struct):
    size_in_bytes: int = 0


class _Agent(Struct):
    id: _Handle = _Handle()
    type: int = 0
    logical_node_type_id: int | None = None
    product_name: object = ""
    cu_count: object = 0
    gfx_target_version: object = 0
    mem_banks: list[_Bank] = []


class _Symbol(Struct, gc=False):
    kernel_id: int = 0
    formatted_kernel_name: str = ""
    kernel_name: str = ""


class _Domain(Struct):
    kind: str = ""
    operations: list[str] = []


class _Message(Struct, gc=False):
    key: int = 0
    value: str = ""


class _Strings(Struct):
    buffer_records: list[_Domain] = []
    marker_api: list[_Message] = []


class _Node(Struct):
    hostname: str | None = ""


class _Metadata(Struct):
    """Only these are read: the rest has the command line and the environment."""

    pid: object = 0
    node: _Node = field(default_factory=_Node)


class _Process(Struct):
    metadata: _Metadata = field(default_factory=_Metadata)
    agents: list[_Agent] = []
    strings: _Strings = field(default_factory=_Strings)
    kernel_symbols: list[_Symbol] = []
    # Each record is decoded when its turn comes, so that a bad one loses only itself.
    buffer_records: dict[str, list[Raw]] = {}
    callback_records: dict[str, list[Raw]] = {}


class _File(Struct):
    processes: list[_Process] | _Process = field(name="rocprofiler-sdk-tool")


_decode_file = msgspec.json.Decoder(_File, strict=False).decode
_decode_record = msgspec.json.Decoder(_Record, strict=False).decode
_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def recognises(head: bytes) -> bool:
    return bool(_START.match(head))


def read(stream: Stream) -> list[TraceBuilder]:
    data = bytearray()
    for block in stream.blocks:
        data += block
    file, findings = _decoded(data, stream)
    listed = file.processes if isinstance(file.processes, list) else [file.processes]
    builders = [_builder(process, stream) for process in listed or [_Process()]]
    builders[0].findings += findings
    return builders


def _decoded(data: bytearray, stream: Stream) -> tuple[_File, list[Finding]]:
    try:
        return _decode_file(data), []
    except _ERRORS as error:
        damage = stream.damage or str(error)
    if data[-_END_SEARCHED:].rstrip().endswith(b"}"):
        with suppress(IncompleteError, BrokenError, *_ERRORS):
            mended = repair(bytes(data), data.index(b"{"))
            return _decode_file(mended.json), [
                Finding("json-repaired", len(mended.repairs), some_of(mended.repairs))
            ]
    # The records come last in the file, so a cut one still has their names.
    for last in deque(_NEXT_RECORD.finditer(data, max(len(data) - _END_SEARCHED, 0)), 1):
        with suppress(*_ERRORS):
            return _decode_file(data[: last.start()] + _CLOSING), [
                Finding("truncated", 1, f"{stream.name}: {damage}")
            ]
    raise InputError(
        f"it is rocprofv3's JSON, cut off or damaged ({damage}). Copy it again, or record again."
    )


def _builder(process: _Process, stream: Stream) -> TraceBuilder:
    metadata, domains = process.metadata, dict(enumerate(process.strings.buffer_records))
    into = records.Records(str(stream.path), Process(metadata.node.hostname or "", str(metadata.pid)))
    gpus = [agent for agent in process.agents if agent.type == _GPU]
    number = {
        agent.id.handle: at if agent.logical_node_type_id is None else agent.logical_node_type_id
        for at, agent in enumerate(gpus)
    }
    kernels = {at.kernel_id: at.formatted_kernel_name or at.kernel_name for at in process.kernel_symbols}
    messages, dropped = {at.key: at.value for at in process.strings.marker_api}, 0
    for group in (*_CALLS, "kernel_dispatch", "memory_copy"):
        for raw in process.buffer_records.pop(group, ()):
            try:
                record = _decode_record(raw)
            except _ERRORS:
                dropped += 1
                continue
            domain = domains.get(record.kind) or _Domain(group.upper())
            is_named = 0 <= record.operation < len(domain.operations)
            name = domain.operations[record.operation] if is_named else f"{group} {record.operation}"
            when = (record.start_timestamp, record.end_timestamp, record.correlation_id.internal)
            if group == "kernel_dispatch":
                info = record.dispatch_info
                items, size = info.grid_size, info.workgroup_size
                launch = ((items.x, items.y, items.z), (size.x, size.y, size.z), info.group_segment_size)
                device = number.get(info.agent_id.handle, info.agent_id.handle)
                where = records.track(device, record.stream_id.handle, info.queue_id.handle)
                into.kernel(kernels.get(info.kernel_id, f"kernel {info.kernel_id}"), launch, where, *when)
            elif group == "memory_copy":
                device = number.get(record.src_agent_id.handle, number.get(record.dst_agent_id.handle, 0))
                into.copy(name, record.size, records.track(device, record.stream_id.handle), *when)
            else:
                into.region(domain.kind, name, messages.get(when[2], ""), record.thread_id, *when)
    for group, left in (*process.buffer_records.items(), *process.callback_records.items()):
        into.unread[f"{group[:40]} record"] += len(left)
    builder = into.finish(
        {
            str(number[agent.id.handle]): records.device(
                agent.product_name,
                agent.cu_count,
                sum(bank.size_in_bytes for bank in agent.mem_banks),
                agent.gfx_target_version,
            )
            for agent in gpus
        }
    )
    builder.findings += [Finding("events-dropped", dropped, stream.name)] if dropped else []
    return builder
