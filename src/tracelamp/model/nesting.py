"""Nests spans without recursion, so that the depth of the input does not matter."""

from dataclasses import dataclass

import numpy as np

from tracelamp.common import limits
from tracelamp.model.arrays import NONE, Array, group, none, pick, runs, stable_order, sum_by

_MOST_JUMPS = 64


@dataclass
class Nesting:
    """Spans of one track as a tree. Rows are in pre-order, as sorted by start and then longest first."""

    start: Array
    # Where a span overlaps a later one that it does not contain, it ends as that one starts.
    end: Array
    after: Array  # The first later row that is not a descendant.
    depth: Array
    parent: Array
    levels: list[Array]  # The rows at each depth.

    def timeline(self, rows: Array) -> tuple[Array, Array]:
        """When the innermost span changes, and to which. `rows` must include their ancestors."""
        opens = 2 * rows.astype(np.int64) - self.depth[rows]
        closes = opens + 2 * (self.after[rows] - rows) - 1
        order = np.argsort(np.concatenate([opens, closes]), kind="stable")
        times = np.concatenate([self.start[rows], self.end[rows]])[order]
        return times, np.concatenate([rows, self.parent[rows]])[order]

    def self_times(self) -> Array:
        """Each span's length less its children's."""
        length, nested = self.end - self.start, self.parent >= 0
        own: Array = length - sum_by(self.parent[nested], length[nested], len(length))
        return own

    def outermost(self, chosen: Array) -> Array:
        """For each row, the outermost chosen span among itself and its ancestors, or NONE."""
        return self._spread(chosen, keep_outer=True)

    def innermost(self, chosen: Array) -> Array:
        return self._spread(chosen, keep_outer=False)

    def _spread(self, chosen: Array, keep_outer: bool) -> Array:
        found = np.where(chosen, np.arange(len(chosen), dtype=np.int32), np.int32(NONE))
        for level in self.levels[1:]:
            rows = level if keep_outer else level[~chosen[level]]
            inherited = found[self.parent[rows]]
            found[rows] = np.where(inherited >= 0, inherited, found[rows])
        return found

    def paths(self, labels: Array) -> tuple[Array, Array]:
        """Numbers the distinct root-to-span paths of labels, parents first.

        Returns each row's path, and one row for each path.
        """
        path, samples, count = none(len(labels)), [none(0)], 0
        for level in self.levels:
            groups, sampled = group(pick(path, self.parent[level]), labels[level])
            path[level] = groups + count
            samples.append(level[sampled])
            count += len(sampled)
        return path, np.concatenate(samples)


def nest(start: Array, end: Array) -> Nesting:
    count = len(start)
    after = _first_later_to_end_later(end)
    ended = np.cumsum(np.bincount(after, minlength=count + 1)[:count])
    depth = (np.arange(count) - ended).astype(np.int32)
    if count and depth.max() >= limits.SPAN_DEPTH:
        raise limits.too_deep("spans nest", limits.SPAN_DEPTH)
    by_depth = stable_order(depth).astype(np.int32)
    levels = [by_depth[rows] for _, rows in runs(depth[by_depth])]
    parent = none(count)
    for above, level in zip(levels, levels[1:], strict=False):  # noqa: RUF007
        parent[level] = above[np.searchsorted(above, level) - 1]
    clipped = np.minimum(end, np.append(start, np.iinfo(np.int64).max)[after])
    return Nesting(start, clipped, after, depth, parent, levels)


def _first_later_to_end_later(end: Array) -> Array:
    """By pointer jumping: a row that ends no later is skipped together with all that it skipped."""
    count = len(end)
    padded = np.append(end, np.iinfo(np.int64).max)
    after = np.arange(1, count + 2, dtype=np.int32)
    unsettled = np.flatnonzero(padded[1:] <= end)
    for _ in range(_MOST_JUMPS):
        if not len(unsettled):
            return after[:count]
        jumped = after[unsettled] = after[after[unsettled]]
        unsettled = unsettled[padded[jumped] <= end[unsettled]]
    # Long runs of siblings are left, which jumping passes one at a time.
    return _settle(padded, after, unsettled)[:count]


def _settle(padded_end: Array, after: Array, unsettled: Array) -> Array:
    """From the right, so that each walk is over settled rows only and no run is walked twice."""
    ends, nexts = padded_end.data, after.data
    for row in reversed(unsettled.tolist()):
        later, end = nexts[row], ends[row]
        while ends[later] <= end:
            later = nexts[later]
        nexts[row] = later
    return after
