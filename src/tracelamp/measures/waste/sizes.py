"""Waste that shows in one kernel's sizes: those of its matrices, and of its grid."""

import re
from math import prod

import numpy as np

from tracelamp.measures.kernel_calls import KernelCalls
from tracelamp.measures.waste.spotted import Spotted
from tracelamp.model.arrays import NONE, Array
from tracelamp.model.intervals import Intervals
from tracelamp.model.meanings import Meaning

# However many blocks it has, no kernel takes much less.
_SHORTEST_KERNEL_NS = 10_000
_FAR_FROM_ITS_LIMIT = 0.5
_MOSTLY_EMPTY = 0.5


def misaligned(calls: KernelCalls, free: Array) -> Spotted:
    """float32 without tensor cores needs no alignment, and has a rule of its own."""
    by_size = calls.of_cost(lambda cost: cost.misaligned > 0 and cost.dtype not in ("float32", "float64")) > 0
    is_misaligned = np.where(calls.cost == NONE, calls.any_kernel(Meaning.MISALIGNED), by_size)
    is_slow = (calls.above_limit > _FAR_FROM_ITS_LIMIT * calls.time) & ~calls.any_kernel(Meaning.FP32_MATMUL)
    chosen = free & is_misaligned & is_slow & calls.are("category", "matmul")
    return Spotted.of(chosen, np.minimum(calls.above_limit, calls.time - _SHORTEST_KERNEL_NS))


def partial_waves(calls: KernelCalls, free: Array) -> Spotted:
    """A matmul's tiles take equally long, so it lasts for whole rounds of one tile on each processor."""
    blocks, processors = _blocks(calls), calls.of_device(lambda device: device.processors or np.inf)
    waves = blocks / processors
    is_partial = (waves > 1) & (waves % 1 > 0) & (waves % 1 < _MOSTLY_EMPTY)
    # A few processors can keep memory busy.
    is_arithmetic = calls.time_to_compute >= calls.time_to_move(calls.bytes)
    return _underfilled(
        calls, free & is_partial & is_arithmetic & calls.are("category", "matmul"), blocks, waves
    )


def few_blocks(calls: KernelCalls, free: Array) -> Spotted:
    blocks = _blocks(calls)
    waves = blocks / calls.of_device(lambda device: device.processors or np.inf)
    return _underfilled(calls, free & (waves > 0) & (waves < _MOSTLY_EMPTY), blocks, waves)


def _underfilled(calls: KernelCalls, chosen: Array, blocks: Array, waves: Array) -> Spotted:
    """Idle processors are no loss while another stream's kernel has them."""
    spans, rows = calls.attributed.trace.spans, calls.row
    start, alone = spans.start[rows], spans.duration[rows]
    tracks = calls.attributed.trace.tracks
    for track in np.unique(calls.track[chosen]).tolist():
        beside = [
            at for at, known in enumerate(tracks) if known.device == tracks[track].device and at != track
        ]
        others, own = (
            calls.kernels[np.isin(spans.track[calls.kernels], beside)],
            chosen & (calls.track == track),
        )
        running = Intervals.of(spans.start[others], spans.start[others] + spans.duration[others])
        alone[own] -= running.within(start[own], start[own] + alone[own])
    empty = 1 - waves / np.maximum(np.ceil(waves), 1)
    saved = np.minimum(np.minimum(alone * empty, alone - _SHORTEST_KERNEL_NS), calls.above_limit)
    spotted = Spotted.of(chosen & (saved > 0), saved)
    spotted.blocks = blocks
    spotted.kernels = calls.kernels == rows[calls.call_of_kernel]
    return spotted


def _blocks(calls: KernelCalls) -> Array:
    """Of each call's longest kernel. 0 where the trace does not say."""
    attributes = calls.attributed.trace.attributes
    _, first, which = np.unique(attributes.sets_of(calls.row), return_index=True, return_inverse=True)
    grids = (re.findall(r"\d{1,10}", grid)[:3] for grid in attributes.text("grid", calls.row[first]))
    blocks: Array = np.array([prod(map(float, grid)) if grid else 0 for grid in grids])[which]
    return blocks
