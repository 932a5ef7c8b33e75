"""Reads the owners (operator, line, module, phase) off each stack."""

from typing import NamedTuple

import numpy as np

from tracelamp.common.memo import remembered
from tracelamp.common.roles import LINE_WORTH
from tracelamp.model import owned
from tracelamp.model.arrays import NONE, Array, Interner
from tracelamp.model.stacks import Frame, Stacks

_BEYOND_ANY = 4


class _Owners(NamedTuple):
    op: str = owned.PYTHON
    kernel: str = owned.NO_KERNEL
    line: str = owned.NO_LINE
    function: str = owned.NO_FUNCTION
    module: str = owned.NO_MODULE
    phase: str = "other"
    program: str = owned.NO_PROGRAM
    link: str = owned.NO_LINE  # How the line is known.
    line_worth: int = 0


def owners_of(stacks: Stacks) -> tuple[list[str], dict[str, Array]]:
    """The owners' names, and for each key a column beside `stacks` that indexes them."""
    states: Interner[_Owners] = Interner()
    listed = [_Owners()]
    states[listed[0]]
    transitions: dict[tuple[int, int], int] = {}
    state_of_stack: list[int] = []
    for parent, frame in zip(stacks.parent.tolist(), stacks.frame.tolist(), strict=True):
        key = (0 if parent == NONE else state_of_stack[parent], frame)
        if key not in transitions:
            entered = _entering(listed[key[0]], stacks.frames[frame])
            transitions[key] = states[entered]
            if transitions[key] == len(listed):
                listed.append(entered)
        state_of_stack.append(transitions[key])
    names: Interner[str] = Interner()
    rows = np.array(state_of_stack, np.int32)
    columns = {key: names.numbers(getattr(state, key) for state in listed)[rows] for key in owned.OWNER_KEYS}
    return list(names), columns


@remembered
def _entering(outer: _Owners, frame: Frame) -> _Owners:
    if frame.kind == "python":
        if frame.role == "backward":
            outer = outer._replace(phase="backward")
        worth = LINE_WORTH.get(frame.role, 0)
        if not frame.path or not worth or worth < outer.line_worth:
            return outer
        line, function = f"{frame.path}:{frame.line}", f"{frame.name} ({frame.path})"
        return outer._replace(line=line, function=function, link="direct", line_worth=worth)
    if frame.kind == "program":
        return outer._replace(program=frame.name)
    if frame.kind == "inferred":
        return outer._replace(link="inferred")
    if frame.kind == "module" and frame.role == "scope":
        return outer._replace(module=frame.name)
    if frame.kind == "module":
        # A module called during backward is a checkpoint running forward again, on lines of its own.
        worth = 0 if outer.line_worth == _BEYOND_ANY else outer.line_worth
        return outer._replace(module=frame.name, phase=_phase(outer, "forward"), line_worth=worth)
    if frame.kind == "backward":
        worth = _BEYOND_ANY if outer.line_worth else 0
        return outer._replace(op=owned.PYTHON, phase="backward", line_worth=worth)
    if frame.kind == "kernel":
        return outer._replace(kernel=frame.name, op=owned.NO_OP if outer.op == owned.PYTHON else outer.op)
    if frame.name == owned.NO_LAUNCH and frame.kind == "unowned":
        return outer._replace(op=frame.name, line=frame.name, function=frame.name, module=frame.name)
    if frame.is_kernel:
        outer = outer._replace(kernel=frame.name)
    return outer._replace(
        op=frame.name if frame.kind in ("op", "unowned") else outer.op, phase=_phase(outer, frame.role)
    )


def _phase(outer: _Owners, entered: str) -> str:
    """The inner phase wins, since an optimizer's closure holds the others. But transforms and
    recomputation are not the forward pass."""
    keeps_outer = not entered or (entered == "forward" and outer.phase in ("data", "backward"))
    return outer.phase if keeps_outer else entered
