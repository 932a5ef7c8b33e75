"""TorchDynamo's private switch for code that it must leave alone."""

import functools
import gc
import sys
from types import CodeType, FunctionType

from tracelamp.capture.runtime.uncompiled import exempt_with, uncompiled


def exempt_our_callbacks() -> None:
    """Raises AttributeError where the switch has moved.

    Unlike torch._dynamo.disable this adds no frame, and does not import Dynamo, which takes seconds.
    """
    frames = sys.modules["torch"]._C._dynamo.eval_frame

    def exempt(code: CodeType) -> None:
        if hasattr(frames, "set_code_exec_strategy"):
            skip = frames._FrameAction.SKIP
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
        else:
            frames.skip_code(code)

    if not hasattr(frames, "set_code_exec_strategy"):
        _mark_all_our_functions()
    exempt_with(exempt)


@functools.cache
def _mark_all_our_functions() -> None:
    """The older switch does not cover what a function calls."""
    for found in gc.get_objects():
        if type(found) is FunctionType and str(found.__globals__.get("__name__")).startswith("tracelamp."):
            uncompiled(found)
