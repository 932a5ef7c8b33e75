"""The invariants that every reader must meet, and that attribution and the measures rely on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tracelamp.model.arrays import NONE, Array, pick
from tracelamp.model.attributed import Attributed
from tracelamp.model.edges import EdgeKind, Edges
from tracelamp.model.stacks import Stacks
from tracelamp.model.trace import Kind, Trace, is_device_work, is_runtime_call

# What must hold, and whether it does, of the whole or of each row. A rule may assume those before it.
_Rules = Iterator[tuple[str, Any]]


def validate(tables: Trace | Attributed) -> None:
    """Raises ValueError for the first invariant that does not hold. That is a bug of ours, whatever the input."""
    trace = tables.trace if isinstance(tables, Attributed) else tables
    groups = [_spans(trace), _beside_spans(trace), _stacks(trace.python_stacks), _edges(trace, trace.edges)]
    if isinstance(tables, Attributed):
        groups += [_stacks(tables.stacks), _edges(trace, tables.edges), _attribution(tables)]
    for rules in groups:
        for rule, holds in rules:
            if not np.all(holds):
                raise ValueError(f"The tables of {trace.source} break an invariant: {rule}.")


def _indexes(column: Array, table: Any, *, least: int = NONE) -> Array:
    within: Array = (column >= least) & (column < len(table))
    return within


def _spans(trace: Trace) -> _Rules:
    spans = trace.spans
    yield "the spans' columns have one length", [len(column) == len(spans) for column in vars(spans).values()]
    yield "every span has a track", _indexes(spans.track, trace.tracks, least=0)
    yield "every span has a name", _indexes(spans.name, trace.names, least=0)
    yield "every span has a kind", _indexes(spans.kind, Kind, least=0)
    yield "every name has a meaning, if only none", len(trace.meanings) == len(trace.names)
    yield "a span's shape is in the shapes", _indexes(spans.shape, trace.shapes)
    yield "a span's stack is in the Python stacks", _indexes(spans.stack, trace.python_stacks)
    yield (
        "no span starts before the origin or has a negative length",
        (spans.start >= 0) & (spans.duration >= 0),
    )
    track, start, duration = (np.diff(column) for column in (spans.track, spans.start, spans.duration))
    yield (
        "spans are sorted by track, then start, then longest first",
        np.where(track != 0, track > 0, np.where(start != 0, start > 0, duration <= 0)),
    )
    on_device = np.array([known.device is not None for known in trace.tracks], np.bool_)[spans.track]
    yield "device spans, and no others, are on a device's track", on_device == (spans.kind >= Kind.KERNEL)
    in_python = np.array([known.python for known in trace.tracks], np.bool_)[spans.track]
    yield "Python spans, and no others, are on a Python track", in_python == (spans.kind == Kind.PYTHON)


def _beside_spans(trace: Trace) -> _Rules:
    steps, attributes = trace.steps, trace.attributes
    yield "steps are in order of time", np.diff([step.start for step in steps]) >= 0
    yield "every step has a track", [0 <= step.track < len(trace.tracks) for step in steps]
    yield (
        "a step is paused for no longer than it lasts",
        [0 <= step.paused <= step.duration for step in steps],
    )
    for track, timeline in trace.timelines.items():
        yield "a Python timeline is a thread's", trace.tracks[track].device is None
        yield "a Python timeline is in order of time", np.diff(timeline.time) >= 0
        yield "a Python timeline's stacks exist", _indexes(timeline.stack, trace.python_stacks)
    yield "attributes belong to spans", _indexes(attributes.rows, trace.spans, least=0)
    yield "attributes are sorted by span", np.diff(attributes.rows) > 0
    for column in (*attributes.numbers.values(), *attributes.texts.values()):
        yield (
            "an attribute's column covers every set of facts",
            _indexes(attributes.fact_set, column, least=0),
        )
    yield "costs belong to spans", _indexes(trace.costs.rows, trace.spans, least=0)
    yield "a span's cost is in the costs", _indexes(trace.costs.cost, trace.costs.table, least=0)
    yield "memory events are in order of time", np.diff(trace.memory.time) >= 0
    yield "every memory event has a device", _indexes(trace.memory.device, trace.names, least=0)


def _stacks(stacks: Stacks) -> _Rules:
    yield "a stack's parent comes before it", stacks.parent < np.arange(len(stacks))
    yield "every stack has a frame", _indexes(stacks.frame, stacks.frames, least=0)
    yield "a stack is one deeper than its parent", stacks.depth == pick(stacks.depth, stacks.parent, 0) + 1


def _edges(trace: Trace, edges: Edges) -> _Rules:
    yield "an edge joins two spans", _indexes(np.append(edges.source, edges.target), trace.spans, least=0)
    yield "every edge has a kind", _indexes(edges.kind, EdgeKind, least=0)
    kind, launches, backward = trace.spans.kind, *map(edges.of_kind, (EdgeKind.LAUNCH, EdgeKind.BACKWARD))
    yield (
        "a launch edge goes from a runtime call to device work",
        is_runtime_call(kind[launches.source]) & is_device_work(kind[launches.target]),
    )
    waits, syncs = map(edges.of_kind, (EdgeKind.WAIT, EdgeKind.SYNC))
    yield "a wait edge joins device work", is_device_work(kind[np.append(waits.source, waits.target)])
    yield "a wait edge joins two streams", trace.spans.track[waits.source] != trace.spans.track[waits.target]
    yield (
        "a sync edge goes from device work to the host",
        is_device_work(kind[syncs.source]) & (kind[syncs.target] < Kind.KERNEL),
    )
    yield "device work has one launch at most", np.bincount(launches.target) <= 1
    yield "a backward edge joins two operators", kind[np.append(backward.source, backward.target)] == Kind.OP


def _attribution(tables: Attributed) -> _Rules:
    trace, spans = tables.trace, tables.trace.spans
    targets = {"parent": spans, "stack": tables.stacks, "step": trace.steps, "shape": trace.shapes}
    for name, table in targets.items():
        yield f"every span has a {name}, if only NONE", len(getattr(tables, name)) == len(spans)
        yield f"a span's {name} exists", _indexes(getattr(tables, name), table)
    nested = np.flatnonzero((spans.kind < Kind.KERNEL) & (tables.parent != NONE))
    yield "a host span's parent comes before it", tables.parent[nested] < nested
    yield "a host span's parent is on its thread", spans.track[tables.parent[nested]] == spans.track[nested]
    launches = tables.edges.of_kind(EdgeKind.LAUNCH)
    yield "the parent of device work is its launch", tables.parent[launches.target] == launches.source
    yield "no wait ends before it starts", tables.waits.start <= tables.waits.end
    yield "every shape has a dtype, if only an empty one", len(trace.dtypes) == len(trace.shapes)
    yield "a span does the work of one call at most", np.diff(tables.costed.rows) > 0
    yield "a call's cost exists", _indexes(tables.costed.cost, trace.costs.table, least=0)
    yield "Python stretches are sorted by track", np.diff(tables.stretches.track) >= 0
    for column in tables.owners.columns.values():
        yield "every stack has an owner for every key", len(column) == len(tables.stacks)
    for work in tables.work.values():
        yield "all work has a stack", _indexes(work.stack, tables.stacks, least=0)
        yield "no work is negative", work.time >= 0
    yield (
        "every nanosecond of device work is counted once",
        tables.work["device"].time.sum() == spans.duration[is_device_work(spans.kind)].sum(),
    )
