"""The stack of another thread, as it is at this moment."""

import traceback
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from tracelamp.capture.source import source_line
from tracelamp.common import roles
from tracelamp.common.text import encodable

_DEEPEST = 200
_OUR_FOLDER = f"{Path(__file__).parent.parent}/"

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


def is_ours(file: str) -> bool:
    return file.startswith(_OUR_FOLDER)


def places(stack: Sample, working_folder: str) -> list[Place]:
    found = []
    for file, function, line in stack:
        role, path = roles.classify(file, function)
        role = "framework" if is_ours(file) else role  # In a checkout it is in no site-packages.
        shown = encodable(f"{path.removeprefix(working_folder)}:{line}")
        found.append(Place(shown, encodable(function), source_line(file, line).strip(), role))
    return found


def owner(stack: list[Place]) -> Place:
    """By the same rule as any other time."""
    return max(reversed(stack), key=lambda place: roles.LINE_WORTH.get(place.role, 0))
