"""What a window holds, for telling a rank from a helper process and for saying why a trace is empty."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracelamp.common.findings import some_of
from tracelamp.measures.activity import Activity
from tracelamp.measures.measure import Selected
from tracelamp.model.arrays import NONE
from tracelamp.model.meanings import Meaning
from tracelamp.model.work import TIME_METRICS

# Other meanings come from words that any program may use, such as "-start".
_TELLING = (
    Meaning.BUILT_IN
    | Meaning.LAUNCH
    | Meaning.SYNC
    | Meaning.JIT_CALL
    | Meaning.OPTIMIZER_STEP
    | Meaning.GRAPH_CALL
    | Meaning.COMPILE
    | Meaning.COLLECTIVE
)


@dataclass
class Contents:
    has_ops: bool
    has_work: bool
    runs_a_model: bool  # It has operators or device work.
    is_of_a_framework: bool  # Otherwise it may be any tool's trace of anything.
    captures_graphs: int  # These two are counts.
    replays_graphs: int
    span_count: int
    last_start: int
    names: str  # Of its first few spans, where none of them is work.

    @classmethod
    def of(cls, activity: Activity) -> "Contents":
        attributed, trace = activity.attributed, activity.attributed.trace
        has_work = any(len(attributed.work[metric]) for metric in TIME_METRICS)
        return cls(
            has_ops=bool(len(activity.outer_ops)),
            has_work=has_work,
            runs_a_model=bool(len(activity.outer_ops) or len(activity.work)),
            is_of_a_framework=_is_of_a_framework(activity),
            captures_graphs=len(trace.graphs.captured),
            replays_graphs=len(trace.graphs.replays),
            span_count=len(trace.spans),
            last_start=int(activity.start.max(initial=0)),
            names="" if has_work else some_of(trace.names[at] for at in np.unique(trace.spans.name).tolist()),
        )

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> "Contents":
        """What any of them holds. The names are the first window's."""
        every = [at.window.measure(cls) for at in selection]
        return cls(
            has_ops=any(at.has_ops for at in every),
            has_work=any(at.has_work for at in every),
            runs_a_model=any(at.runs_a_model for at in every),
            is_of_a_framework=any(at.is_of_a_framework for at in every),
            captures_graphs=sum(at.captures_graphs for at in every),
            replays_graphs=sum(at.replays_graphs for at in every),
            span_count=sum(at.span_count for at in every),
            last_start=max((at.last_start for at in every), default=0),
            names=every[0].names if every else "",
        )


def _is_of_a_framework(activity: Activity) -> bool:
    trace = activity.attributed.trace
    has_modules = any(frame.kind == "module" for frame in trace.python_stacks.frames)
    spans, work = trace.spans, activity.work
    # Any tool may call a span a kernel. A device's has a launch's id, an origin, a known name or a known device.
    has_kernels = len(work) and (
        (spans.correlation[work] != NONE).any()
        or (spans.stack[work] != NONE).any()
        or trace.kernel_categories
        or trace.devices_used()
    )
    is_marked = trace.process.is_ours or trace.steps or has_modules
    return bool(has_kernels or is_marked or _TELLING.among(trace.meanings).any())
