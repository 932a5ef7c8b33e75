"""Links each backward node to the forward operator that made it."""

import numpy as np

from tracelamp.attribution.threads import stack_at
from tracelamp.model.arrays import NONE, Array, none, pick
from tracelamp.model.edges import EdgeKind
from tracelamp.model.trace import Kind, Trace


def backward_nodes(trace: Trace, parent: Array) -> tuple[Array, Array]:
    """The rows of backward nodes, and each one's forward operator or NONE.

    Where autograd wraps a node in a span of its own, the wrapper stands for both.
    """
    spans = trace.spans
    is_node, is_wrapper = np.zeros(len(trace.names), np.bool_), np.zeros(len(trace.names), np.bool_)
    for name, frame in trace.named_frames.items():
        is_node[name], is_wrapper[name] = frame.role == "backward", bool(frame.wraps)
    is_op = spans.kind == Kind.OP
    in_backward = is_node[spans.name] & is_op
    flows = trace.edges.of_kind(EdgeKind.BACKWARD)
    in_backward[flows.target] = True
    rows = np.flatnonzero(in_backward)
    wrapped = pick(is_wrapper, pick(spans.name, parent[rows]), False) & ~is_wrapper[spans.name[rows]]
    nodes = rows[~wrapped]

    forward = _by_sequence(trace, nodes, np.flatnonzero(is_op & ~in_backward & (spans.sequence >= 0)))
    # Sequence numbers are per thread, so a link that the file states is the safer one.
    stated, stated_forward = flows.target, flows.source
    stated = np.where(wrapped[np.searchsorted(rows, stated)], parent[stated], stated)
    at = np.minimum(np.searchsorted(nodes, stated), max(len(nodes) - 1, 0))
    forward[at[nodes[at] == stated]] = stated_forward[nodes[at] == stated]
    return nodes, forward


def calling_stacks(trace: Trace, times: Array, forward_tracks: Array) -> Array:
    """The Python stack that was waiting for backward work at each of those times, or NONE.

    That is a thread's that is inside `backward()` then. `forward_tracks` made the nodes that this work runs beside:
    their threads are asked first, and serve too where the stacks do not show that call.
    """
    stacks, found = trace.python_stacks, none(len(times))
    in_backward = stacks.nearest(stacks.ending_in(lambda frame: frame.role == "backward")) != NONE
    made = np.bincount(forward_tracks, minlength=len(trace.tracks))
    tracks = sorted(trace.timelines, key=lambda track: -made[track])
    for track in tracks:
        stack = stack_at(trace.timelines[track], times)
        found = np.where((found == NONE) & pick(in_backward, stack, False), stack, found)
    if tracks and made[tracks[0]] and not in_backward.any():
        return stack_at(trace.timelines[tracks[0]], times)
    return found


def _by_sequence(trace: Trace, nodes: Array, candidates: Array) -> Array:
    """Operators that make no node share the next one's number, so the last before backward is it."""
    if not len(nodes) or not len(candidates):
        return none(len(nodes))
    rows = np.concatenate([candidates, nodes])
    order = np.lexsort([trace.spans.start[rows], trace.spans.sequence[rows]])
    is_node = order >= len(candidates)
    latest = np.maximum.accumulate(np.where(is_node, NONE, np.arange(len(order))))
    found = pick(rows[order], latest[is_node])
    wanted = rows[order[is_node]]
    found[pick(trace.spans.sequence, found) != trace.spans.sequence[wanted]] = NONE
    forward = none(len(nodes))
    forward[order[is_node] - len(candidates)] = found
    return forward
