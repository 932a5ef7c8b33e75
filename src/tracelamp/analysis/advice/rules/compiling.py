"""The rule for code that is compiled again and again."""

import numpy as np

from tracelamp.analysis.advice.found import Found
from tracelamp.analysis.advice.job import Job
from tracelamp.analysis.replay.subject import Change
from tracelamp.common.roles import is_framework_code
from tracelamp.measures.breakdown import StepParts
from tracelamp.model.arrays import NONE, Array
from tracelamp.model.meanings import Meaning
from tracelamp.model.summary import Summary, heaviest
from tracelamp.model.work import Work

# Tracing and cache misses around a compilation are not marked as part of it.
_MOST_AROUND_COMPILING = 3
_LEAST_SHARE = 0.03


def recompile(job: Job) -> Found | None:
    compiling = job.column(lambda window: window.measure(StepParts).compiling)
    steps = int(np.count_nonzero(compiling))
    # One compilation may be a function's first.
    if (
        not job.has_steps
        or steps < 2 * len({window.rank for window, _ in job.rows})
        or compiling.mean() < _LEAST_SHARE * job.step_ns
    ):
        return None
    calling = [(window, work.take(_compiles(window, work))) for window, work in job.work("host")]
    share = min(_MOST_AROUND_COMPILING * compiling.mean() / max(job.time(calling), 1), 1)
    return Found(
        heaviest(calling, "line"),
        f"Code is compiled again in {steps} of {job.count} steps.",
        "Keep shapes, types and static values the same from step to step, by padding or dynamic=True. "
        "TORCH_LOGS=recompiles or JAX_EXPLAIN_CACHE_MISSES=1 says what changed.",
        lambda subject: Change(host=1 - share * _compiles(subject.window, subject.host)),
        _LEAST_SHARE * job.step_ns,
    )


def _compiles(window: Summary, work: Work) -> Array:
    """Beside the work: whether it is on a line that compiles, in a step that does."""
    stacks = window.stacks
    inside = stacks.ending_in(lambda frame: frame.role == "compile" or bool(frame.meaning & Meaning.COMPILE))
    own_code = stacks.nearest(
        stacks.ending_in(lambda frame: frame.kind == "python" and not is_framework_code(frame.role))
    )
    under = stacks.nearest(np.isin(np.arange(len(stacks)), own_code[inside]) | inside) != NONE
    found: Array = under[work.stack] & (window.measure(StepParts).compiling[work.step] > 0)
    return found
