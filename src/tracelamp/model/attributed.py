"""A trace after attribution: every span with its owners and its causes."""

from dataclasses import dataclass

from tracelamp.model.arrays import Array
from tracelamp.model.costs import CostedSpans
from tracelamp.model.edges import Edges, Waits
from tracelamp.model.owners import Owners
from tracelamp.model.stacks import Stacks
from tracelamp.model.trace import Trace
from tracelamp.model.work import Metric, Work


@dataclass
class PythonStretches:
    """A thread's time outside its native spans, where the stack can change with no span's edge. By track and time."""

    track: Array
    start: Array
    end: Array
    stack: Array
    shape: Array


@dataclass
class Attributed:
    trace: Trace
    # Columns beside `trace.spans`.
    parent: Array  # The span around it. For device work, the call that launched it.
    stack: Array  # A row of `stacks`.
    step: Array  # A row of `trace.steps`.
    shape: Array  # Of the innermost operator around it, or around its launch.

    costed: CostedSpans
    edges: Edges
    waits: Waits
    stretches: PythonStretches
    main_track: int  # The thread that drives the steps. NONE in a trace with no host side.
    unowned: int  # The stack of host time that has no span or frame.
    stacks: Stacks
    owners: Owners
    work: dict[Metric, Work]
    memory_owners: Work  # A row for each of the trace's memory events.
    worker_work: Work
