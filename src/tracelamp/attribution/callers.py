"""On a GPU, backward runs on a thread of autograd's. The ranges that the calling thread has open own that work too."""

import numpy as np

from tracelamp.attribution.threads import Thread
from tracelamp.model.arrays import NONE, Array, none, pick
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind, Trace, is_runtime_call

_NEARLY_ALL = 0.9


def calling_ranges(trace: Trace, thread: Thread, main: Thread, has_nodes: bool) -> Array:
    """Beside the thread's spans: for an outermost one, the row of the main thread's range around it, or NONE."""
    spans, found = trace.spans, none(len(thread.python))
    roots = np.flatnonzero(thread.tree.parent == NONE)
    if thread is main or not len(roots) or not (has_nodes or is_runtime_call(spans.kind[thread.rows]).any()):
        return found
    kind, start = spans.kind[main.rows], thread.tree.start[roots]
    # Nsight does not tell ranges from operators.
    is_range = (kind == Kind.ANNOTATION) | (
        (kind == Kind.OP)
        & ~(Meaning.BUILT_IN | Meaning.JIT_CALL).among(trace.meanings)[spans.name[main.rows]]
    )
    changes, innermost = main.tree.timeline(np.arange(len(kind), dtype=np.int32))
    around = pick(
        main.tree.innermost(is_range), pick(innermost, np.searchsorted(changes, start, "right") - 1)
    )
    inside = pick(main.tree.end, around) >= thread.tree.end[roots]
    if has_nodes or _is_waited_for(main, start, inside):
        found[roots[inside]] = around[inside] + main.rows.start
    return found


def _is_waited_for(main: Thread, start: Array, inside: Array) -> bool:
    """With no backward nodes in the trace, autograd's thread is one that works only while the main one stands still."""
    undisturbed = np.diff(np.searchsorted(main.tree.start, start)) == 0
    return len(start) > 1 and bool(inside.mean() >= _NEARLY_ALL and undisturbed.mean() >= _NEARLY_ALL / 2)
