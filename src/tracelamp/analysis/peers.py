"""Which ranks share collectives, and which do the same work. A pipeline's stages are early or late by design."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tracelamp.analysis.clocks import Clocks, estimate
from tracelamp.analysis.links import Links, links
from tracelamp.common.findings import Finding, some_of
from tracelamp.loading.windows import Window
from tracelamp.measures.collectives import POINT_TO_POINT, Collectives, Matched
from tracelamp.measures.costed import CostedOps
from tracelamp.measures.measure import Selected
from tracelamp.model.arrays import Array
from tracelamp.model.owners import UNOWNED
from tracelamp.model.selection import Selection

_MOST_KINDS = 128
_SHARED = {"module": 0.8, "op": 0.8, "shape": 0.5}


@dataclass
class _Work:
    module: set[Hashable] = field(default_factory=set)
    op: set[Hashable] = field(default_factory=set)
    shape: set[Hashable] = field(default_factory=set)  # Of its matmuls and convolutions.
    messages: set[Hashable] = field(default_factory=set)  # How many it sends and receives in a step.


@dataclass
class Peers:
    windows: list[Window]
    matched: Matched
    kinds: dict[int, int]  # Empty where no collective was matched.
    findings: list[Finding]

    @cached_property
    def clocks(self) -> Clocks:
        return estimate(self.matched, len(self.windows))

    @cached_property
    def origins(self) -> Array:
        """Beside the windows, on one clock."""
        origins: Array = np.array([window.origin_ns for window in self.windows]) - self.clocks.sure_offset
        return origins

    @cached_property
    def links(self) -> Links:
        return links(list(self.windows), self.origins - self.origins.min(), self.matched)

    @cached_property
    def components(self) -> Array:
        """For each window, the lowest that collectives join it to."""
        return self.links.components(len(self.windows))

    @cached_property
    def position(self) -> dict[int, int]:
        """By a window's id."""
        return {id(window): at for at, window in enumerate(self.windows)}


def peers_of(windows: list[Window]) -> Peers | None:
    if len({window.rank for window in windows}) < 2:
        return None
    matched = Collectives.merge([Selected(window, Selection().admitted(window.steps)) for window in windows])
    kinds = _kinds(windows) if matched.count else {}
    findings = [Finding("collectives-unmatched", matched.unmatched)] if matched.unmatched else []
    if len(distinct := sorted(set(kinds.values()))) > 1:
        findings.append(Finding("ranks-unlike", len(distinct), f"like rank {some_of(distinct)}"))
    return Peers(windows, matched, kinds, findings)


def _kinds(windows: list[Window]) -> dict[int, int]:
    """Each rank's kind, named by its lowest rank."""
    works: dict[int, _Work] = {}
    for window in windows:
        _add(works.setdefault(window.rank, _Work()), window)
    coarse = _sorted_into(
        works, lambda one, other: one.messages == other.messages and _alike(one, other, "module", "op")
    )
    found: dict[int, int] = {}
    for kind in set(coarse.values()):
        fine = _sorted_into(
            {rank: works[rank] for rank in coarse if coarse[rank] == kind},
            lambda one, other: _alike(one, other, "shape"),
        )
        sizes = Counter(fine.values())
        # A rank with shapes all its own, as from longer inputs, may be the very one to find.
        found |= {rank: of if sizes[of] > 1 else sizes.most_common(1)[0][0] for rank, of in fine.items()}
    return found


def _add(work: _Work, window: Window) -> None:
    for key in ("module", "op"):
        numbers = np.unique(
            np.concatenate([window.owners[key][known.stack] for known in window.work.values()])
        )
        getattr(work, key).update({window.owners.names[at] for at in numbers.tolist()} - UNOWNED)
    work.shape.update(cost.shape for cost in window.measure(CostedOps).products)
    collectives = window.measure(Collectives)
    counts = Counter(collectives.kinds[at].op for at in collectives.kind.tolist())
    work.messages.update(
        (op, round(counts[op] / max(len(window.steps), 1))) for op in POINT_TO_POINT & counts.keys()
    )


def _alike(one: _Work, other: _Work, *keys: str) -> bool:
    """A straggler's extra work must not set it apart, so for operators it is the smaller set that counts."""
    for key in keys:
        ours, theirs = getattr(one, key), getattr(other, key)
        whole = min(len(ours), len(theirs)) if key == "op" else len(ours | theirs)
        if ours and theirs and len(ours & theirs) < whole * _SHARED[key]:
            return False
    return True


def _sorted_into(works: dict[int, _Work], alike: Callable[[_Work, _Work], bool]) -> dict[int, int]:
    firsts: list[int] = []
    found = {}
    for rank, work in works.items():
        found[rank] = next((first for first in firsts if alike(works[first], work)), rank)
        if found[rank] == rank and len(firsts) < _MOST_KINDS:
            firsts.append(rank)
    return found
