"""Finds steps where a trace marks none: in the user's ranges, at optimizer steps, or in kernels that repeat."""

from collections import Counter
from fnmatch import fnmatchcase

import numpy as np

from tracelamp.common.findings import Finding
from tracelamp.common.text import plural
from tracelamp.model.arrays import NONE, Array, find, pick
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind, Step, Trace, host_paused, is_runtime_call

_LEAST_REPEATS = 3
_LEAST_KERNELS = 3
_LEAST_COVERED = 0.7  # Of a stream's kernels, by the repeats.
_NAMES_TRIED = _LENGTHS_TRIED = 8


def settle(trace: Trace, step_range: str | None) -> None:
    """With `step_range`, the annotations that match it replace whatever steps the trace has."""
    if step_range is not None:
        trace.steps, trace.steps_are_counted = _ranges(trace, step_range), False
    elif not trace.steps and not trace.process.is_ours and not trace.graphs.captured:
        for way in (_at_optimizer_steps, _at_repeats):
            if found := way(trace):
                trace.steps, how = found
                trace.findings.append(Finding("steps-inferred", len(trace.steps), how))
                return


def _is_range(trace: Trace) -> Array:
    """Old traces and Nsight's do not tell annotations from operators."""
    found: Array = (trace.spans.kind == Kind.ANNOTATION) | (trace.spans.kind == Kind.OP)
    return found


def _outermost(trace: Trace, rows: Array) -> Array:
    """Of the thread that has the most of them."""
    spans = trace.spans
    rows = rows[spans.track[rows] == np.bincount(spans.track[rows], minlength=1).argmax()]
    reached = np.maximum.accumulate(spans.start[rows] + spans.duration[rows])
    outer: Array = rows[np.append(True, spans.start[rows[1:]] >= reached[:-1])[: len(rows)]]
    return outer


def _steps(trace: Trace, start: Array, end: Array, track: int) -> list[Step]:
    unseen = host_paused(trace.pauses).within(start, end)
    columns = zip(start.tolist(), (end - start).tolist(), unseen.tolist(), strict=True)
    return [Step(at, began, length, track, paused=lost) for at, (began, length, lost) in enumerate(columns)]


def _ranges(trace: Trace, pattern: str) -> list[Step]:
    spans = trace.spans
    matches = np.array([name == pattern or fnmatchcase(name, pattern) for name in trace.names], np.bool_)
    rows = _outermost(trace, np.flatnonzero(matches[spans.name] & _is_range(trace)))
    start = spans.start[rows]
    return _steps(trace, start, start + spans.duration[rows], int(spans.track[rows].max(initial=0)))


def _at_optimizer_steps(trace: Trace) -> tuple[list[Step], str] | None:
    spans = trace.spans
    rows = _outermost(
        trace, np.flatnonzero(Meaning.OPTIMIZER_STEP.among(trace.meanings)[spans.name] & _is_range(trace))
    )
    if len(rows) < 2:
        return None
    track, end = int(spans.track[rows[0]]), spans.start[rows] + spans.duration[rows]
    nodes = [name for name, frame in trace.named_frames.items() if frame.role == "backward"]
    backward = np.sort(spans.start[np.isin(spans.name, nodes)])
    if len(backward):  # Several optimizers, or one for each group of parameters, follow one backward pass.
        end = end[np.append(np.diff(np.searchsorted(backward, end)) > 0, True)]
    if len(end) < 2:
        return None
    first = spans.start[spans.track == track][:1]
    return _steps(
        trace, np.append(first, end[:-1]), end, track
    ), f"each ends with {trace.names[spans.name[rows[-1]]]}"


def _at_repeats(trace: Trace) -> tuple[list[Step], str] | None:
    spans = trace.spans
    kernels = np.flatnonzero(spans.kind == Kind.KERNEL)
    kernels = kernels[spans.track[kernels] == np.bincount(spans.track[kernels], minlength=1).argmax()]
    repeat = _longest_repeat(spans.name[kernels])
    if repeat is None:
        return None
    first, length, count = repeat
    firsts, lasts = (kernels[first + shift : first + length * count : length] for shift in (0, length - 1))
    calls = np.flatnonzero(is_runtime_call(spans.kind) & (spans.correlation >= 0))
    begun_by, ended_by = (
        pick(calls, find(spans.correlation[calls], spans.correlation[at])) for at in (firsts, lasts)
    )
    how = f"a sequence of {plural(length, 'kernel')} repeats"
    if (begun_by == NONE).all():
        start = spans.start[firsts]
        end = np.append(start[1:], spans.start[lasts[-1]] + spans.duration[lasts[-1]] + 1)
        return _steps(trace, start, end, int(spans.track[firsts[0]])), how
    launched = (begun_by != NONE) & (ended_by != NONE)
    begun_by, ended_by = begun_by[launched], ended_by[launched]
    end = spans.start[ended_by] + np.maximum(spans.duration[ended_by], 1)
    # Repeats inside one launch are the layers of a graph.
    if len(end) < _LEAST_REPEATS or (np.diff(end) <= 0).any() or _are_layers(trace, end):
        return None
    # What the host does between two repeats, such as loading data, goes with the later one.
    lead = int(np.median(spans.start[begun_by[1:]] - end[:-1]))
    start = np.append(max(spans.start[begun_by[0]] - max(lead, 0), 0), end[:-1])
    return _steps(trace, start, end, int(spans.track[begun_by[0]])), how


def _longest_repeat(names: Array) -> tuple[int, int, int] | None:
    """Where a sequence begins to repeat exactly, its length and how often. The one that covers the most wins."""
    counts = np.bincount(names, minlength=1)
    frequent = np.flatnonzero(counts >= _LEAST_REPEATS)
    lengths: Counter[int] = Counter()
    for name in frequent[np.argsort(counts[frequent], kind="stable")][:_NAMES_TRIED].tolist():
        at = np.flatnonzero(names == name)
        for uses in range(1, min(len(at) // 2, _LENGTHS_TRIED) + 1):  # A kernel may run several times a step.
            lengths[int(np.median(at[uses:] - at[:-uses]))] += 1
    best, most = None, _LEAST_COVERED * len(names)
    for length in sorted(lengths):
        breaks = np.flatnonzero(np.concatenate([[True], names[length:] != names[:-length], [True]]))
        run = int(np.diff(breaks).argmax())
        covered = int(breaks[run + 1] - breaks[run]) - 1 + length
        if covered > most and covered // length >= _LEAST_REPEATS:
            best, most = (int(breaks[run]), length, covered // length), covered
    return best if best and best[1] >= _LEAST_KERNELS else None


def _are_layers(trace: Trace, edges: Array) -> bool:
    """A model's layers repeat their kernels too, but each has ranges or modules of its own."""
    spans = trace.spans
    rows = np.flatnonzero((spans.kind <= Kind.OP) & (spans.start >= edges[0]) & (spans.start < edges[-1]))
    repeat, name = np.searchsorted(edges, spans.start[rows], "right"), spans.name[rows]
    first, last = np.full(len(trace.names), len(edges)), np.zeros(len(trace.names), np.int64)
    np.minimum.at(first, name, repeat)
    np.maximum.at(last, name, repeat)
    return len(np.unique(first[first == last])) > 0.75 * (len(edges) - 1)
