"""What a rule returns, and what rules share."""

from dataclasses import dataclass

from tracelamp.analysis.advice.job import Job

# On a CPU, a toy model's few hundred microseconds of anything are a large share of its step.
_LEAST_ON_A_CPU_NS = 2_000_000


@dataclass
class Found:
    ceiling_ns: float
    line: str | None
    evidence: str
    remedy: str
    # The ceiling has the profiler's overhead taken out, so it is a share of the unrecorded step.
    is_unrecorded: bool = False


def matters(job: Job, time_ns: float, share: float, *, on_a_cpu: float | None = None) -> bool:
    if job.has_accelerator:
        return time_ns >= share * job.step_ns > 0
    return time_ns >= max((on_a_cpu or share) * (job.step_ns - job.overhead_ns), _LEAST_ON_A_CPU_NS)


def a_step(job: Job) -> str:
    return " a step" if job.has_steps else ""
