"""Counts torch.compile's compilations over the whole job, with their graph breaks and reasons for recompiling."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter_ns
from types import CodeType, FunctionType
from typing import Any

from tracelamp.capture.frameworks.torch.operators import before_compiling
from tracelamp.capture.runtime.frames import source_frame
from tracelamp.capture.runtime.patches import Patches
from tracelamp.common import roles
from tracelamp.common.runfolder import Compilations, CompileCause
from tracelamp.common.text import encodable

MODULE = "torch._dynamo"
# The function that Dynamo makes of what follows a graph break. One may follow another.
_CONTINUATION = re.compile(r"(?:torch_dynamo_resume_in_)+(.*?)(?:_at_\d+)+")
_GUARD_NUMBER = re.compile(r"^\d+/\d+: ")
_LONGEST_REASON = 200
_MOST_CAUSES = 20
_PLAIN_REASONS = {"generic_jump": "a branch depends on a tensor's value"}


def has_compiled() -> bool:
    """True where there is no telling."""
    if MODULE not in sys.modules:
        return False
    return bool(getattr(sys.modules.get(f"{MODULE}.convert_frame"), "FRAME_COUNTER", True))


def function_name(name: str) -> str:
    """As the user wrote it."""
    return _CONTINUATION.sub(r"\1", name) if _CONTINUATION.fullmatch(name) else name


def _decorated(code: CodeType, variables: Any) -> CodeType:
    """For a decorator's wrapper, the function inside it, which is the one that the user knows."""
    inside = (variables.get(name) for name in code.co_freevars if isinstance(variables, Mapping))
    functions = [inspect.unwrap(found) for found in inside if type(found) is FunctionType]
    is_wrapper = len(functions) == 1 and code.co_flags & inspect.CO_VARARGS
    return getattr(functions[0], "__code__", code) if is_wrapper else code


@dataclass
class _Begun:
    code: CodeType
    shown: CodeType
    is_again: bool
    breaks_before: int
    time_ns: int


class CompileHook:
    def __init__(
        self,
        working_folder: str,
        counts_of: Callable[[str], tuple[Compilations, bool]],
        on_fault: Callable[[Exception], None],
    ) -> None:
        """`counts_of` also says whether the step of that function's first compilation is over."""
        self._working_folder, self._counts_of, self._on_fault = working_folder, counts_of, on_fault
        self._utils = sys.modules[f"{MODULE}.utils"]
        self._names: dict[tuple[str, str], str] = {}
        self._last_break: dict[str, CompileCause] = {}
        self._patches = Patches()
        self._patches.around(sys.modules[f"{MODULE}.convert_frame"], "_compile", self._begins, self._ends)

    def remove(self) -> None:
        self._patches.remove()

    def _begins(self, *args: Any, **kwargs: Any) -> _Begun | None:
        try:
            before_compiling()
            is_again = bool(getattr(kwargs.get("compile_id"), "frame_compile_id", 0))
            shown = _decorated(args[0], args[2])
            return _Begun(args[0], shown, is_again, len(self._utils.graph_break_reasons), perf_counter_ns())
        except Exception as error:
            self._on_fault(error)
            return None

    def _ends(self, begun: _Begun | None) -> None:
        try:
            if begun is not None:
                self._count(begun, perf_counter_ns() - begun.time_ns)
        except Exception as error:
            self._on_fault(error)

    def _count(self, begun: _Begun, duration_ns: int) -> None:
        code = begun.code
        name, key = function_name(code.co_name), (code.co_filename, function_name(code.co_name))
        is_continuation = name != code.co_name
        shown = code if is_continuation else begun.shown
        if not is_continuation:
            self._names[key] = encodable(getattr(shown, "co_qualname", shown.co_name))
        name = self._names.get(key, encodable(name))
        counted, is_later = self._counts_of(name)
        line, source = self._place([(shown.co_filename, name, shown.co_firstlineno)])
        counted.times += 1
        counted.duration_ns += duration_ns
        counted.line = counted.line or line
        if begun.is_again:
            failures = self._utils.guard_failures.get(code) or ["unknown"]
            cause = _known(counted.recompiles, line, source, _GUARD_NUMBER.sub("", str(failures[-1])))
            cause.times += 1
            cause.duration_ns += duration_ns
            counted.later_times += is_later
        if is_continuation and name in self._last_break:
            at_its_start = (at for at in counted.graph_breaks if at.line == line)
            next(at_its_start, self._last_break[name]).duration_ns += duration_ns
        # Dynamo starts again after it has found a break, and lists it each time.
        for found in self._utils.graph_break_reasons[begun.breaks_before :][-1:]:
            stack = [(at.filename, at.name, at.lineno or 0) for at in found.user_stack]
            place = self._place(stack) if stack else (line, source)
            self._last_break[name] = _known(counted.graph_breaks, *place, str(found.reason))
            self._last_break[name].times += 1

    def _place(self, stack: list[tuple[str, str, int]]) -> tuple[str, str]:
        """The line that owns a stack, and its source."""
        frames = [source_frame(*frame, self._working_folder) for frame in stack]
        owner = frames[roles.owning_index([frame.role for frame in frames])]
        return f"{owner.path}:{owner.line}", owner.source.strip()


def _known(causes: list[CompileCause], line: str, source: str, reason: str) -> CompileCause:
    """Reasons that differ only in their numbers, such as sizes, are one."""
    reason = encodable(reason.strip().partition("\n")[0].partition("  # ")[0][:_LONGEST_REASON])
    reason = _PLAIN_REASONS.get(reason.partition(" ")[0], reason)
    for cause in causes:
        if cause.line == line and re.sub(r"[\d.]+", "", cause.reason) == re.sub(r"[\d.]+", "", reason):
            return cause
    if len(causes) < _MOST_CAUSES:
        causes.append(CompileCause(line, source, reason))
    return causes[-1]
