"""What a DataLoader's workers did. It is in no step's total."""

from collections.abc import Sequence
from dataclasses import dataclass

from tracelamp.measures.activity import Activity
from tracelamp.measures.measure import Selected
from tracelamp.model.summary import Works
from tracelamp.model.work import Work


@dataclass
class WorkerUse:
    workers: int  # Of one rank.
    busy_share: float
    works: Works


@dataclass
class WorkerTime:
    work: Work
    busy_ns: int
    idle_ns: int

    @classmethod
    def of(cls, activity: Activity) -> "WorkerTime":
        batches = activity.attributed.trace.workers
        return cls(
            activity.attributed.worker_work, sum(at.busy for at in batches), sum(at.idle for at in batches)
        )

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> WorkerUse | None:
        """Whatever the steps: a batch is made some steps before it is used."""
        every = [(at.window, at.window.measure(cls)) for at in selection if len(at.window.measure(cls).work)]
        if not every:
            return None
        busy, idle = sum(at.busy_ns for _, at in every), sum(at.idle_ns for _, at in every)
        workers = max(len(set(at.work.track.tolist())) for _, at in every)
        return WorkerUse(workers, busy / max(busy + idle, 1), [(window, at.work) for window, at in every])
