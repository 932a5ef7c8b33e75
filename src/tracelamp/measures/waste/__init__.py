"""Evidence for advice on a busy device: kernels that do more work than they need to, or use it badly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracelamp.measures.activity import Activity
from tracelamp.measures.kernel_calls import KernelCalls
from tracelamp.measures.measure import Selected
from tracelamp.measures.waste import sequences, sizes
from tracelamp.measures.waste.spotted import Example, Spotted
from tracelamp.model.arrays import NONE, Array, group, sum_by
from tracelamp.model.summary import Summary
from tracelamp.model.work import Tally, Work

_FINDERS = {
    "attention": sequences.manual_attention,
    "chains": sequences.elementwise_chains,
    "conversions": sequences.undone_conversions,
    "layouts": sequences.convolution_layouts,
    "misaligned": sizes.misaligned,
    "waves": sizes.partial_waves,
    "blocks": sizes.few_blocks,
}


@dataclass
class Wasted:
    # Its time is what the kernels take now, and its count how often the fault occurs. The sums are the `saved` time
    # and the `traffic` saved, in bytes.
    tally: Tally
    example: Example  # The call that loses the most, with its like.


@dataclass
class Waste:
    by_kind: dict[str, Wasted]

    @classmethod
    def of(cls, activity: Activity) -> "Waste":
        if not activity.devices or not len(activity.calls):
            return cls({})
        found, free = {}, np.ones(len(activity.calls), np.bool_)
        for kind, finder in _FINDERS.items():
            spotted = finder(activity.calls, free)
            if spotted.saved.any():
                found[kind] = _wasted(activity.calls, spotted)
            if kind == "attention":  # A fused kernel does away with whatever else is wrong in it.
                free = ~spotted.chosen
        return cls(found)

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> dict[str, list[tuple[Summary, Tally]]]:
        merged: dict[str, list[tuple[Summary, Tally]]] = {}
        for at in selection:
            for kind, wasted in at.window.measure(cls).by_kind.items():
                merged.setdefault(kind, []).append(
                    (at.window, wasted.tally.take(at.admitted[wasted.tally.work.step]))
                )
        return merged


def _wasted(calls: KernelCalls, spotted: Spotted) -> Wasted:
    """A call's saving is shared among its kernels, since a replay changes those."""
    attributed, spans = calls.attributed, calls.attributed.trace.spans
    chosen = spotted.chosen[calls.call_of_kernel] & (True if spotted.kernels is None else spotted.kernels)
    rows, call = calls.kernels[chosen], calls.call_of_kernel[chosen]
    time = spans.duration[rows]
    share = time / np.maximum(sum_by(call, time, len(calls))[call], 1)
    is_first = np.diff(call, prepend=NONE) != 0
    work = Work(
        attributed.stack[rows],
        np.zeros(len(rows), np.int8),
        attributed.step[rows],
        time,
        is_first & spotted.counted[call],
        spans.track[rows],
    )
    tally = Tally.of(work, saved=spotted.saved[call] * share, traffic=spotted.traffic[call] * share)
    return Wasted(tally, spotted.example(calls, _worst(calls, spotted.saved)))


def _worst(calls: KernelCalls, saved: Array) -> int:
    among = np.flatnonzero(saved)
    alike, _ = group(calls.cost[among], calls.attributed.trace.spans.name[calls.row[among]])
    among = among[alike == np.bincount(alike, saved[among]).argmax()]
    return int(among[saved[among].argmax()])
