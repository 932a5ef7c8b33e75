"""The code that a window has met: what a tracer does with its frames, and the table that the log refers to."""

import inspect
from dataclasses import asdict
from enum import Enum, auto
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tracelamp.capture.lines.framework_help import FrameworkHelp
from tracelamp.capture.runtime.frames import Code
from tracelamp.capture.runtime.source import source_line
from tracelamp.common import roles
from tracelamp.common.runfolder import LINE_BITS
from tracelamp.common.text import encodable

# In a library, attribute access and comprehensions run constantly and are never the answer. Their caller's
# line gets the time.
_PART_OF_ITS_CALLER = frozenset(
    {"__getattribute__", "__getattr__", "__setattr__", "<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
)


class Watch(Enum):
    """What a tracer does with the frames of one code object."""

    LINES = auto()
    CALLS = auto()  # Log entry and exit only.
    BACKWARD = auto()  # The same, and follow the call to autograd's threads.
    MUTE = auto()  # The same, and log nothing inside: an import, or a compilation.
    MODULE = auto()


class Watched(NamedTuple):
    watch: Watch
    place: int  # Add a line number to get its token.


Stack = list[tuple[FrameType, Watched]]


class Codes:
    """Shared by all threads."""

    def __init__(self, working_folder: str, framework: FrameworkHelp, *, warm_up: bool) -> None:
        self.modules, self._origin_of = framework.modules, framework.origin_of
        # By id: hashing a code object is slow, and equal ones can come from different files.
        self.watched: dict[int, Watched | None] = {}
        self._alive: list[CodeType] = []
        self._entries: list[tuple[str, dict[str, Any]]] = []
        self._working_folder, self._warm_up = working_folder, warm_up

    def of(self, frame: FrameType) -> Watched | None:
        code = frame.f_code
        try:
            return self.watched[id(code)]
        except KeyError:
            self._alive.append(code)
            return self.watched.setdefault(id(code), self._decide(frame))

    def stack(self, frame: FrameType | None) -> Stack:
        """The watched frames from the outermost in to `frame`, or to one that mutes the rest."""
        stack: Stack = []
        while frame is not None:
            if watched := self.of(frame):
                if watched.watch is Watch.MUTE:
                    stack.clear()
                stack.append((frame, watched))
            frame = frame.f_back
        return stack[::-1]

    def places(self, stack: Stack) -> list[int]:
        return [
            place + (frame.f_lineno or 0) if place else self.modules.number(frame)
            for frame, (_, place) in stack
        ]

    def is_compiler(self, watched: Watched) -> bool:
        return bool(self._entries[(watched.place >> LINE_BITS) - 1][1]["role"] == "compile")

    def described(self, tokens: set[int]) -> dict[str, Any]:
        """With the source of the lines that those tokens name."""
        entries = self._entries[:]
        for token in tokens:
            number, line = divmod(abs(token), 1 << LINE_BITS)
            if not number:
                continue
            file, entry = entries[number - 1]
            if text := source_line(file, line):
                entry["source"][str(line)] = text
            if entry["role"] == "generated" and (origin := self._origin_of(entry["path"], line)):
                entry.setdefault("origins", {})[str(line)] = asdict(origin)
        modules, prefixes = self.modules.paths()
        return {"codes": [entry for _, entry in entries], "modules": modules, "module_prefixes": prefixes}

    def _decide(self, frame: FrameType) -> Watched | None:
        code = frame.f_code
        if code is self.modules.code:
            return Watched(Watch.MODULE, 0)
        role, path = Code.of(frame).classify(self._working_folder)
        function = encodable(getattr(code, "co_qualname", code.co_name))
        if code.co_name == "_find_and_load" and path == "<frozen importlib._bootstrap>":
            # Start-up imports are nobody's bottleneck, but one inside a steady step belongs to its line.
            watch, role = Watch.MUTE, "import" if self._warm_up else "framework"
        elif role == "compile":
            watch = Watch.MUTE
        elif role == "backward":
            watch = Watch.BACKWARD
        elif role == "recompute":
            watch = Watch.CALLS
        elif role == "framework" and (between_threads := roles.role_between_threads(path, code.co_name)):
            watch, role = Watch.CALLS, between_threads
        elif role == "framework" or (role in ("library", "trainer") and code.co_name in _PART_OF_ITS_CALLER):
            return None
        else:
            watch = Watch.LINES
        entry: dict[str, Any] = {"path": encodable(path), "function": function, "role": role, "source": {}}
        if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            entry["awaits"] = True
        known = len(self._entries)  # Another thread may add one too.
        self._entries.append((code.co_filename, entry))
        return Watched(watch, self._entries.index((code.co_filename, entry), known) + 1 << LINE_BITS)
