"""Finds the kernels that did the work of each operator with a cost."""

import numpy as np

from tracelamp.attribution.compiling import compiling
from tracelamp.model.arrays import NONE, Array, find, pick
from tracelamp.model.costs import UNTYPED_LIST, CostedSpans
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind, Trace, is_device_work, is_runtime_call

_MOST_FLOPS_A_NS = 200_000  # No CPU does 200 TFLOP/s.


def costed_spans(trace: Trace, parent: Array) -> CostedSpans:
    spans, costs = trace.spans, trace.costs
    if not is_device_work(spans.kind).any():
        # On a CPU, an operator over a list calls one for each tensor, whose type is known.
        is_typed = np.array([cost.dtype != UNTYPED_LIST for cost in costs.table], np.bool_)
        ops = _outermost(trace, costs.rows[is_typed[costs.cost]])
        ops = ops[~compiling(trace).holds(spans.start[ops])]  # Those ran on fake tensors.
        ops = ops[_ran_on_the_host(trace, ops)]
        return CostedSpans(ops, ops, _cost_of(trace, ops))
    kernels = np.flatnonzero(spans.kind == Kind.KERNEL).astype(np.int32)
    kernels = kernels[~(Meaning.COLLECTIVE | Meaning.TRANSFER).among(trace.meanings)[spans.name[kernels]]]
    call, cost = calls_around(trace, parent[kernels])
    # Some kernels state a cost of their own.
    call, cost = np.where(call == NONE, kernels, call), np.where(call == NONE, _cost_of(trace, kernels), cost)
    return CostedSpans(kernels[cost != NONE], call[cost != NONE], cost[cost != NONE])


def _ran_on_the_host(trace: Trace, ops: Array) -> Array:
    """An operator that only launched its work has no rate. Where launches went unrecorded, its speed gives it away."""
    spans = trace.spans
    flops = np.array([cost.flops for cost in trace.costs.table], np.float64)[_cost_of(trace, ops)]
    if (flops > _MOST_FLOPS_A_NS * np.maximum(spans.duration[ops], 1_000)).any():
        return np.zeros(len(ops), np.bool_)
    launching, _ = calls_around(trace, np.flatnonzero(is_runtime_call(spans.kind)))
    return ~np.isin(ops, launching)


def calls_around(trace: Trace, launches: Array) -> tuple[Array, Array]:
    """For each launch, the outermost operator around it that has a cost, and that cost. Or NONE."""
    spans, rows = trace.spans, trace.costs.rows
    ops = _outermost(trace, rows[spans.kind[rows] == Kind.OP])
    # Spans are sorted by thread and start, so the only candidate is the last one before.
    op = pick(ops, np.searchsorted(ops, launches, "right") - 1)
    is_inside = (spans.track[op] == spans.track[launches]) & (
        spans.start[launches] < spans.start[op] + spans.duration[op]
    )
    op[~is_inside] = NONE
    return op, _cost_of(trace, op)


def _cost_of(trace: Trace, rows: Array) -> Array:
    return pick(trace.costs.cost, find(trace.costs.rows, rows))


def _outermost(trace: Trace, rows: Array) -> Array:
    """An outer operator's cost includes those of the operators that it calls."""
    return rows[trace.spans.outermost(rows)]
