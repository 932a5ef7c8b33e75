"""Replays the line tracer's log into a thread's stacks over time."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from tracelamp.common.runfolder import IN_ITS_CALLER, LEAVE, LEAVE_ALL, LINE_BITS, SAMPLED, WAKES, Origin
from tracelamp.model.arrays import NONE, Array
from tracelamp.model.stacks import INFERRED, SAMPLE, Frame, StackBuilder
from tracelamp.readers.dialects.pytorch import KERNEL_CALL
from tracelamp.readers.streams import Stream


class Code(msgspec.Struct):
    path: str
    function: str
    role: str
    source: dict[int, str]
    awaits: bool = False
    origins: dict[int, Origin] = {}


class OtherThread(msgspec.Struct):
    id: int
    ident: int
    name: str
    records: int
    cpu_ns: int | None


class LinesEntry(msgspec.Struct):
    """The line tracer's entry in a window record."""

    exact: bool
    complete: bool
    records: int  # Of the window's own thread. The others' follow.
    codes: list[Code]
    modules: list[str]
    file: str = ""
    module_prefixes: list[str] = []
    threads: list[OtherThread] = []
    event_ns: int = 0

    def add_source_to(self, source_lines: dict[str, dict[int, str]]) -> None:
        for code in self.codes:
            if code.role != "generated" and code.source:
                source_lines.setdefault(code.path, {}).update(code.source)
            for frame in (frame for origin in code.origins.values() for frame in origin.frames):
                source_lines.setdefault(frame.path, {})[frame.line] = frame.source


@dataclass
class Replayed:
    """Times are on the job's monotonic clock."""

    time: Array
    stack: Array
    resumes: Array  # Beside those: whether a coroutine has just gone on from an `await`.
    wakes: Array  # When it woke another thread.


def read_log(path: Path) -> bytes:
    if path.suffix != ".gz":
        return path.read_bytes()
    with path.open("rb") as file:
        return b"".join(Stream(path, file).blocks)


def records_of(data: bytes) -> Array:
    return np.frombuffer(data, "<i8", len(data) // 16 * 2).reshape(-1, 2)


class Replayer:
    """Raises IndexError where a log and its entry disagree."""

    def __init__(self, entry: LinesEntry, stacks: StackBuilder, batch_root: int | None = None) -> None:
        """With `batch_root`, the making of a batch goes under that row, and not under what called it."""
        self._entry, self._stacks, self._batch_root = entry, stacks, batch_root
        self.kernel_of_stack: dict[int, str] = {}
        self._transitions: dict[tuple[int, int], int] = {}  # A loop takes the same few over and over.
        self._logged: dict[
            int, int
        ] = {}  # For a row with frames that we added: the row of the last logged one.
        self._prefixes = dict(zip(entry.modules, entry.module_prefixes, strict=False))

    def replay(self, log: Array) -> Replayed:
        is_mark = log[:, 1] == WAKES
        wakes, log = log[is_mark, 0].astype(np.int64), log[~is_mark] if is_mark.any() else log
        tokens, stack = np.ascontiguousarray(log[:, 1], np.int64), np.empty(len(log), np.int32)
        written, row, transitions = stack.data, NONE, self._transitions
        for at, token in enumerate(tokens.data):
            key = (row, token)
            try:
                row = transitions[key]
            except KeyError:
                row = transitions[key] = self._advanced(self._logged.get(row, row), token)
            written[at] = row
        awaits = np.array([False, *(code.awaits for code in self._entry.codes)])
        enters = awaits[np.maximum(-tokens, 0) >> LINE_BITS]
        # A sample is dated back, and a whole stack is logged at one time.
        time = np.maximum.accumulate(log[:, 0].astype(np.int64))
        lasts = np.append(time[1:] > time[:-1], True)[: len(time)]
        return Replayed(time[lasts], stack[lasts], (enters & ~np.append(enters[1:], False))[lasts], wakes)

    def _advanced(self, row: int, token: int) -> int:
        stacks = self._stacks
        if token == LEAVE_ALL or (row == NONE and token in (LEAVE, SAMPLED)):
            return NONE
        if token == LEAVE:
            return stacks.parent[row]
        if token == SAMPLED:
            return self._with_added(row, [SAMPLE])
        number, line = divmod(abs(token), 1 << LINE_BITS)
        if number == 0:
            name, around = self._entry.modules[line - 1], self._module_around(row)
            if name.startswith(IN_ITS_CALLER):
                name = around + name if around else name.removeprefix(IN_ITS_CALLER)
            return stacks.push(row, Frame("module", name))
        code = self._entry.codes[number - 1]
        parent = row if token < 0 else self._caller_of(code, row)
        if code.role == "fetch" and self._batch_root is not None:
            parent = self._batch_root
        row = stacks.push(parent, Frame("python", code.function, code.path, line, code.role))
        if origin := code.origins.get(line):
            row = self._with_added(row, self._frames_of(origin, row))
        if code.role == "generated" and (call := KERNEL_CALL.match(code.source.get(line, ""))):
            self.kernel_of_stack[row] = call[1]
        return row

    def _caller_of(self, code: Code, row: int) -> int:
        """A thread can miss a call or a return while another has the events of that code switched off."""
        stacks, found = self._stacks, row
        while found != NONE and stacks.top(found)[1:3] != (code.function, code.path):
            found = stacks.parent[found]
        return row if found == NONE else stacks.parent[found]

    def _with_added(self, row: int, frames: list[Frame]) -> int:
        added = row
        for frame in frames:
            added = self._stacks.push(added, frame)
        self._logged[added] = row
        return added

    def _frames_of(self, origin: Origin, row: int) -> list[Frame]:
        module = self._prefixes.get(self._module_around(row), "") + origin.module
        return [
            *[Frame("module", module)] * bool(origin.module),
            *(Frame("python", at.function, at.path, at.line, at.role) for at in origin.frames),
            *[INFERRED] * origin.is_one_of_several,
        ]

    def _module_around(self, row: int) -> str:
        stacks = self._stacks
        while row != NONE and stacks.top(row).kind != "module":
            row = stacks.parent[row]
        return "" if row == NONE else stacks.top(row).name
