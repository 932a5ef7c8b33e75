"""Some of a window's boxes, as the page's timeline takes them. The offline file and the server send the same form."""

from typing import Any, NamedTuple

import numpy as np

from tracelamp.analysis.timeline.layout import PAUSED, BoxKind
from tracelamp.analysis.timeline.ranks import Timelines, WindowTimeline
from tracelamp.analysis.timeline.zooming import Shown
from tracelamp.common.text import duration, printable
from tracelamp.measures.periods import Periods, period_of
from tracelamp.measures.pieces import Cause
from tracelamp.model.arrays import NONE, Array, Interner, group, pick
from tracelamp.model.owners import NO_STAGE, UNOWNED
from tracelamp.render.names import box_label, frame_label, short_kernel
from tracelamp.render.page.texts import Texts

_OWNER_KEYS = ("line", "module", "op", "phase")


class Label(NamedTuple):
    """What many boxes share. A search looks at its name, line, module and operator."""

    kind: str
    short: str
    name: str
    line: str | None = None
    module: str | None = None
    op: str | None = None
    phase: str | None = None


def outline(timeline: WindowTimeline) -> dict[str, Any]:
    """Its tracks and steps, which no zoom changes."""
    window, boxes, offset = timeline.window, timeline.layout.boxes, timeline.offset
    bounds, tracks = window.measure(Periods).bounds, timeline.layout.tracks
    deepest = boxes.depth[np.searchsorted(boxes.track, np.arange(len(tracks)), "right") - 1].tolist()
    return {
        "window": timeline.number,
        "rank": window.rank,
        "from": offset + int(boxes.start.min(initial=0)),
        "to": offset + int(boxes.end.max(initial=1)),
        "tracks": [
            {"group": at.group, "title": printable(at.title[:200]), "minor": at.is_minor, "rows": depth + 1}
            for at, depth in zip(tracks, deepest, strict=True)
        ],
        "steps": [
            {
                "step": step.number,
                "stage": printable(step.stage or NO_STAGE),
                "from": offset + min(step.start, int(bounds.start[row])),
                "to": offset + max(step.start + step.duration, int(bounds.end[row])),
            }
            for row, step in enumerate(window.steps)
        ],
    }


def chunk(timelines: Timelines, timeline: WindowTimeline, shown: Shown, *, detailed: bool) -> dict[str, Any]:
    """With `detailed`, it has all that a pinned box shows."""
    layout, ids, texts = timeline.layout, shown.id, Texts()
    boxes = layout.boxes
    label, labels = labelled(timeline, ids, timeline.details.stacks(ids) if detailed else boxes.stack[ids])
    merged = np.flatnonzero(shown.count > 1)
    on_path = layout.on_path[boxes.span[ids]] | (boxes.kind[ids] == BoxKind.PATH)
    columns = {
        # These two are differences from the one before, which are shorter to write.
        "id": np.diff(ids, prepend=0),
        "start": np.diff(shown.start + timeline.offset, prepend=0),
        "length": shown.end - shown.start,
        "track": boxes.track[ids],
        "depth": boxes.depth[ids],
        "label": label,
        "step": boxes.step[ids],
        "onPath": on_path.astype(np.int8),
    }
    found: dict[str, Any] = {
        "window": timeline.number,
        **{name: column.tolist() for name, column in columns.items()},
        "merged": np.column_stack([merged, shown.count[merged], shown.busy[merged]]).tolist(),
        "labels": [
            [texts(text, keep_end=key == "line") for key, text in at._asdict().items()] for at in labels
        ],
        "joins": timelines.joins(timeline, ids),
    }
    if detailed:
        found |= _details(timeline, ids, texts)
    return {**found, "texts": list(texts.known)}


def labelled(timeline: WindowTimeline, ids: Array, stack: Array) -> tuple[Array, list[Label]]:
    """Each box's label, as a number, and the labels."""
    boxes, spans = timeline.layout.boxes, timeline.layout.attributed.trace.spans
    kind, name = boxes.kind[ids], pick(spans.name, boxes.span[ids])
    subject = np.where((name == NONE) | (kind == BoxKind.PATH), boxes.subject[ids], NONE)
    alike, samples = group(kind, name, subject, stack)
    labels = Interner[Label]()
    keys = zip(*(column[samples].tolist() for column in (kind, name, subject, stack)), strict=True)
    numbers: Array = labels.numbers(_label(timeline, *key) for key in keys)[alike]
    return numbers, list(labels)


def _label(timeline: WindowTimeline, kind: int, name: int, subject: int, stack: int) -> Label:
    attributed, said = timeline.layout.attributed, BoxKind(kind).name.lower()
    trace, owners = attributed.trace, attributed.owners
    if kind == BoxKind.PYTHON:
        frame = trace.python_stacks.frames[trace.python_stacks.frame[subject]]
        line = f"{frame.path}:{frame.line}" if frame.path else None
        return Label(frame.kind, box_label(frame), frame_label(frame), line)
    if kind in (BoxKind.PERIOD, BoxKind.STEP):
        step = trace.steps[subject]
        title = f"step {step.number} {step.stage or ''}".rstrip()
        time = duration(period_of(timeline.window, subject))
        return Label(said, *[f"{title}: {time}" if kind == BoxKind.PERIOD else f"{title} on the host"] * 2)
    if kind == BoxKind.PAUSE:
        return Label(said, *[f"{PAUSED[subject]} paused"] * 2)
    named = (None if stack == NONE else owners.names[owners[key][stack]] for key in _OWNER_KEYS)
    line, module, op, phase = (None if owner in UNOWNED else owner for owner in named)
    if kind == BoxKind.GAP:
        return Label(said, "idle", "idle gap: the device is starved", line, module, op, phase)
    special = trace.named_frames.get(name)
    full = trace.names[name] if name != NONE else line or "time in no span"
    short = (special and special.wraps) or short_kernel(full)
    return Label(
        f"path {Cause(subject)}" if kind == BoxKind.PATH else said, short, full, line, module, op, phase
    )


def _details(timeline: WindowTimeline, ids: Array, texts: Texts) -> dict[str, Any]:
    attributed, details = timeline.layout.attributed, timeline.details
    trace, span = attributed.trace, timeline.layout.boxes.span[ids]
    shape, attributes = pick(attributed.shape, span), trace.attributes
    fact_set = np.where(span == NONE, NONE, attributes.sets_of(span))
    alike, samples = group(shape, fact_set)
    arguments = []
    for inputs, facts in zip(shape[samples].tolist(), fact_set[samples].tolist(), strict=True):
        known = {} if inputs == NONE else {"shapes": trace.shapes[inputs], "dtype": trace.dtypes[inputs]}
        if facts != NONE:
            known |= {
                key: attributes.strings[at[facts]]
                for key, at in attributes.texts.items()
                if at[facts] != NONE
            }
            known |= {key: f"{at[facts]:,.15g}" for key, at in attributes.numbers.items() if at[facts] >= 0}
        arguments.append(
            [[texts(key.replace("_", " ")), texts(value)] for key, value in known.items() if value]
        )
    parent = details.parents(ids)
    return {
        "parent": np.where(parent == NONE, 0, parent - ids).tolist(),  # As a difference too, so 0 for none.
        "arguments": alike.tolist(),
        "argumentSets": arguments,
        "links": details.links(ids),
        "rates": [
            [
                at.id,
                *(float(f"{rate:.4g}") for rate in at[1:3]),
                at.bound,
                at.limit_share and round(at.limit_share, 4),
            ]
            for at in details.rates(ids)
        ],
    }
