"""The stack of another thread, as it is at this moment."""

import traceback
from types import FrameType
from typing import NamedTuple

from tracelamp.capture.runtime.frames import Code
from tracelamp.capture.runtime.source import source_line
from tracelamp.common.roles import owning_index
from tracelamp.common.text import encodable

_DEEPEST = 200

# Code and line, outermost first.
Sample = tuple[tuple[Code, int], ...]


class Place(NamedTuple):
    line: str
    function: str
    source: str
    role: str


def sample(frame: FrameType) -> Sample:
    frames = [(Code.of(at), line or 0) for at, line in traceback.walk_stack(frame)]
    return tuple(reversed(frames[:_DEEPEST]))


def ends_in_our_code(stack: Sample) -> bool:
    return stack[-1][0].module.partition(".")[0] == "tracelamp"


def places(stack: Sample, working_folder: str) -> list[Place]:
    found = []
    for code, line in stack:
        role, path = code.classify(working_folder)
        text = source_line(code.file, line).strip()
        found.append(Place(encodable(f"{path}:{line}"), encodable(code.function), text, role))
    return found


def owner(stack: list[Place]) -> Place:
    return stack[owning_index([place.role for place in stack])]
