"""The rule for code that is compiled again and again."""

import numpy as np

from tracelamp.analysis.advice.found import Found
from tracelamp.analysis.advice.job import Job
from tracelamp.common.roles import is_framework_code
from tracelamp.measures.breakdown import StepParts
from tracelamp.model.arrays import NONE
from tracelamp.model.meanings import Meaning
from tracelamp.model.summary import Summary, heaviest
from tracelamp.model.work import Work

# Tracing and cache misses around a compilation are not marked as part of it.
_MOST_AROUND_COMPILING = 3


def recompile(job: Job) -> Found | None:
    compiling = job.column("compiling")
    steps = int(np.count_nonzero(compiling))
    # One compilation may be a function's first.
    if (
        not job.has_steps
        or steps < 2 * len({window.rank for window, _ in job.rows})
        or compiling.mean() < 0.03 * job.step_ns
    ):
        return None
    calling = [(window, _on_lines_that_compile(window, work)) for window, work in job.work("host")]
    marked = job.mean("compiling")
    return Found(
        min(max(job.time(calling), marked), _MOST_AROUND_COMPILING * marked),
        heaviest(calling, "line"),
        f"Code is compiled again in {steps} of {job.count} steps.",
        "Keep shapes, types and static values the same from step to step, by padding or dynamic=True. "
        "TORCH_LOGS=recompiles or JAX_EXPLAIN_CACHE_MISSES=1 says what changed.",
    )


def _on_lines_that_compile(window: Summary, work: Work) -> Work:
    stacks = window.stacks
    inside = stacks.ending_in(lambda frame: frame.role == "compile" or bool(frame.meaning & Meaning.COMPILE))
    own_code = stacks.nearest(
        stacks.ending_in(lambda frame: frame.kind == "python" and not is_framework_code(frame.role))
    )
    under = stacks.nearest(np.isin(np.arange(len(stacks)), own_code[inside])) != NONE
    return work.take(under[work.stack] & (window.measure(StepParts).compiling[work.step] > 0))
