"""What our recorder logged of a whole job, in and out of its windows."""

from dataclasses import dataclass, field

from tracelamp.common.runfolder import Failure, SlowStep, WindowEntry
from tracelamp.model.arrays import Array, none


@dataclass
class History:
    rank: int
    log: Array  # Records with the fields `runfolder.STEP_FIELDS`, in order of step.
    stages: list[str]
    windows: list[WindowEntry]
    slow_steps: list[SlowStep]
    memory: Array = field(default_factory=lambda: none(0))  # Likewise, with `runfolder.MEMORY_FIELDS`.


@dataclass
class Ending:
    """How a process failed. It has an exception, or its command's exit status, or both."""

    rank: int | None  # None for a process that is no rank, such as a launcher.
    failure: Failure | None
    status: int | None
    steps: int
    ended_ns: int | None
