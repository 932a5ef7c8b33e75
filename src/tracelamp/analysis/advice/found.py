"""What a rule returns, and what rules share."""

from dataclasses import dataclass

from tracelamp.analysis.advice.job import Job
from tracelamp.analysis.replay.subject import Fix

# On a CPU, a toy model's few hundred microseconds of anything are a large share of its step.
_LEAST_ON_A_CPU_NS = 2_000_000


@dataclass
class Found:
    line: str | None
    evidence: str
    remedy: str
    fix: Fix | None = None  # What the replay changes to get the ceiling. None for a fault that costs no time.
    least_gain_ns: float = 0  # With a lower ceiling the advice is not given.
    culprit: str = ""  # For the verdict, where the code and the line do not say enough.


def least_gain(job: Job, share: float, *, on_a_cpu: float | None = None) -> float:
    """That share of a step. A rule need not look further where its evidence is less than this."""
    if job.has_accelerator:
        return max(share * job.step_ns, 1)
    return max((on_a_cpu or share) * (job.step_ns - (job.measured_overhead_ns or 0)), _LEAST_ON_A_CPU_NS)


def a_step(job: Job) -> str:
    return " a step" if job.has_steps else ""
