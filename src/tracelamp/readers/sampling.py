"""Extends a server's steps over the sampling that directly follows each of its annotations."""

import numpy as np

from tracelamp.common.stages import IDLE
from tracelamp.model.arrays import Array
from tracelamp.model.trace import Step

_LONGEST_GAP_NS = 50_000_000  # A longer one is a wait for requests.
_MOST_CALLS = 3  # Times as many as follow most steps.
_NEVER = 2**62


def with_sampling(steps: list[Step], track: Array, start: Array, duration: Array) -> list[Step]:
    """`steps` are in order of time. The arrays are of the host's operators and launches."""
    extended = list(steps)
    for thread in {step.track for step in steps}:
        rows = np.flatnonzero(track == thread)
        rows = rows[np.argsort(start[rows], kind="stable")]
        began, ended = start[rows], start[rows] + duration[rows]
        own = [at for at, step in enumerate(steps) if step.track == thread]
        limits = [steps[at].start for at in own[1:]] + [_NEVER]
        tails = {
            at: _calls_that_follow(began, ended, steps[at].start + steps[at].duration, limit)
            for at, limit in zip(own, limits, strict=True)
            if steps[at].stage != IDLE
        }
        counts = sorted(len(tail) for tail in tails.values() if len(tail))
        # Far more than the others is another forward pass: a dummy batch, or a step that the window cut.
        most = _MOST_CALLS * counts[(len(counts) - 1) * 3 // 4] if counts else 0
        for at, tail in tails.items():
            if 0 < len(tail) <= most:
                extended[at] = steps[at]._replace(duration=int(tail[-1]) - steps[at].start)
    return extended


def _calls_that_follow(start: Array, end: Array, since: int, limit: int) -> Array:
    """How far each call from `since` on has reached, up to `limit` or to a long gap."""
    first, last = np.searchsorted(start, [since, limit]).tolist()
    reached = np.minimum(np.maximum.accumulate(end[first:last]), limit)
    gaps = start[first:last] - np.append(since, reached)[:-1]
    tail: Array = reached[: np.append(gaps > _LONGEST_GAP_NS, True).argmax()]
    return tail
