"""Keeps a framework's compiler away from our callbacks, which it would otherwise compile as the job's frames."""

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_waiting: list[CodeType] = []
_exempt: Callable[[CodeType], None] | None = None


def uncompiled(function: _Function) -> _Function:
    """Marks a function, the functions defined in it and all that they call as never to be compiled."""
    _waiting.append(function.__code__)
    if _exempt is not None:
        exempt_with(_exempt)
    return function


def exempt_with(exempt: Callable[[CodeType], None]) -> None:
    """Hands a compiler's own switch the code that is marked, now and from now on."""
    global _exempt
    while _waiting:
        code = _waiting[-1]
        exempt(code)
        _waiting[-1:] = [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    _exempt = exempt


@uncompiled
def being_traced() -> bool:
    """True only while Dynamo inlines the caller into a graph, where it must do nothing.

    Dynamo calls a function marked constant itself. Asking torch.compiler.is_compiling() instead
    would make it compile frames that it otherwise leaves alone.
    """
    return bool(sys._getframe(1).f_globals.get("__name__", "").startswith("torch._dynamo"))


being_traced._dynamo_marked_constant = True  # type: ignore[attr-defined]
