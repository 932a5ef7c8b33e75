"""A process's collectives, with all that the events around each say about it."""

import numpy as np

from tracelamp.attribution.activity import Activity
from tracelamp.model.arrays import NONE, Array, Interner, pick
from tracelamp.model.owned import Collectives
from tracelamp.model.trace import Kind, Meaning, Message
from tracelamp.readers.messages import operation

_LEVELS_SEARCHED = 6


def collectives(activity: Activity) -> Collectives:
    """Those of its first device, or with none, of its host."""
    part, trace = activity.part, activity.part.trace
    rows = np.flatnonzero(activity.meaning == Meaning.COLLECTIVE)
    on_device = (
        next(filter(len, (np.intersect1d(rows, device) for device in activity.devices)), None)
        if len(rows)
        else None
    )
    rows = rows[activity.kind[rows] <= Kind.OP] if on_device is None else on_device
    rows = rows[np.argsort(activity.start[rows], kind="stable")]
    said, around = _said_by(activity), [rows]
    while len(around) < _LEVELS_SEARCHED:
        around.append(pick(part.spans.parent, around[-1]))
    kinds: Interner[Message] = Interner()
    kept, kind, sequence = [], [], []
    for row, *above in np.column_stack(around).tolist():
        name = trace.names[trace.spans.name[row]]
        message = _nearest([said[at] for at in (row, *above) if at in said])
        if trace.spans.stack[row] != NONE:  # Each of XLA's instructions is a series of its own.
            message = message._replace(group=name.replace("-done", ""))
        if "-start" not in name:
            kept.append(row)
            kind.append(kinds[message._replace(op=message.op or operation(name) or "other", sequence=NONE)])
            sequence.append(message.sequence)
    rows = np.array(kept, np.int64)
    columns = (
        np.array(kind, np.int32),
        np.array(sequence, np.int64),
        activity.start[rows],
        activity.end(rows),
    )
    step: Array = part.spans.step[rows]
    return Collectives(
        list(kinds),
        *columns,
        step,
        on_device is not None,
        np.unique(part.stacks.frame[part.spans.stack[rows]]),
    )


def _nearest(stated: list[Message]) -> Message:
    """Each field comes from the first that has it."""
    return Message._make(
        next((at[field] for at in stated if at[field] != blank), blank)
        for field, blank in enumerate(Message())
    )


def _said_by(activity: Activity) -> dict[int, Message]:
    known = activity.part.trace.messages
    return {row: known.table[at] for row, at in zip(known.rows.tolist(), known.message.tolist(), strict=True)}
