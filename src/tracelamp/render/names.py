"""How frames and kernels are named on screen. Data and exports keep the full names."""

import re

from tracelamp.common.text import fitted, printable
from tracelamp.model.stacks import Frame
from tracelamp.readers.dialects.pytorch import MODULE_FRAME, short_kernel

__all__ = ["box_label", "fitted", "frame_label", "python_span_name", "short_kernel", "shown_owner"]

_LAST_PART = re.compile(r"[^./]*(?:\.\d+)*\Z")


def frame_label(frame: Frame) -> str:
    if frame.kind == "module":
        return f"{frame.name} (module)"
    return f"{frame.name} ({frame.path}:{frame.line})" if frame.path else frame.name


def python_span_name(frame: Frame) -> str:
    """As torch names it, so that a Python track looks the same whoever recorded it."""
    if frame.kind == "module":
        return MODULE_FRAME + frame.name
    return f"{frame.path}({frame.line}): {frame.name}" if frame.path else frame.name


def box_label(frame: Frame) -> str:
    """For a narrow box under its callers: the part that differs from theirs comes first."""
    if frame.kind == "module":
        return _LAST_PART.search(frame.name)[0]  # type: ignore[index]
    if frame.path:
        return f"{frame.path.rpartition('/')[2]}:{frame.line} {frame.name}"
    return short_kernel(frame.name) if frame.kind == "kernel" else frame.name


def shown_owner(key: str, name: str, room: int) -> str:
    """A line that is longer than `room` loses its folders, but never its file or number."""
    if key == "line":
        *folders, shown = name.split("/")
        while folders and len(shown) + len(folders[-1]) + 1 + 2 * (len(folders) > 1) <= room:
            shown = f"{folders.pop()}/{shown}"
        name = f"…/{shown}" if folders else shown
    return printable(short_kernel(name) if key == "kernel" else name)
