"""Reads the owners (operator, line, module, phase) off each stack."""

from array import array
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tracelamp.common.memo import memoized
from tracelamp.common.roles import takes_over
from tracelamp.model.arrays import NONE, Interner
from tracelamp.model.categories import COMPOSITE
from tracelamp.model.meanings import Meaning
from tracelamp.model.owners import (
    COMPILING,
    NO_CALL,
    NO_FUNCTION,
    NO_KERNEL,
    NO_LAUNCH,
    NO_LINE,
    NO_MODULE,
    NO_OP,
    NO_PROGRAM,
    NO_RANGE,
    OUR_OWN,
    OWNER_KEYS,
    PYTHON,
    Owners,
)
from tracelamp.model.stacks import Frame, Stacks

# In place of a role: backward work keeps its forward operator's line, whatever Python runs below it.
_FORWARD_LINE = "forward line"
_TABLES_KEPT, _MOST_STACKS_KEPT = 16, 50_000


class _State(NamedTuple):
    op: str = PYTHON
    kernel: str = NO_KERNEL
    line: str = NO_LINE
    function: str = NO_FUNCTION
    module: str = NO_MODULE
    phase: str = "other"
    program: str = NO_PROGRAM
    link: str = NO_LINE  # How the line is known.
    category: str = "other"
    range: str = NO_RANGE
    call: str = NO_CALL
    line_role: str = ""  # Of the frame that gave the line.


def owners_of(stacks: Stacks) -> Owners:
    parent, frame = (column.astype(np.int32).tobytes() for column in (stacks.parent, stacks.frame))
    read = _owners if len(stacks.parent) <= _MOST_STACKS_KEPT else _owners.__wrapped__
    return read(tuple(stacks.frames), parent, frame)


@lru_cache(maxsize=_TABLES_KEPT)
def _owners(frames: tuple[Frame, ...], parents: bytes, frame_numbers: bytes) -> Owners:
    """Ranks of one job repeat their stacks, so a worker reads each table of them once."""
    states: Interner[_State] = Interner()
    listed = [_State()]
    states[listed[0]]
    transitions: dict[tuple[int, int], int] = {}
    state_of_stack: list[int] = []
    for parent, frame in zip(array("i", parents), array("i", frame_numbers), strict=True):
        key = (0 if parent == NONE else state_of_stack[parent], frame)
        if key not in transitions:
            entered = _entering(listed[key[0]], frames[frame])
            transitions[key] = states[entered]
            if transitions[key] == len(listed):
                listed.append(entered)
        state_of_stack.append(transitions[key])
    names: Interner[str] = Interner()
    rows = np.array(state_of_stack, np.int32)
    columns = {key: names.numbers(map(attrgetter(key), listed))[rows] for key in OWNER_KEYS}
    return Owners(list(names), columns)


@memoized
def _entering(outer: _State, frame: Frame) -> _State:
    if frame.kind == "python":
        if frame.role == "backward":
            outer = outer._replace(phase="backward")
        elif frame.role == "generated" and outer.line_role == _FORWARD_LINE:
            outer = outer._replace(line_role="framework")  # One backward node has the kernels of many lines.
        elif frame.role == "compile":
            outer = outer._replace(op=COMPILING)
        if not frame.path or outer.line_role == _FORWARD_LINE or not takes_over(frame.role, outer.line_role):
            return outer
        line, function = f"{frame.path}:{frame.line}", f"{frame.name} ({frame.path})"
        return outer._replace(line=line, function=function, link="direct", line_role=frame.role)
    if frame.kind == "program":
        return outer._replace(program=frame.name)
    if frame.kind == "inferred":
        return outer._replace(link="inferred")
    if frame.kind == "module" and frame.role == "scope":
        return outer._replace(module=frame.name)
    if frame.kind == "module":
        # A module called during backward is a checkpoint running forward again, on lines of its own.
        role = "" if outer.line_role == _FORWARD_LINE else outer.line_role
        return outer._replace(module=frame.name, phase=_phase(outer, "forward"), line_role=role)
    if frame.kind == "backward":
        role = _FORWARD_LINE if outer.line_role else ""
        return outer._replace(op=PYTHON, phase="backward", line_role=role)
    if frame.kind == "kernel":
        op = NO_OP if outer.op == PYTHON else outer.op
        return outer._replace(
            kernel=frame.name, op=op, category=_kernel_category(outer, frame), call=frame.call or NO_CALL
        )
    if outer.op == COMPILING or frame.meaning & Meaning.COMPILE:  # Operators in there run on fake tensors.
        return outer._replace(op=COMPILING, range=frame.name if frame.kind == "annotation" else outer.range)
    if frame.kind == "runtime" and outer.call == NO_CALL:  # A driver call inside it is its own doing.
        outer = outer._replace(call=frame.name)
    if frame.kind == "annotation":
        outer = outer._replace(range=frame.name)
    if frame.category and outer.category not in (*COMPOSITE, "communication"):
        outer = outer._replace(category=frame.category)
    if frame.name in (NO_LAUNCH, OUR_OWN) and frame.kind == "unowned":
        return outer._replace(op=frame.name, line=frame.name, function=frame.name, module=frame.name)
    if frame.is_kernel:
        outer = outer._replace(kernel=frame.name)
    phase = _phase(outer, frame.role)
    if phase == "optimizer" and frame.category and outer.category != "communication":
        outer = outer._replace(category="optimizer")
    return outer._replace(op=frame.name if frame.kind in ("op", "unowned") else outer.op, phase=phase)


def _kernel_category(outer: _State, kernel: Frame) -> str:
    """The operator says what a kernel is for: a convolution may run a matmul's kernel. Else the kernel's name does."""
    if kernel.category == "communication":
        return "communication"
    if kernel.meaning & (Meaning.COPY | Meaning.TRANSFER):
        return "copy"
    if outer.phase == "optimizer":
        return "optimizer"
    if outer.category in (*COMPOSITE, "matmul"):
        return outer.category
    return kernel.category or ("other" if outer.category == "communication" else outer.category)


def _phase(outer: _State, entered: str) -> str:
    """The inner phase wins, since an optimizer's closure holds the others. But transforms and
    recomputation are not the forward pass."""
    keeps_outer = not entered or (entered == "forward" and outer.phase in ("data", "backward"))
    return outer.phase if keeps_outer else entered
