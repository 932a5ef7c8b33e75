"""What our recorder logged of a whole job, in and out of its windows."""

from dataclasses import dataclass

from tracelamp.common.runfolder import SlowStep, WindowEntry
from tracelamp.model.arrays import Array


@dataclass
class History:
    rank: int
    log: Array  # Records with the fields `runfolder.STEP_FIELDS`, in order of step.
    stages: list[str]
    windows: list[WindowEntry]
    slow_steps: list[SlowStep]
