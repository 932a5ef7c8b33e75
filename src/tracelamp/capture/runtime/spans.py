"""`tracelamp.span`. Spans go in our own log: a torch annotation open across windows can crash the job."""

import functools
import inspect
import sys
from collections.abc import Callable
from threading import get_ident
from time import perf_counter_ns
from typing import Any, TypeVar, cast

from tracelamp.capture.runtime.uncompiled import being_traced, uncompiled

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MOST_IN_A_WINDOW = 1_000_000

# Label, start, end, thread.
Logged = tuple[object, int, int, int]

# Start times by (span, thread), kept at all times so that a window sees spans that began before it.
_open: dict[tuple["span", int], list[int]] = {}
_logs: list[list[Logged]] = []
_scopes: dict[tuple["span", int, int], Any] = {}  # By span, thread and depth.


class span:
    """Names a region of code in flame graphs and timelines. A context manager, or a decorator."""

    __slots__ = ("_label",)

    @uncompiled
    def __init__(self, name: str) -> None:
        self._label = name

    @uncompiled
    def __enter__(self) -> None:
        if not being_traced():
            key = (self, get_ident())
            _open.setdefault(key, []).append(perf_counter_ns())
            if "jax" in sys.modules and (scope := _jax_scope(self._label)) is not None:
                _scopes.setdefault((*key, len(_open[key])), scope).__enter__()

    @uncompiled
    def __exit__(self, *exception: object) -> None:
        if being_traced():
            return
        key = (self, get_ident())
        starts = _open.get(key)
        if not starts:
            # A generator or coroutine that moved to another thread, or a span entered in a graph.
            for other in [other for other in list(_open) if other[0] is self]:
                _open.pop(other, None)
            return
        if _scopes and (scope := _scopes.pop((*key, len(starts)), None)) is not None:
            scope.__exit__(None, None, None)
        start = starts.pop()
        if not starts:
            _open.pop(key, None)
        for log in _logs:
            if len(log) < _MOST_IN_A_WINDOW:
                log.append((self._label, start, perf_counter_ns(), key[1]))

    def __call__(self, function: _Function) -> _Function:
        label = self._label

        @functools.wraps(function)
        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with span(label):
                return await function(*args, **kwargs)

        @functools.wraps(function)
        def called(*args: Any, **kwargs: Any) -> Any:
            with span(label):
                return function(*args, **kwargs)

        @functools.wraps(function)
        def iterated(*args: Any, **kwargs: Any) -> Any:
            inner, resume, value = function(*args, **kwargs), "send", None
            while True:
                try:
                    with span(label):  # Only while it runs, and not while its consumer does.
                        item = getattr(inner, resume)(value)
                except StopIteration as finished:
                    return finished.value
                try:
                    resume, value = "send", (yield item)
                except BaseException as error:
                    resume, value = "throw", error

        if inspect.isgeneratorfunction(function):
            return cast(_Function, iterated)
        return cast(_Function, awaited if inspect.iscoroutinefunction(function) else called)


def is_traced_by_jax() -> bool:
    at_top_level = getattr(sys.modules.get("jax._src.core"), "trace_state_clean", None)
    return at_top_level is not None and not at_top_level()


def _jax_scope(label: object) -> Any:
    """Inside jax.jit the region runs once, as it is traced. Only a name scope reaches its kernels."""
    return sys.modules["jax"].named_scope(label) if isinstance(label, str) and is_traced_by_jax() else None


def start_log() -> list[Logged]:
    log: list[Logged] = []
    _logs.append(log)
    return log


def finish_log(log: list[Logged], end_ns: int) -> None:
    """Stops filling `log`, and adds the spans that are still open."""
    _logs[:] = [other for other in _logs if other is not log]
    for (still_open, thread), starts in list(_open.items()):
        log.extend((still_open._label, start, end_ns, thread) for start in list(starts))
