"""The log that the tracers fill, and the table of code that it refers to."""

import struct
import sys
import threading
from array import array
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from time import perf_counter_ns
from types import CodeType, FrameType
from typing import Any, NamedTuple, Protocol

from tracelamp.capture.runtime.backend import WindowContext
from tracelamp.capture.runtime.frames import Code
from tracelamp.capture.runtime.source import source_line
from tracelamp.common.runfolder import LEAVE_ALL, LINE_BITS
from tracelamp.common.text import encodable

# In a library, attribute access and comprehensions run constantly and are never the answer. Their caller's
# line gets the time.
_PART_OF_ITS_CALLER = frozenset(
    {"__getattribute__", "__getattr__", "__setattr__", "<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
)

# The size estimate. A record takes 16 bytes; a gap longer than any plain line of Python is taken to
# hold operators, whose events (with their share of backward) take about this much in a trace file.
_RECORD_BYTES = 16
_OPERATOR_GAP_NS = 4_000
_OPERATOR_GAP_BYTES = 2_000
_GAPS_SAMPLED = 200


class Watch(Enum):
    """What a tracer does with the frames of one code object."""

    LINES = auto()
    CALLS = auto()  # Log entry and exit only.
    MUTE = auto()  # The same, and log nothing inside: an import, or a compilation.
    MODULE = auto()


class Watched(NamedTuple):
    watch: Watch
    place: int  # Add a line number to get its token.


class ModuleCalls(Protocol):
    """A framework's way to tell which of the model's modules a frame calls."""

    code: CodeType | None  # What every such frame runs.

    def number(self, call: FrameType) -> int:
        """From 1, in the order of `paths`."""

    def paths(self) -> list[str]: ...


class _NoModules:
    code: CodeType | None = None

    def number(self, call: FrameType) -> int:
        return 0

    def paths(self) -> list[str]:
        return []


class LineLog:
    def __init__(self, context: WindowContext, working_folder: str, modules: ModuleCalls | None) -> None:
        self.context = context
        self.is_stopped = False  # From another thread, which cannot take a tracer off this one.
        # The tracers extend a list, which is quicker than an array. The watchdog packs it as it grows.
        self.fresh: list[int] = []
        self._records = array("q")
        self._packing = threading.Lock()
        self.modules = modules or _NoModules()
        # By id: hashing a code object is slow, and equal ones can come from different files.
        self.watched: dict[int, Watched | None] = {}
        self.is_compiling = False
        self._alive: list[CodeType] = []
        self._codes: list[dict[str, Any]] = []
        self._files: list[str] = []
        self._working_folder = working_folder
        self._muted_since: int | None = None
        self._muted_ns = 0
        self._estimated_to = self._estimate = 0

    def learn(self, frame: FrameType) -> Watched | None:
        """Decides, once, what to do with this frame's code."""
        code = frame.f_code
        self._alive.append(code)
        watched = self.watched[id(code)] = self._decide(frame)
        return watched

    def running_frames(self, frame: FrameType | None) -> Iterator[FrameType]:
        """The stack from its outermost frame in to `frame`."""
        frames = []
        while frame is not None:
            frames.append(frame)
            frame = frame.f_back
        return reversed(frames)

    def mute(self, watched: Watched) -> None:
        self._muted_since = perf_counter_ns()
        self.is_compiling = self._codes[(watched.place >> LINE_BITS) - 1]["function"] != "_find_and_load"

    def unmute(self) -> None:
        self._muted_ns, self._muted_since, self.is_compiling = self.muted_ns(), None, False

    def stop_at_next_event(self) -> None:
        self.is_stopped = True
        self.context.alert.append(True)

    def leave_all(self) -> None:
        self.unmute()
        self.fresh.extend((perf_counter_ns(), LEAVE_ALL))

    def muted_ns(self) -> int:
        since = self._muted_since
        return self._muted_ns + (0 if since is None else perf_counter_ns() - since)

    def _pack(self) -> None:
        fresh = self.fresh[:]
        del self.fresh[: len(fresh)]
        self._records.frombytes(struct.pack(f"{len(fresh)}q", *fresh))

    def estimated_bytes(self, *, with_operators: bool) -> int:
        with self._packing:
            self._pack()
            return self._with_operators() if with_operators else len(self._records) // 2 * _RECORD_BYTES

    def _with_operators(self) -> int:
        records, first, last = self._records, self._estimated_to, len(self._records) // 2 - 1
        if last > first:
            sampled = range(first, last, (last - first) // _GAPS_SAMPLED | 1)
            long = sum(records[2 * at + 2] - records[2 * at] > _OPERATOR_GAP_NS for at in sampled)
            each = _RECORD_BYTES + _OPERATOR_GAP_BYTES * long / len(sampled)
            self._estimate, self._estimated_to = self._estimate + int((last - first) * each), last
        return self._estimate

    def save(self, path: Path) -> dict[str, Any]:
        with self._packing:
            self._pack()
            records, self._records = self._records, array("q")
        for token in set(records[1::2]):
            code, line = divmod(abs(token), 1 << LINE_BITS)
            if code and (text := source_line(self._files[code - 1], line)):
                self._codes[code - 1]["source"][str(line)] = text
        if sys.byteorder == "big":
            records.byteswap()
        with path.open("wb") as file:
            records.tofile(file)
        return {"records": len(records) // 2, "codes": self._codes, "modules": self.modules.paths()}

    def _decide(self, frame: FrameType) -> Watched | None:
        code = frame.f_code
        if code is self.modules.code:
            return Watched(Watch.MODULE, 0)
        role, path = Code.of(frame).classify(self._working_folder)
        if code.co_name == "_find_and_load" and path == "<frozen importlib._bootstrap>":
            # Start-up imports are nobody's bottleneck, but one inside a steady step belongs to its line.
            watch, role = Watch.MUTE, "import" if self.context.warm_up else "framework"
        elif role == "compile":
            watch = Watch.MUTE
        elif role == "framework" or (role == "library" and code.co_name in _PART_OF_ITS_CALLER):
            return None
        else:
            watch = Watch.CALLS if role == "backward" else Watch.LINES
        function = encodable(getattr(code, "co_qualname", code.co_name))
        self._codes.append({"path": encodable(path), "function": function, "role": role, "source": {}})
        self._files.append(code.co_filename)
        return Watched(watch, len(self._codes) << LINE_BITS)
