"""A device's computation as calls: the kernels of one operator with a cost together, and each other kernel alone."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tracelamp.model.arrays import NONE, Array, group, pick, sum_by
from tracelamp.model.attributed import Attributed
from tracelamp.model.costs import Cost
from tracelamp.model.devices import Device
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind


class KernelCalls:
    """Columns beside the calls, by stream and time."""

    def __init__(self, attributed: Attributed) -> None:
        self.attributed, trace = attributed, attributed.trace
        spans, kernels = trace.spans, np.flatnonzero(trace.spans.kind == Kind.KERNEL)
        self.kernels = kernels = kernels[
            ~(Meaning.COLLECTIVE | Meaning.TRANSFER).among(trace.meanings)[spans.name[kernels]]
        ]
        call, cost = attributed.costed.of(kernels)
        call, samples = group(call)
        by_length, longest = np.argsort(spans.duration[kernels], kind="stable"), samples.copy()
        longest[call[by_length]] = by_length
        order = np.argsort(longest)
        self.call_of_kernel = np.argsort(order)[call]
        self.row, self.cost = (
            kernels[longest[order]],
            cost[longest[order]],
        )  # The row is its longest kernel's.
        self.time = sum_by(self.call_of_kernel, spans.duration[kernels], len(order))
        self.track, self.stack, self.step = (
            spans.track[self.row],
            attributed.stack[self.row],
            attributed.step[self.row],
        )
        self.costs = trace.costs.table
        if len(self.costs):
            self._settle_types()

    def __len__(self) -> int:
        return len(self.row)

    def _settle_types(self) -> None:
        """Only the kernels say whether float32 was multiplied as TF32, or what a list of tensors holds."""
        stated = self.any_kernel(Meaning.TF32_MATMUL) + 2 * self.any_kernel(Meaning.SIXTEEN_BIT)
        number, samples = group(self.cost, stated)
        pairs = zip(self.cost[samples].tolist(), stated[samples].tolist(), strict=True)
        typed = [
            None if at == NONE else self.costs[at].typed(is_tf32=says == 1, is_sixteen_bit=says > 1)
            for at, says in pairs
        ]
        self.costs = [cost for cost in typed if cost]
        self.cost = np.where(
            self.cost == NONE, NONE, np.cumsum([bool(cost) for cost in typed], dtype=np.int32)[number] - 1
        )

    def any_kernel(self, meaning: Meaning) -> Array:
        found = np.zeros(len(self), np.bool_)
        found[self.call_of_kernel[self.kernels_meaning(meaning)]] = True
        return found

    def kernels_meaning(self, meaning: Meaning) -> Array:
        """Beside `kernels`."""
        trace = self.attributed.trace
        found: Array = meaning.among(trace.meanings)[trace.spans.name[self.kernels]]
        return found

    def under(self, meaning: Meaning) -> Array:
        """Whether its kernel has that meaning, or an operator around its launch does."""
        stacks, wanted = self.attributed.stacks, int(meaning)
        found: Array = (
            stacks.nearest(stacks.ending_in(lambda frame: bool(frame.meaning & wanted)))[self.stack] != NONE
        )
        return found

    def are(self, key: str, *names: str) -> Array:
        found: Array = np.any([self.attributed.owners.are(key, name) for name in names], axis=0)[self.stack]
        return found

    def of_cost(self, value: Callable[[Cost], float]) -> Array:
        """0 for a call with no cost."""
        return pick(np.array(list(map(value, self.costs)), np.float64), self.cost, 0)

    def of_device(self, value: Callable[[Device], float]) -> Array:
        trace = self.attributed.trace
        column: Array = np.array([value(trace.device_of(at)) for at in range(len(trace.tracks))], np.float64)[
            self.track
        ]
        return column

    @cached_property
    def bytes(self) -> Array:
        return self.of_cost(lambda cost: cost.bytes)

    def time_to_move(self, moved: Array) -> Array:
        """At the memory's peak. 0 where that is unknown."""
        return _quotient(moved, self.of_device(lambda device: device.peak.bandwidth if device.peak else 0))

    @cached_property
    def time_to_compute(self) -> Array:
        """At the peak for its type. 0 where either is unknown."""
        number, samples = group(self.cost, self.track)
        peaks = (self.attributed.trace.device_of(track).peak for track in self.track[samples].tolist())
        rates = [
            (self.costs[at].peak_flops(peak) or 0) if peak and at != NONE else 0
            for at, peak in zip(self.cost[samples].tolist(), peaks, strict=True)
        ]
        return _quotient(self.of_cost(lambda cost: cost.flops * 1e9), np.array(rates, np.float64)[number])

    @cached_property
    def above_limit(self) -> Array:
        """What each would save at the device's limit. All of its time where that is unknown."""
        saved: Array = np.maximum(
            self.time - np.maximum(self.time_to_compute, self.time_to_move(self.bytes)), 0
        )
        return saved


def _quotient(amount: Array, rate: Array) -> Array:
    return np.where(rate > 0, amount / np.where(rate > 0, rate, 1), 0)
