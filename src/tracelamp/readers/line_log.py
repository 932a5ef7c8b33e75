"""Replays the line tracer's log into a thread's stacks over time."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from tracelamp.common.runfolder import IN_ITS_CALLER, LEAVE, LEAVE_ALL, LINE_BITS
from tracelamp.model.arrays import NONE, Array
from tracelamp.model.stacks import Frame, StackBuilder
from tracelamp.readers.dialects.pytorch import KERNEL_CALL
from tracelamp.readers.streams import Stream


class Code(msgspec.Struct):
    path: str
    function: str
    role: str
    source: dict[int, str]


class LinesEntry(msgspec.Struct):
    """The line tracer's entry in a window record."""

    file: str
    exact: bool
    complete: bool
    records: int
    codes: list[Code]
    modules: list[str]


@dataclass
class Replayed:
    time: Array  # On the job's monotonic clock.
    stack: Array
    kernel_of_stack: dict[int, str]


def replay(path: Path, entry: LinesEntry, stacks: StackBuilder) -> Replayed:
    """Raises IndexError where the log and its entry disagree."""
    data = path.read_bytes()
    if path.suffix == ".gz":
        with path.open("rb") as file:
            data = b"".join(Stream(path, file).blocks)
    log = np.frombuffer(data, "<i8", len(data) // 16 * 2).reshape(-1, 2)
    kernel_of_stack: dict[int, str] = {}

    def advanced(row: int, token: int) -> int:
        parent = stacks.parent[row] if row != NONE and token >= 0 else row
        if token in (LEAVE, LEAVE_ALL):
            return parent if token == LEAVE else NONE
        number, line = divmod(abs(token), 1 << LINE_BITS)
        if number == 0:
            return stacks.push(parent, Frame("module", _module_path(entry.modules[line - 1], stacks, parent)))
        code = entry.codes[number - 1]
        pushed = stacks.push(parent, Frame("python", code.function, code.path, line, code.role))
        if code.role == "generated" and (call := KERNEL_CALL.match(code.source.get(line, ""))):
            kernel_of_stack[pushed] = call[1]
        return pushed

    # A loop takes the same few transitions over and over.
    transitions: dict[tuple[int, int], int] = {}
    stack = np.empty(len(log), np.int32)
    written, row = stack.data, NONE
    for at, token in enumerate(np.ascontiguousarray(log[:, 1], np.int64).data):
        key = (row, token)
        try:
            row = transitions[key]
        except KeyError:
            row = transitions[key] = advanced(row, token)
        written[at] = row
    return Replayed(log[:, 0].astype(np.int64), stack, kernel_of_stack)


def _module_path(name: str, stacks: StackBuilder, row: int) -> str:
    if not name.startswith(IN_ITS_CALLER):
        return name
    while row != NONE and stacks.top(row).kind != "module":
        row = stacks.parent[row]
    return name.removeprefix(IN_ITS_CALLER) if row == NONE else stacks.top(row).name + name
