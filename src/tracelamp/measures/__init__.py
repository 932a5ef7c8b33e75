"""Reduces an attributed trace to a summary. Each measure says how it is made, and how windows' measures merge."""

from dataclasses import replace

import numpy as np

from tracelamp.measures.activity import Activity
from tracelamp.measures.allocations import Allocations
from tracelamp.measures.breakdown import StepParts
from tracelamp.measures.collectives import Collectives
from tracelamp.measures.contents import Contents
from tracelamp.measures.copies import Copies
from tracelamp.measures.costed import CostedOps
from tracelamp.measures.device_time import DeviceUse
from tracelamp.measures.idle_gaps import IdleGaps
from tracelamp.measures.launch_sizes import LaunchSizes
from tracelamp.measures.launches import LaunchAudit
from tracelamp.measures.losses import Losses
from tracelamp.measures.measure import Measure
from tracelamp.measures.path import LocalPath
from tracelamp.measures.periods import Periods
from tracelamp.measures.plausibility import Plausibility
from tracelamp.measures.waste import Waste
from tracelamp.measures.workers import WorkerTime
from tracelamp.model.attributed import Attributed
from tracelamp.model.summary import Summary
from tracelamp.model.work import Work

MEASURES: tuple[type[Measure], ...] = (
    Contents,
    LaunchAudit,
    Plausibility,
    Periods,
    StepParts,
    DeviceUse,
    LocalPath,
    IdleGaps,
    Losses,
    CostedOps,
    LaunchSizes,
    Waste,
    Copies,
    Collectives,
    Allocations,
    WorkerTime,
)


def measured(attributed: Attributed) -> tuple[Measure, ...]:
    activity = Activity(attributed)
    return tuple(kind.of(activity) for kind in MEASURES)


def summary(attributed: Attributed, measures: tuple[Measure, ...]) -> Summary:
    return Summary(
        **attributed.trace.header_fields(),
        stacks=attributed.stacks,
        owners=attributed.owners,
        work={metric: _narrowed(work) for metric, work in attributed.work.items()},
        measures={type(measure): measure for measure in measures},
    )


def _narrowed(work: Work) -> Work:
    """A copy, which also lets go of the cache file that it may be a view of."""
    narrowed = {name: getattr(work, name).astype(np.int32) for name in ("stack", "shape", "step", "track")}
    return replace(work, **narrowed, time=work.time.copy(), count=work.count.copy())
