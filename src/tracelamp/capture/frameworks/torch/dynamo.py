"""TorchDynamo's private switch for code that it must leave alone."""

import sys
from types import CodeType

from tracelamp.capture.runtime.uncompiled import exempt_with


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

    exempt_with(exempt)
