"""Reads what torch.cuda.memory._dump_snapshot() writes: the allocator's blocks, and its latest history."""

import re
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from tracelamp.common import roles
from tracelamp.common.errors import InputError
from tracelamp.common.findings import Finding
from tracelamp.common.text import encodable, size
from tracelamp.model.arrays import NONE, Array
from tracelamp.model.stacks import BACKWARD, Frame
from tracelamp.model.trace import MemoryEvents, Process, Track
from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.plain_pickle import load_plain
from tracelamp.readers.streams import Stream

_HEAD = re.compile(rb"\x80[\x02-\x05].{0,24}(segments|device_traces)", re.DOTALL)
_NATIVE = re.compile(r"^(\?\?)?$|\.(c|cc|cpp|cu|cuh|h|hpp|S)$")
_RESERVES = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_Bytes = Annotated[int, msgspec.Meta(ge=0, lt=2**48)]
_Number = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
_Microseconds = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]


class _Frame(msgspec.Struct):
    filename: str
    name: str
    line: Annotated[int, msgspec.Meta(ge=-1, lt=2**31)]


class _Block(msgspec.Struct):
    size: _Bytes
    state: str
    requested_size: _Bytes = 0
    frames: Any = None  # Entries share these lists, so each is converted once.


class _Segment(msgspec.Struct):
    address: _Number
    total_size: _Bytes
    blocks: list[_Block]
    device: Annotated[int, msgspec.Meta(ge=0, lt=2**16)] = 0


class _Entry(msgspec.Struct):
    action: str
    size: _Bytes = 0
    addr: _Number = 0
    time_us: _Microseconds = 0
    device_free: _Bytes = 0
    frames: Any = None


class _Snapshot(msgspec.Struct):
    segments: list[_Segment]
    device_traces: list[list[_Entry]] = []


class _Event(NamedTuple):
    time_us: int
    bytes: int
    address: int
    reserves: int
    stack: int


def recognises(head: bytes) -> bool:
    return bool(_HEAD.match(head))


def read(stream: Stream) -> list[TraceBuilder]:
    data, builder = b"".join(stream.blocks), TraceBuilder(stream.name, Process(), is_memory_snapshot=True)
    try:
        plain = load_plain(data)
        _refuse_repeats(plain, len(data))
        snapshot = msgspec.convert(plain, _Snapshot)
        stacks, histories = _Stacks(builder), dict(enumerate(snapshot.device_traces))
        devices = sorted({at.device for at in snapshot.segments} | {at for at in histories if histories[at]})
        tables = [
            _table(
                builder,
                stacks,
                device,
                [at for at in snapshot.segments if at.device == device],
                histories.get(device, []),
            )
            for device in devices
        ]
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(
            f"it is not a memory snapshot as torch writes them ({error}). Dump it again."
        ) from error
    if not any(len(table) for table in tables):
        raise InputError(
            "it is a memory snapshot in which nothing is allocated. Dump it while the job holds memory."
        )
    builder.memory = MemoryEvents(*np.concatenate(tables).T)
    builder.memory.time -= builder.memory.time.min()
    builder.lines = "exact" if builder.stacks.frames else "none"
    return [builder]


def _refuse_repeats(plain: Any, stored_bytes: int) -> None:
    """A pickle can refer to one list many times, so a small one could stand for billions of blocks."""
    parts = [plain.get(key) for key in ("segments", "device_traces")] if isinstance(plain, dict) else []
    lists = (
        at.get("blocks") if isinstance(at, dict) else at
        for part in parts
        if isinstance(part, list)
        for at in part
    )
    if sum(len(at) for at in lists if isinstance(at, list)) > stored_bytes:
        raise InputError("it repeats its own parts, which no real memory snapshot does. Dump it again.")


class _Stacks:
    def __init__(self, builder: TraceBuilder) -> None:
        self._stacks, self._known = builder.stacks, dict[int, int]()

    def of(self, listed: Any) -> int:
        """The frames are innermost first."""
        if listed and id(listed) not in self._known:
            row = NONE
            for frame in reversed(msgspec.convert(listed, list[_Frame])):
                if not _NATIVE.search(frame.filename):
                    role, path = roles.classify(encodable(frame.filename).replace("\\", "/"), frame.name)
                    row = self._stacks.push(
                        row, Frame("python", encodable(frame.name), path, frame.line, role)
                    )
                    if path.startswith("torch/optim/") and frame.name == "wrapper":
                        row = self._stacks.push(row, Frame("annotation", "Optimizer.step", role="optimizer"))
            self._known[id(listed)] = row
        return self._known.get(id(listed), NONE)

    def of_autograd(self) -> int:
        return self._stacks.push(NONE, BACKWARD)


def _table(
    builder: TraceBuilder, stacks: _Stacks, device: int, segments: list[_Segment], history: list[_Entry]
) -> Array:
    """The columns of MemoryEvents. The history may begin anywhere, so levels are counted back from the end."""
    alive: dict[int, _Block] = {}
    for segment in segments:
        address = segment.address
        for block in segment.blocks:
            alive |= {address: block} if block.state.startswith("active") else {}
            address += block.size
    events = _events(builder, stacks, history)
    allocated = sum(block.requested_size or block.size for block in alive.values())
    known, began_us = {event.address for event in events if event.bytes}, events[0].time_us if events else 0
    earlier = [
        _Event(began_us, block.requested_size or block.size, address, 0, stacks.of(block.frames))
        for address, block in alive.items()
        if address not in known and (block.frames or not known)
    ]
    time, change, addresses, reserves, stack = np.array([*earlier, *events], np.int64).reshape(-1, 5).T
    total = allocated + np.cumsum(change) - change.sum()
    reserved = sum(segment.total_size for segment in segments) + np.cumsum(reserves) - reserves.sum()
    track = np.full(len(time), builder.tracks[Track(None, "allocator", "allocator")])
    name = np.full(len(time), builder.names[f"device {device}"])
    columns = (
        track,
        np.maximum.accumulate(time) * 1000,
        change,
        addresses,
        name,
        total.clip(0),
        reserved,
        stack,
    )
    table: Array = np.column_stack(columns)[change != 0]
    return table


def _events(builder: TraceBuilder, stacks: _Stacks, history: list[_Entry]) -> list[_Event]:
    events, has_python = [], any(stacks.of(entry.frames) != NONE for entry in history)
    for position, entry in enumerate(history):
        stack, time_us = stacks.of(entry.frames), entry.time_us or position  # Old releases have no times.
        if entry.action in ("alloc", "free_completed"):
            # On a GPU, backward runs on a thread that has no Python.
            stack = stacks.of_autograd() if stack == NONE and has_python else stack
            events.append(
                _Event(time_us, entry.size if entry.action == "alloc" else -entry.size, entry.addr, 0, stack)
            )
        elif entry.action in _RESERVES:
            events.append(_Event(time_us, 0, NONE, _RESERVES[entry.action] * entry.size, NONE))
        elif entry.action == "oom":
            builder.findings.append(Finding("allocation-failed", 1, _failed(builder, entry, stack)))
    return events


def _failed(builder: TraceBuilder, entry: _Entry, stack: int) -> str:
    frames: list[Frame] = []
    while stack != NONE:
        frames.insert(0, builder.stacks.top(stack))
        stack = builder.stacks.parent[stack]
    owner = frames[roles.owning_index([frame.role for frame in frames])] if frames else None
    where = f" at {owner.path}:{owner.line}" if owner else ""
    return f"{size(entry.size)}{where}, with {size(entry.device_free)} free on the device"
