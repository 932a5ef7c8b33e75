"""What the runtime calls of CUDA, HIP and Level Zero mean, in whichever format they arrive."""

import re

import numpy as np

from tracelamp.model.arrays import Array
from tracelamp.model.trace import Kind, Spans

_LAUNCH = re.compile(r"Launch(Cooperative)?Kernel|GraphLaunch|KernelLaunch")
_CAPTURE_EDGES = {"StreamBeginCapture": 1, "StreamEndCapture": -1}


def mark_launches(spans: Spans, names: list[str]) -> None:
    """Tells apart the runtime calls that must produce a kernel, and those that a graph captured."""
    calls = np.flatnonzero(spans.kind == Kind.RUNTIME)
    called = spans.name[calls]
    launches, edge = np.zeros(len(names), np.bool_), np.zeros(len(names), np.int8)
    for number in np.flatnonzero(np.bincount(called, minlength=1)).tolist():
        launches[number] = bool(_LAUNCH.search(names[number]))
        edge[number] = sum(change for text, change in _CAPTURE_EDGES.items() if text in names[number])
    rows = calls[launches[called]]
    spans.kind[rows] = Kind.LAUNCH
    edges = calls[edge[called] != 0]
    if len(edges):
        edges = edges[np.argsort(spans.start[edges], kind="stable")]
        capturing = _open_captures(edge[spans.name[edges]])
        inside = capturing[np.searchsorted(spans.start[edges], spans.start[rows], "right")] > 0
        spans.kind[rows[inside]] = Kind.CAPTURED_LAUNCH


def _open_captures(changes: Array) -> Array:
    """Before each edge and after the last. Backward is captured from another thread, so all count."""
    open_now = np.concatenate([[0], np.cumsum(changes)])
    # An end with no beginning closes a capture that began before the window.
    adjusted: Array = open_now - open_now.min()
    return adjusted
