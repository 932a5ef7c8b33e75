"""What a rule returns, and what rules share."""

from dataclasses import dataclass

import numpy as np

from tracelamp.analysis import kernel_lines
from tracelamp.analysis.advice.job import Job
from tracelamp.analysis.replay.subject import Change, Fix, Subject
from tracelamp.model.arrays import group, sum_by
from tracelamp.model.summary import Works
from tracelamp.model.work import Work

# On a CPU, a toy model's few hundred microseconds of anything are a large share of its step.
_LEAST_ON_A_CPU_NS = 2_000_000


@dataclass
class Advice:
    code: str
    message: str
    remedy: str
    ceiling_ns: int  # The most that a fix could gain in a step, or with the scope "run" in all.
    ceiling_share: float
    line: str | None
    source: str
    scope: str = "step"


@dataclass
class Found:
    line: str | None
    evidence: str
    remedy: str
    fix: Fix | None = None  # What the replay changes to get the ceiling. None for a fault that costs no time.
    least_gain_ns: float = 0  # With a lower ceiling the advice is not given.
    culprit: str = ""  # For the verdict, where the code and the line do not say enough.
    least_to_lead_ns: float = 0  # With a lower ceiling it is listed, but is not the verdict.
    source: str = ""  # For a line that the window may not have.
    # A ceiling and its share of a step, for a fault that the step log has and the window's replay lacks.
    logged_gain: tuple[float, float] | None = None


def least_gain(job: Job, share: float, *, on_a_cpu: float | None = None) -> float:
    """That share of a step. A rule need not look further where its evidence is less than this."""
    if job.has_accelerator:
        return max(share * job.step_ns, 1)
    return max((on_a_cpu or share) * (job.step_ns - (job.measured_overhead_ns or 0)), _LEAST_ON_A_CPU_NS)


def a_step(job: Job) -> str:
    return " a step" if job.has_steps else ""


def about_kernels(saved: Works, evidence: str, remedy: str, least_gain_ns: float, culprit: str = "") -> Found:
    """For a fix that would take that time off kernels. With no line to name, it names the heaviest of them."""
    line = kernel_lines.helpful_line(saved)
    culprit = culprit or ("" if line else kernel_lines.heaviest_kernel(saved))
    remedy = f"{remedy} {kernel_lines.how_to_get_a_line(saved)}".rstrip()
    return Found(line, evidence, remedy, shortening(saved), least_gain_ns, culprit)


def shortening(saved: Works) -> Fix:
    """Takes that time off the kernels with the same stack and step."""

    def fix(subject: Subject) -> Change:
        own = Work.joined([work for window, work in saved if window is subject.window])
        tables = (subject.window.work["device"], own, subject.device)
        numbers, samples = group(
            *(np.concatenate([getattr(work, name) for work in tables]) for name in ("stack", "step"))
        )
        of_all, of_saved, of_kernel = np.split(numbers, np.cumsum([len(work) for work in tables[:2]]))
        share = sum_by(of_saved, own.time, len(samples)) / np.maximum(
            sum_by(of_all, tables[0].time, len(samples)), 1
        )
        return Change(device=1 - np.minimum(share, 1)[of_kernel])

    return fix
