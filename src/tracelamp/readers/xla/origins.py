"""Turns what XLA knows of a thunk's origin into a stack: source lines, program, name scope, operation."""

import re
from dataclasses import dataclass, field

from tracelamp.common import roles
from tracelamp.model.arrays import NONE
from tracelamp.model.owners import NO_LINE
from tracelamp.model.stacks import BACKWARD, INFERRED, Frame, StackBuilder
from tracelamp.readers import dialects
from tracelamp.readers.dialects import xla
from tracelamp.readers.xla.hlo import Origin, Place

# A slash inside brackets, as in `jit(a/b)` or `einsum[…/…]`, does not end a part.
_PARTS = re.compile(r"(?:\([^()]*(?:\([^()]*(?:\([^()]*\)[^()]*)*\)[^()]*)*\)|\[[^\[\]]*\]|[^/])+")
_SOURCE_LINE = re.compile(r"(.+?):(\d{1,9})(?::\d+)?")
_PROGRAM_NUMBER = re.compile(r"\(\d+\)$")
_MOST_OP_NAME = 4000


def places(source: str) -> tuple[Place, ...]:
    """From a `source` or `source_stack` stat: lines of `path:line[:column]`, the innermost last."""
    matches = (_SOURCE_LINE.fullmatch(line) for line in source.splitlines())
    return tuple(Place(match[1], "", int(match[2])) for match in matches if match)


def program_name(module: str) -> str:
    return _PROGRAM_NUMBER.sub("", module)


@dataclass
class Origins:
    stacks: StackBuilder
    working_folder: str = ""
    _frames: dict[Place, Frame] = field(default_factory=dict)

    def stack(self, program: str, origin: Origin, nameless: str, category: str) -> int:
        """`nameless` is the operation to show where the origin has none. `category` is the one that XLA states."""
        stacks, row = self.stacks, NONE
        if program:
            row = stacks.push(row, Frame("program", program_name(program)))
        for place in origin.stack:
            row = stacks.push(row, self._frame(place))
        scopes, op = split(origin.op_name)
        for count in range(len(scopes)):
            row = stacks.push(row, Frame("module", "/".join(scopes[: count + 1]), role="scope"))
        is_backward = bool(xla.BACKWARD.search(origin.op_name))
        if is_backward:
            row = stacks.push(row, BACKWARD)
        if origin.inferred:
            row = stacks.push(row, INFERRED)
        if not op:
            return stacks.push(row, Frame("unowned", nameless, category=category))
        phase = "" if is_backward else xla.phase(origin.op_name, [place.path for place in origin.stack])
        return stacks.push(
            row, Frame("op", op, role=phase, category=category or dialects.category_of(op, False))
        )

    def line(self, origin: Origin) -> str:
        frames = [self._frame(place) for place in origin.stack]
        if not frames:
            return NO_LINE
        owner = frames[roles.owning_index([frame.role for frame in frames])]
        return f"{owner.path}:{owner.line}"

    def _frame(self, place: Place) -> Frame:
        if place not in self._frames:
            role, path = roles.classify(place.path, place.function)
            path = path.removeprefix(self.working_folder) if role == "user" else path
            self._frames[place] = Frame("python", place.function or "?", path, place.line, role)
        return self._frames[place]


def split(op_name: str) -> tuple[list[str], str]:
    """The name scopes without JAX's transformations, and the operation."""
    # TensorFlow appends the operation's type after a colon, and xprof an empty one.
    name, colon, op_type = op_name[:_MOST_OP_NAME].partition(";")[0].rpartition(":")
    if not colon or not re.fullmatch(r"\w*", op_type) or name.endswith(":"):
        name, op_type = op_name[:_MOST_OP_NAME].partition(";")[0], ""
    *parts, last = _PARTS.findall(name) or [""]
    scopes = []
    for part in parts:
        while wrapped := xla.TRANSFORM.fullmatch(part):
            part = wrapped[1]
        if part and not xla.NOT_A_SCOPE.fullmatch(part):
            scopes.append(part)
    return scopes, op_type or last.partition("[")[0] or last
