"""Python stacks from other profilers: torch's and VizTracer's spans for Python calls, and old `Call stack` arguments."""

import re
from typing import Literal

import numpy as np

from tracelamp.common import limits, roles
from tracelamp.common.memo import memoized
from tracelamp.model.arrays import NONE, Array, pick, runs
from tracelamp.model.meanings import Meaning
from tracelamp.model.nesting import Nesting, nest
from tracelamp.model.stacks import Frame, StackBuilder
from tracelamp.model.trace import Spans, Timeline, Track
from tracelamp.readers.dialects import viztracer, xla
from tracelamp.readers.dialects.pytorch import MODULE_FRAME

_FUNCTION = re.compile(r"(?P<path>.*?)\((?P<line>\d{1,9})\): (?P<name>.*)", re.DOTALL)
_INSTANCE = re.compile(r"[^.]*_\d+")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_BINDING_OWNER = re.compile(r" of (PyCapsule|pybind11_builtins\.\S+) object")
_LONGEST_MODULE_PATH = 1000


def timelines(
    spans: Spans, call_stack: Array | None, names: list[str], tracks: list[Track], stacks: StackBuilder
) -> tuple[dict[int, Timeline], Literal["exact", "def", "none"]]:
    """Each thread's stacks over time, and what their line numbers are worth."""
    by_track = runs(spans.track)
    parser = _Parser(stacks)
    found = {}
    for track, rows in by_track:
        if tracks[track].python:
            tree = _tree(spans, rows)
            path, samples = tree.paths(spans.name[rows])
            stack_of_path: list[int] = []
            for parent, name in zip(
                pick(path, tree.parent[samples]).tolist(), spans.name[rows][samples].tolist(), strict=True
            ):
                stack_of_path.append(parser.push(stack_of_path[parent] if parent >= 0 else NONE, names[name]))
            thread = tracks.index(tracks[track]._replace(python=False))
            found[thread] = _timeline(tree, np.array(stack_of_path, np.int32)[path])
    if found or call_stack is None:
        return found, "def" if found else "none"

    stack_of_text = np.full(len(names) + 1, NONE, np.int32)
    for text in np.unique(call_stack[call_stack >= 0]).tolist():
        stack_of_text[text] = parser.push_call_stack(names[text])
    for track, rows in by_track:
        stack = stack_of_text[call_stack[rows]]
        if (stack >= 0).any():
            tree = _tree(spans, rows)
            found[track] = _timeline(tree, pick(stack, tree.innermost(stack >= 0)))
    return found, "exact" if found else "none"


def _tree(spans: Spans, rows: slice) -> Nesting:
    return nest(spans.start[rows], spans.start[rows] + spans.duration[rows])


def _timeline(tree: Nesting, stack: Array) -> Timeline:
    times, innermost = tree.timeline(np.arange(len(stack), dtype=np.int32))
    stacks = pick(stack, innermost)
    changes = np.append(True, stacks[1:] != stacks[:-1])
    return Timeline(times[changes], stacks[changes])


class _Parser:
    def __init__(self, stacks: StackBuilder) -> None:
        self._stacks = stacks
        self._frames: dict[str, int] = {}
        self._module_paths: dict[int, str] = {}

    def push(self, parent: int, name: str) -> int:
        path = self._module_paths.get(parent, "")
        if name.startswith(MODULE_FRAME):
            own = name.removeprefix(MODULE_FRAME)
            # torch numbers instances of a class. Our own export gives whole paths.
            path = f"{path}.{own}".lstrip(".")[-_LONGEST_MODULE_PATH:] if _INSTANCE.fullmatch(own) else own
            row = self._stacks.push(parent, Frame("module", path))
        else:
            if name not in self._frames:
                self._frames[name] = self._stacks.number(_python_frame(name))
            row = self._stacks.push_number(parent, self._frames[name])
        self._module_paths[row] = path
        return row

    def push_call_stack(self, text: str) -> int:
        names = [name for name in text.split(";") if name.strip()]
        if len(names) > limits.SPAN_DEPTH:
            raise limits.too_deep("call stacks go", limits.SPAN_DEPTH)
        row = NONE
        for name in reversed(names):
            row = self.push(row, name.strip())
        return row


@memoized
def _python_frame(name: str) -> Frame:
    match = _FUNCTION.fullmatch(name) or viztracer.FUNCTION.fullmatch(name)
    if match is None:
        if not name.startswith("<built-in"):
            return Frame("python", name, role="user")
        return Frame("python", _BINDING_OWNER.sub("", _ADDRESS.sub("", name)), role="framework")
    role, path = roles.classify_stripped(match["path"], match["name"])
    meaning = int(Meaning.AWAITS_RUNTIME) if xla.BLOCKING_FRAME.search(name) else 0
    return Frame("python", match["name"], path, int(match["line"]), role, meaning=meaning)
