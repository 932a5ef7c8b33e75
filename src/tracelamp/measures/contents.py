"""What a window holds, for telling a rank from a helper process and for saying why a trace is empty."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracelamp.common.findings import some_of
from tracelamp.measures.activity import Activity
from tracelamp.measures.measure import Selected
from tracelamp.model.work import TIME_METRICS


@dataclass
class Contents:
    has_ops: bool
    has_work: bool
    captures_graphs: bool
    replays_graphs: bool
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
            captures_graphs=bool(trace.graphs.captured),
            replays_graphs=bool(len(trace.graphs.replays)),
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
            captures_graphs=any(at.captures_graphs for at in every),
            replays_graphs=any(at.replays_graphs for at in every),
            span_count=sum(at.span_count for at in every),
            last_start=max((at.last_start for at in every), default=0),
            names=every[0].names if every else "",
        )
