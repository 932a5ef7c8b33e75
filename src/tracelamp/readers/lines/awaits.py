"""Gives the time that an event loop waits to the `await` that it waits for."""

import numpy as np

from tracelamp.model.arrays import NONE, Array, group, pick
from tracelamp.model.stacks import StackBuilder
from tracelamp.readers.lines.replay import Replayed


def with_awaits(replayed: Replayed, builder: StackBuilder) -> Array:
    """The thread's stacks. A wait goes to the coroutine that is resumed next.

    Where some tasks call the model, only those count: a heartbeat would otherwise get every wait.
    """
    stack = replayed.stack
    if not replayed.resumes.any():
        return stack
    stacks = builder.build()
    waits = np.flatnonzero(pick(stacks.ending_in(lambda frame: frame.role == "select"), stack, False))
    resumes = np.flatnonzero(replayed.resumes)
    # A task is known by its outermost function, which runs where the loop waits.
    is_loop = np.isin(np.arange(len(stacks)), stacks.parent[stack[waits]])
    task = pick(stacks.frame, stacks.nearest(pick(is_loop, stacks.parent, False)))
    _, function = np.unique([f"{frame.path} {frame.name}" for frame in stacks.frames], return_inverse=True)
    task = pick(function, task)
    working = task[stacks.ending_in(lambda frame: frame.kind == "module") & (task != NONE)]
    of_working = resumes[np.isin(task[stack[resumes]], working)]
    resumes = of_working if len(of_working) else resumes
    following = np.searchsorted(resumes, waits)
    waits, following = waits[following < len(resumes)], following[following < len(resumes)]
    awaiting, wait = stack[resumes[following]], stacks.frame[stack[waits]]
    groups, samples = group(awaiting, wait)
    rows = list(map(builder.push_number, awaiting[samples].tolist(), wait[samples].tolist()))
    stack = stack.copy()
    stack[waits] = np.array(rows, np.int32)[groups]
    return stack
