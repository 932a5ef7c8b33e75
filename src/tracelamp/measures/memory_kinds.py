"""Tells what each block of memory is for, by when it was allocated and freed."""

import numpy as np

from tracelamp.common.runfolder import MEMORY_KINDS
from tracelamp.model.arrays import Array
from tracelamp.model.attributed import Attributed
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import LiveTensor, MemoryEvents
from tracelamp.model.work import Work

_NEVER = 2**62


def kinds_of(
    attributed: Attributed, events: MemoryEvents, owners: Work, ended_at: Array, listed: dict[int, LiveTensor]
) -> Array:
    """Beside one allocator's events: an index into MEMORY_KINDS. `listed` has the tensors alive at the end."""
    trace, is_allocation, survives = attributed.trace, events.bytes > 0, ended_at == len(events)
    freed = np.append(events.time, _NEVER)[ended_at]
    in_backward, in_update = (
        attributed.owners.are("phase", at)[owners.stack] for at in ("backward", "optimizer")
    )
    updates = trace.spans.start[Meaning.OPTIMIZER_STEP.among(trace.meanings)[trace.spans.name]]

    def outlives_the_next(times: Array) -> Array:
        times = np.append(np.sort(times), _NEVER)
        reached: Array = freed >= times[np.searchsorted(times, events.time)]
        return reached

    after_backward = np.append(events.time[is_allocation & ~in_backward], updates)
    backward = events.time[is_allocation & in_backward]
    is_stale = survives & (owners.step >= 0) & (owners.step < len(trace.steps) - 1)
    is_needed = outlives_the_next(backward) & (events.time < backward.max(initial=-1))
    rules = {
        "gradients": in_backward & outlives_the_next(after_backward),
        "optimizer": in_update & survives & (not listed),
        "unknown": is_stale | (survives & (in_update | ~is_needed)),
        "activations": ~in_backward & ~in_update & is_needed,
    }
    kinds = np.select(
        list(rules.values()), list(map(MEMORY_KINDS.index, rules)), MEMORY_KINDS.index("temporary")
    )
    for row in np.flatnonzero(survives & is_allocation).tolist() if listed else ():
        known = listed.get(int(events.address[row]))
        if known and known.kind in MEMORY_KINDS[:-1]:
            kinds[row] = MEMORY_KINDS.index(known.kind)
    return kinds
