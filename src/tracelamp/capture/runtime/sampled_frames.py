"""Turns a live stack into the frames that a sample keeps."""

import sys
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from types import CodeType
from typing import Any, NamedTuple

from tracelamp.capture.runtime.frames import Code
from tracelamp.capture.runtime.source import enclosing_blocks, source_line
from tracelamp.common import roles
from tracelamp.common.runfolder import BLOCK, PACKAGE, PROFILER, SampledFrame
from tracelamp.common.text import encodable

_MOST_REMEMBERED = 20_000
# Our other frames are wrappers, which the job's own calls go through.
_OUR_WORK = ("tracelamp.capture.runtime.guard", "tracelamp.capture.lines.", "tracelamp.capture.session")

Place = tuple[CodeType, int | None, dict[str, Any]]


OUR_OWN = SampledFrame("[profiler]", "", 0, PROFILER, "")


class _Kind(Enum):
    USERS = auto()
    INSTALLED = auto()
    MODULE_BODY = auto()  # Of an installed module.
    IMPORTER = auto()
    COMPILER = auto()
    OURS = auto()
    WRAPPER = auto()


class _Function(NamedTuple):
    kind: _Kind
    role: str
    path: str
    package: str
    by_line: dict[int | None, tuple[SampledFrame, ...]]


class SampledFrames:
    def __init__(self, working_folder: str) -> None:
        self._working_folder = working_folder
        # By name, so as to keep no code alive.
        self._functions: dict[tuple[str, str], _Function] = {}
        self._remembered = 0

    def of(self, stack: Sequence[Place]) -> Iterator[SampledFrame]:
        """Both are outermost first. Imports and compilers would give thousands of stacks, so they are summed up."""
        if self._remembered > _MOST_REMEMBERED:
            self._functions, self._remembered = {}, 0
        importing: str | None = None
        for code, line, scope in stack:
            function = self._functions.get((code.co_filename, code.co_name)) or self._meet(code, scope)
            kind = function.kind
            is_shown = importing is None and kind in (_Kind.INSTALLED, _Kind.MODULE_BODY, _Kind.COMPILER)
            if is_shown or kind is _Kind.USERS:
                importing = None
                yield from function.by_line.get(line) or self._frames(function, code, line)
                if kind is _Kind.COMPILER:
                    return
            elif kind is _Kind.OURS:
                yield OUR_OWN
                return
            elif kind is _Kind.IMPORTER:
                importing = importing or ""
            elif kind is _Kind.MODULE_BODY and _is_another(function.package, importing):
                importing = function.package
                yield SampledFrame(f"import {importing}", "", 0, PACKAGE, "")

    def _meet(self, code: CodeType, scope: dict[str, Any]) -> _Function:
        described = Code.in_scope(code, scope)
        (role, path), package = described.classify(self._working_folder), described.module.partition(".")[0]
        if package == "tracelamp":
            kind = _Kind.OURS if described.module.startswith(_OUR_WORK) else _Kind.WRAPPER
        elif path.startswith("<frozen importlib._bootstrap"):
            kind = _Kind.IMPORTER
        elif role in ("user", "compile"):
            kind = _Kind.USERS if role == "user" else _Kind.COMPILER
        else:
            kind = _Kind.MODULE_BODY if code.co_name == "<module>" else _Kind.INSTALLED
        self._remembered += 1
        function = _Function(kind, role, encodable(path), encodable(package), {})
        self._functions[code.co_filename, code.co_name] = function
        return function

    def _frames(self, function: _Function, code: CodeType, line: int | None) -> tuple[SampledFrame, ...]:
        """The blocks around a user's line come first: work that is no function of its own is often one of those."""
        file, number, role = code.co_filename, line or code.co_firstlineno, function.role
        name, path = encodable(getattr(code, "co_qualname", code.co_name)), function.path
        blocks = enclosing_blocks(file, number) if role == "user" else []
        source = "" if roles.is_framework_code(role) else source_line(file, number)
        self._remembered += 1
        function.by_line[line] = (
            *(SampledFrame(name, path, at, BLOCK, source_line(file, at)) for at in blocks),
            SampledFrame(name, path, number, role, source),
        )
        return function.by_line[line]


def _is_another(package: str, importing: str | None) -> bool:
    """What a package imports of the standard library counts as its own."""
    return not importing or (package != importing and package not in sys.stdlib_module_names)
