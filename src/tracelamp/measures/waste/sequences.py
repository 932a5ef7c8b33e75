"""Waste that shows in the order of a stream's kernels. A trace does not say which tensor feeds which, so sizes do."""

import numpy as np

from tracelamp.measures.kernel_calls import KernelCalls
from tracelamp.measures.waste.spotted import Spotted
from tracelamp.model.arrays import NONE, Array, Interner, group, pick
from tracelamp.model.meanings import Meaning

# Between attention's two products there are a scale, a mask, casts and dropout.
_MOST_BETWEEN_PRODUCTS = 16
_SHORTEST_CHAIN, _SHORTEST_WITHOUT_SHAPES = 2, 3


def manual_attention(calls: KernelCalls, free: Array) -> Spotted:
    """A batched product, a softmax and another product. A fused kernel never writes the scores out."""
    is_softmax = calls.under(Meaning.SOFTMAX)
    others = np.flatnonzero(~calls.are("category", "elementwise", "reduction"))
    softmax = np.flatnonzero(is_softmax)
    at = np.searchsorted(others, softmax)
    # Backward has a product more on either side.
    earlier, before, after, later = (
        pick(np.append(others, NONE), np.clip(at + shift, NONE, len(others))) for shift in (-2, -1, 0, 1)
    )
    is_product = (
        calls.under(Meaning.BATCHED_PRODUCT) & calls.are("category", "matmul") if len(softmax) else is_softmax
    )
    size = calls.of_cost(lambda cost: cost.output_elements)

    def is_its_product(positions: Array) -> Array:
        is_near = np.abs(positions - softmax) <= _MOST_BETWEEN_PRODUCTS
        found: Array = (
            pick(is_product, positions, False) & (calls.track[positions] == calls.track[softmax]) & is_near
        )
        return found

    # Attention with a sink has a score more in each row than its first product made.
    is_of_its_size = np.abs(size[before] - size[softmax]) <= size[softmax] / 8
    found = (
        is_its_product(before)
        & is_its_product(after)
        & (is_of_its_size | (size[before] * size[softmax] == 0))
    )
    is_backward = calls.are("phase", "backward")[softmax]
    first = np.where(is_backward & is_its_product(earlier), earlier, before)[found]
    last = np.where(is_backward & is_its_product(later), later, after)[found]
    edges = np.bincount(first, minlength=len(calls) + 1) - np.bincount(last + 1, minlength=len(calls) + 1)
    chosen = np.cumsum(edges)[:-1] > 0

    # What stays is the products' arithmetic, and the traffic of queries, keys, values and results.
    nearest = pick(softmax[found], np.searchsorted(first, np.arange(len(calls)), "right") - 1)
    scores = pick(size, nearest, 0) * calls.of_cost(
        lambda cost: cost.output_bytes / max(cost.output_elements, 1)
    )
    kept = np.where(is_product, np.maximum(calls.bytes - scores, 0), 0)
    least = np.where(
        calls.time_to_compute > 0, np.maximum(calls.time_to_compute, calls.time_to_move(kept)), calls.time
    )
    return Spotted.of(chosen, calls.time - least * is_product, calls.bytes - kept, is_softmax)


def elementwise_chains(calls: KernelCalls, free: Array) -> Spotted:
    """Kernels in a row, each of which could take its input from the one before without a trip through memory."""
    spans = calls.attributed.trace.spans
    is_eager = ~calls.any_kernel(Meaning.GENERATED) & (spans.stack[calls.row] == NONE)
    fusible = (
        free
        & is_eager
        & calls.are("category", "elementwise", "reduction")
        & ~calls.under(Meaning.FUSED_UPDATE)
    )
    has_shapes = (calls.cost != NONE).any()
    fusible &= (
        calls.cost != NONE
        if has_shapes
        else np.isin(spans.name[calls.row], list(calls.attributed.trace.kernel_categories))
    )
    follows = np.append(
        False, fusible[1:] & fusible[:-1] & (np.diff(calls.track) == 0) & (np.diff(calls.step) == 0)
    )
    follows &= _feeds(calls, follows) if has_shapes else True
    chain = np.cumsum(~follows) - 1
    length = np.bincount(chain)[chain]
    if has_shapes:
        # A result that the next one takes is neither written nor read.
        unwritten = np.where(np.append(follows[1:], False), calls.of_cost(lambda cost: cost.output_bytes), 0)
        traffic = np.minimum(unwritten + np.append(0, unwritten[:-1]), calls.bytes)
        least = calls.time_to_move(calls.bytes - traffic)
        least = np.where(
            calls.time_to_move(calls.bytes) > 0,
            least,
            calls.time * (1 - traffic / np.maximum(calls.bytes, 1)),
        )
        return Spotted.of(length >= _SHORTEST_CHAIN, calls.time - least, traffic, ~follows)
    # One kernel run over and over is a loop over tensors. The fused kernel is taken to be as long as the longest.
    varies = np.bincount(chain, follows & (np.diff(spans.name[calls.row], prepend=NONE) != 0))[chain] > 0
    longest = np.maximum.reduceat(calls.time, np.flatnonzero(~follows))[chain]
    saved = calls.time * (1 - longest / np.maximum(np.bincount(chain, calls.time)[chain], 1))
    return Spotted.of((length >= _SHORTEST_WITHOUT_SHAPES) & varies, saved, counted=~follows)


def _feeds(calls: KernelCalls, among: Array) -> Array:
    """Whether each has an input of the size of the result before it."""
    at, feeds = np.flatnonzero(among), np.zeros(len(calls), np.bool_)
    pair, samples = group(calls.cost[at - 1], calls.cost[at])
    pairs = zip(calls.cost[at[samples] - 1].tolist(), calls.cost[at[samples]].tolist(), strict=True)
    feeds[at] = np.array(
        [calls.costs[one].output_elements in calls.costs[other].input_elements for one, other in pairs],
        np.bool_,
    )[pair]
    return feeds


def undone_conversions(calls: KernelCalls, free: Array) -> Spotted:
    """Copies to another type or layout, as many as there are of the same size back again.

    Both must be in one phase: mixed precision casts weights in forward and their gradients back in backward.
    """
    kinds = Interner[tuple[object, ...]]()
    kind = calls.of_cost(
        lambda cost: kinds[cost.output_elements, frozenset(cost.converts)] + 1 if cost.converts else 0
    )
    is_back = calls.of_cost(lambda cost: cost.converts > cost.converts[::-1]).astype(np.int8)
    at = np.flatnonzero((kind > 0) & free & calls.are("category", "elementwise"))
    alike, samples = group(
        kind[at].astype(np.int64), calls.step[at], calls.attributed.owners["phase"][calls.stack[at]]
    )
    counts = np.bincount(2 * alike + is_back[at], minlength=2 * len(samples)).reshape(-1, 2)
    paired = np.zeros(len(calls))
    paired[at] = counts.min(axis=1)[alike] / counts[alike, is_back[at]]
    return Spotted.of(paired > 0, calls.time * paired, calls.bytes * paired)


def convolution_layouts(calls: KernelCalls, free: Array) -> Spotted:
    """A library turns a convolution's inputs into the layout that its kernel wants, and the result back."""
    kernels = calls.kernels_meaning(Meaning.LAYOUT)
    time = np.bincount(calls.call_of_kernel, kernels * calls.attributed.trace.spans.duration[calls.kernels])
    spotted = Spotted.of((time > 0) & calls.are("category", "convolution"), time)
    spotted.kernels = kernels
    return spotted
