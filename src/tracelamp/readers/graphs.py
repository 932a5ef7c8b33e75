"""Finds the runtime calls that launch kernels, and those that a CUDA or HIP graph captured."""

import numpy as np

from tracelamp.model.arrays import Array, runs
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Graph, Graphs, Kind, Trace
from tracelamp.readers import dialects


def mark_launches(trace: Trace) -> Graphs:
    """Changes the kind of the calls that must produce a kernel, and of those that went into a graph instead."""
    spans = trace.spans
    calls = np.flatnonzero(spans.kind == Kind.RUNTIME)
    meaning = trace.meanings[spans.name[calls]]
    spans.kind[calls[Meaning.LAUNCH.among(meaning)]] = Kind.LAUNCH
    change = Meaning.CAPTURE_BEGIN.among(meaning).astype(np.int8) - Meaning.CAPTURE_END.among(meaning)
    graphs, edges = [], np.flatnonzero(change)
    if len(edges):
        edges = edges[np.argsort(spans.start[calls[edges]], kind="stable")]
        rows = calls[(Meaning.LAUNCH | Meaning.GRAPH_COPY).among(meaning)]
        rows = rows[np.argsort(spans.start[rows], kind="stable")]
        stretch = np.searchsorted(spans.start[calls[edges]], spans.start[rows], "right")
        inside = _open_captures(change[edges])[stretch] > 0
        rows, stretch = rows[inside], stretch[inside]
        spans.kind[rows] = Kind.CAPTURED_LAUNCH
        graphs = [_graph(trace, rows[of_graph]) for _, of_graph in runs(stretch)]
    return Graphs(graphs, calls[Meaning.GRAPH_LAUNCH.among(meaning) & (spans.kind[calls] == Kind.LAUNCH)])


def _open_captures(changes: Array) -> Array:
    """Before each change and after the last. Backward is captured from another thread, so all threads count."""
    open_now = np.concatenate([[0], np.cumsum(changes)])
    # An end with no beginning closes a capture that began before the window.
    adjusted: Array = open_now - open_now.min()
    return adjusted


def _graph(trace: Trace, rows: Array) -> Graph:
    spans = trace.spans
    start = spans.start[rows]
    # A runtime call that launches through a driver call is one node.
    rows = rows[np.append(True, start[1:] >= (start + spans.duration[rows])[:-1])]
    around = (spans.kind <= Kind.OP) & (spans.start <= start[0]) & (spans.start + spans.duration >= start[-1])
    sizes = (dialects.captured_batch_size(trace.names[name]) for name in spans.name[around].tolist())
    return Graph(rows, trace.attributes.text("kernel", rows), next(filter(None, sizes), None))
