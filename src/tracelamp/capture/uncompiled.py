"""Keeps TorchDynamo away from our callbacks, which it would otherwise compile as the job's frames."""

import sys
from collections.abc import Callable
from contextlib import suppress
from types import CodeType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_waiting: list[CodeType] = []


def uncompiled(function: _Function) -> _Function:
    """Marks a function, the functions defined in it and all that they call as never to be compiled.

    Unlike torch._dynamo.disable this adds no frame, and does not import Dynamo, which takes seconds.
    """
    _waiting.append(function.__code__)
    with suppress(AttributeError):
        apply()
    return function


def apply() -> None:
    """Tells torch, once it is imported. Raises AttributeError where its private switch has moved."""
    torch = sys.modules.get("torch")
    if torch is None:
        return
    frames = torch._C._dynamo.eval_frame
    while _waiting:
        code = _waiting[-1]
        if hasattr(frames, "set_code_exec_strategy"):
            skip = frames._FrameAction.SKIP
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
        else:
            frames.skip_code(code)
        _waiting[-1:] = [inner for inner in code.co_consts if isinstance(inner, CodeType)]


def being_traced() -> bool:
    """True only while Dynamo inlines the caller into a graph, where it must do nothing.

    Dynamo calls a function marked constant itself. Asking torch.compiler.is_compiling() instead
    would make it compile frames that it otherwise leaves alone.
    """
    return bool(sys._getframe(1).f_globals.get("__name__", "").startswith("torch._dynamo"))


uncompiled(being_traced)._dynamo_marked_constant = True  # type: ignore[attr-defined]
