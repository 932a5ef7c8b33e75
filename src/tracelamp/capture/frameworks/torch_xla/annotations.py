"""Step numbers in XLA's own traces, for those that a client takes from its profiler server."""

import sys
from contextlib import AbstractContextManager, nullcontext


def step_annotation(name: str, number: int) -> AbstractContextManager[object]:
    """Not a StepTrace, whose sync would change the job's graphs."""
    native = getattr(sys.modules.get("torch_xla"), "_XLAC", None)
    return nullcontext() if native is None else native.profiler.TraceMe(name, step_num=number, _r=1)
