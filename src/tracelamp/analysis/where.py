"""The filter `--where KEY=GLOB`."""

from collections.abc import Sequence

import numpy as np

from tracelamp.common.findings import some_of
from tracelamp.common.text import near_misses
from tracelamp.model.arrays import NONE, Array, pick
from tracelamp.model.owners import KEYS
from tracelamp.model.selection import Condition
from tracelamp.model.stacks import Frame
from tracelamp.model.summary import Summary, Works, grouped
from tracelamp.model.work import Work

_FRAME = "frame"  # No key of the command line's.


def under(frame: Frame) -> Condition:
    """For all work that has this frame in its stack, as a flame graph's box does."""
    return Condition(_FRAME, _identity(frame))


def _identity(frame: Frame) -> str:
    return f"{frame.kind} {frame.wraps or frame.name} {frame.path}:{frame.line}"


def matching(window: Summary, work: Work, conditions: Sequence[Condition]) -> Array:
    """Beside the work: whether all the conditions hold."""
    chosen = np.ones(len(work), np.bool_)
    for condition in conditions:
        if condition.key == _FRAME:
            is_it = np.array(
                [_identity(frame) == condition.pattern for frame in window.stacks.frames], np.bool_
            )
            chosen &= pick(window.stacks.nearest(is_it[window.stacks.frame]), work.stack) != NONE
            continue
        numbers, names = window.labelled(work, condition.key)
        used, which = np.unique(numbers, return_inverse=True)
        chosen &= np.array([condition.matches(names[at]) for at in used.tolist()], np.bool_)[which]
    return chosen


def matches_any(works: Works, conditions: Sequence[Condition]) -> bool:
    return any(matching(window, work, conditions).any() for window, work in works)


def why_nothing(conditions: Sequence[Condition], metric: str, by_metric: dict[str, Works]) -> str:
    """Says what the user may have meant."""
    works, said = by_metric[metric], " and ".join(f"--where {str(at)!r}" for at in conditions)
    lead = f"No {metric} work matches {said}."
    if others := [name for name, theirs in by_metric.items() if matches_any(theirs, conditions)]:
        return f"{lead} Some {others[0]} work does: add --metric {others[0]}."
    failing = next((at for at in conditions if not matches_any(works, [at])), None)
    if failing is not None and failing.key == _FRAME:
        return lead
    if failing is None:
        return f"{lead} Each matches some, but all must hold together."
    near = near_misses(failing.pattern, (name for (name,) in grouped(works, [failing.key])))
    hint = f"The nearest under {failing.key} are {some_of(map(repr, near))}." if near else ""
    elsewhere = (key for key in KEYS if matches_any(works, [failing._replace(key=key)]))
    return " ".join(
        filter(None, [lead, hint, next((f"It does match under the key {key}." for key in elsewhere), "")])
    )
