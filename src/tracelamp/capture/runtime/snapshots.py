"""Reads other threads' stacks without keeping their frames alive.

A frame that we hold keeps the job's tensors, and hides its own end from the line tracer. Any line of Python can
lose the GIL, so each stack is copied within one call to C.
"""

import gc
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, compress, repeat, starmap, takewhile
from operator import attrgetter, is_, methodcaller
from types import CodeType, FrameType
from typing import Any, NamedTuple, cast

_FACTS = attrgetter("f_code", "f_lineno", "f_lasti", "f_globals")
_PLACE = attrgetter("f_code", "f_lineno", "f_globals")


class _Copy(NamedTuple):
    f_code: CodeType
    f_lineno: int | None
    f_lasti: int
    f_globals: dict[str, Any]
    f_locals: dict[str, Any]
    f_back: "_Copy | None"


def copy_of(ident: int, with_locals: CodeType | None = None) -> FrameType | None:
    """Stands in for that thread's innermost frame. Only frames of `with_locals` have their locals."""
    facts, scopes = _at_once(map(_FACTS, _walk(ident)), _locals(ident, with_locals))
    frame = None
    for code, *rest in reversed(facts):
        frame = _Copy(code, *rest, scopes.pop() if code is with_locals and scopes else {}, frame)  # type: ignore[call-arg]
    return cast("FrameType | None", frame)


def places_of(
    ident: int, wait: Callable[[], object] = bool
) -> list[tuple[CodeType, int | None, dict[str, Any]]]:
    """The code, line and globals of each of that thread's frames, innermost first.

    They are as of the moment at which `wait`, a function in C, gets the GIL back. That thread cannot run between.
    """
    return _at_once(map(_PLACE, _walk(ident)), first=wait)[0]


def frames_of(idents: Sequence[int]) -> list[FrameType | None]:
    """The real frames, which is quicker for many threads. It holds no other thread's."""
    getters = map(attrgetter("get"), _called(sys._current_frames))
    return _at_once(chain.from_iterable(map(map, getters, [idents])))[0]


def _at_once(*iterators: Iterator[Any], first: Callable[[], object] = bool) -> list[list[Any]]:
    """With the garbage collector off. Before Python 3.12, a collection inside _current_frames() can deadlock."""
    was_on: list[bool] = []
    switch_off = chain(
        map(deque(maxlen=0).append, _called(first)),
        map(was_on.append, _called(gc.isenabled)),
        _called(gc.disable),
    )
    switch_back = map(methodcaller("__call__"), compress([gc.enable], was_on))
    results = list(chain(switch_off, map(list, iterators), switch_back))
    return [result for result in results if result is not None]


def _called(function: Callable[[], Any]) -> Iterator[Any]:
    """Calls it only when asked for its one item."""
    return starmap(function, [()])


def _walk(ident: int) -> Iterator[Any]:
    innermost = map(methodcaller("get", ident), _called(sys._current_frames))
    return takewhile(bool, accumulate(chain(innermost, repeat("f_back")), getattr))


def _locals(ident: int, code: CodeType | None) -> Iterator[Any]:
    if code is None:
        return iter(())
    is_wanted = map(is_, map(attrgetter("f_code"), _walk(ident)), repeat(code))
    return map(attrgetter("f_locals"), compress(_walk(ident), is_wanted))
