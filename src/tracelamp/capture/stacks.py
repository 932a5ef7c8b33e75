"""The stack of another thread, as it is at this moment."""

import traceback
from types import FrameType
from typing import NamedTuple

from tracelamp.capture.source import source_line
from tracelamp.common import roles
from tracelamp.common.text import encodable

_DEEPEST = 200

# File, function and line, outermost first.
Sample = tuple[tuple[str, str, int], ...]


class Place(NamedTuple):
    line: str
    function: str
    source: str
    role: str


def sample(frame: FrameType) -> Sample:
    frames = [
        (at.f_code.co_filename, at.f_code.co_name, line or 0) for at, line in traceback.walk_stack(frame)
    ]
    return tuple(reversed(frames[:_DEEPEST]))


def places(stack: Sample, working_folder: str) -> list[Place]:
    found = []
    for file, function, line in stack:
        role, path = roles.classify(file, function)
        shown = encodable(f"{path.removeprefix(working_folder)}:{line}")
        found.append(Place(shown, encodable(function), source_line(file, line).strip(), role))
    return found


def owner(stack: list[Place]) -> Place:
    """By the same rule as any other time."""
    return max(reversed(stack), key=lambda place: roles.LINE_WORTH.get(place.role, 0))
