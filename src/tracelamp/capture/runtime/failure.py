"""Describes the exception that ends a job."""

import re
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

from tracelamp.capture.runtime.frames import Code
from tracelamp.capture.runtime.source import source_line
from tracelamp.common.runfolder import Failure, HeldMemory, SourceFrame
from tracelamp.common.text import encodable

_LONGEST_MESSAGE = 600
_MOST_CAUSES = 10
_FRAMES_AT_EACH_END = 50
_OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|MemoryError|(can't|cannot) allocate memory|not enough memory|bad_alloc|_ALLOC_FAILED",
    re.IGNORECASE,
)


def uncaught() -> BaseException | None:
    """At exit. Python leaves it in `sys`, and so do test runners with those that they catch."""
    error: BaseException | None = getattr(sys, "last_value", None)
    outermost = getattr(error, "__traceback__", None)
    is_prompt = hasattr(sys, "ps1")
    return error if outermost and outermost.tb_frame.f_back is None and not is_prompt else None


def describe_failure(
    error: Exception,
    step: int | None,
    working_folder: str,
    held_by: Callable[[list[FrameType], str], HeldMemory | None],
) -> Failure:
    """`held_by` gets the frames of the user's code, which keep their variables for as long as the error lives."""
    lack = next((at for at in _causes(error) if _OUT_OF_MEMORY.search(_named(at))), None)
    shown = lack or error
    frames, users = [], []
    for frame, line in traceback.walk_tb(shown.__traceback__):
        code = Code.of(frame)
        role, path = code.classify(working_folder)
        source = source_line(code.file, line or 0).strip()
        frames.append(SourceFrame(encodable(path), encodable(code.function), line or 0, role, source))
        users += [frame] * (role == "user")
    del frames[_FRAMES_AT_EACH_END:-_FRAMES_AT_EACH_END]
    held = held_by(users[:_FRAMES_AT_EACH_END], _named(lack)) if lack else None
    return Failure(encodable(type(shown).__name__), _said(shown), frames, step, lack is not None, held)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_MOST_CAUSES):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _named(error: BaseException) -> str:
    return f"{type(error).__name__}: {_said(error)}"


def _said(error: BaseException) -> str:
    try:
        return encodable(str(error).strip().partition("\n")[0][:_LONGEST_MESSAGE])
    except Exception:
        return ""
