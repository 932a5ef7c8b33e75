"""What the runtime calls of CUDA, HIP and Level Zero mean, in whichever format they arrive."""

import re

import numpy as np

from tracelamp.model.arrays import NONE, Array, runs
from tracelamp.model.trace import Graph, Graphs, Kind, Spans
from tracelamp.readers.serving_names import captured_batch_size

_LAUNCH = re.compile(r"Launch(Cooperative)?Kernel|GraphLaunch|KernelLaunch")
_GRAPH_COPY = re.compile(r"Mem(cpy|set)\w*Async")
_CAPTURE_EDGES = {"StreamBeginCapture": 1, "StreamEndCapture": -1}


def mark_launches(spans: Spans, names: list[str], launched: Array | None) -> Graphs:
    """Tells apart the runtime calls that must produce a kernel, and those that a graph captured."""
    calls = np.flatnonzero(spans.kind == Kind.RUNTIME)
    called = spans.name[calls]
    launches, copies, replays = (np.zeros(len(names), np.bool_) for _ in range(3))
    edge = np.zeros(len(names), np.int8)
    for number in np.flatnonzero(np.bincount(called, minlength=1)).tolist():
        name = names[number]
        launches[number], copies[number] = bool(_LAUNCH.search(name)), bool(_GRAPH_COPY.search(name))
        replays[number] = "GraphLaunch" in name
        edge[number] = sum(change for text, change in _CAPTURE_EDGES.items() if text in name)
    spans.kind[calls[launches[called]]] = Kind.LAUNCH
    graphs, edges = [], calls[edge[called] != 0]
    if len(edges):
        edges = edges[np.argsort(spans.start[edges], kind="stable")]
        rows = calls[(launches | copies)[called]]
        rows = rows[np.argsort(spans.start[rows], kind="stable")]
        stretch = np.searchsorted(spans.start[edges], spans.start[rows], "right")
        inside = _open_captures(edge[spans.name[edges]])[stretch] > 0
        rows, stretch = rows[inside], stretch[inside]
        spans.kind[rows] = Kind.CAPTURED_LAUNCH
        graphs = [_graph(spans, names, launched, rows[of_graph]) for _, of_graph in runs(stretch)]
    return Graphs(graphs, calls[replays[called] & (spans.kind[calls] == Kind.LAUNCH)])


def _open_captures(changes: Array) -> Array:
    """Before each edge and after the last. Backward is captured from another thread, so all count."""
    open_now = np.concatenate([[0], np.cumsum(changes)])
    # An end with no beginning closes a capture that began before the window.
    adjusted: Array = open_now - open_now.min()
    return adjusted


def _graph(spans: Spans, names: list[str], launched: Array | None, rows: Array) -> Graph:
    start = spans.start[rows]
    # A runtime call that launches through a driver call is one node.
    rows = rows[np.append(True, start[1:] >= (start + spans.duration[rows])[:-1])]
    kernels = [NONE] * len(rows) if launched is None else launched[rows].tolist()
    around = (spans.kind <= Kind.OP) & (spans.start <= start[0]) & (spans.start + spans.duration >= start[-1])
    sizes = (captured_batch_size(names[name]) for name in spans.name[around].tolist())
    return Graph(
        rows, ["" if name == NONE else names[name] for name in kernels], next(filter(None, sizes), None)
    )
