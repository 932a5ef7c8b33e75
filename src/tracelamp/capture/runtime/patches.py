"""Wraps a framework's functions, and puts them back."""

import functools
from collections.abc import Callable
from typing import Any

from tracelamp.capture.runtime.uncompiled import uncompiled


class Patches:
    def __init__(self) -> None:
        self._made: list[tuple[Any, str, Any, Any]] = []
        self._removed = False

    @uncompiled
    def before(self, owner: Any, name: str, listener: Callable[..., None]) -> None:
        """Calls `listener` with the arguments of each call of `owner.name`, just before it."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def heard(*args: Any, **kwargs: Any) -> Any:
            if not self._removed:  # The job may have kept a reference.
                listener(*args, **kwargs)
            return original(*args, **kwargs)

        self._replace(owner, name, original, heard)

    @uncompiled
    def around(self, owner: Any, name: str, enter: Callable[..., Any], leave: Callable[[Any], None]) -> None:
        """As `before`. However the call ends, `leave` then gets what `enter` returned."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def heard(*args: Any, **kwargs: Any) -> Any:
            if self._removed:
                return original(*args, **kwargs)
            entered = enter(*args, **kwargs)
            try:
                return original(*args, **kwargs)
            finally:
                leave(entered)

        self._replace(owner, name, original, heard)

    @uncompiled
    def after(self, owner: Any, name: str, listener: Callable[[Any], None]) -> None:
        """Calls `listener` with what each call returns."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def heard(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not self._removed:
                listener(result)
            return result

        self._replace(owner, name, original, heard)

    @uncompiled
    def changing(self, owner: Any, name: str, position: int, change: Callable[[Any], Any]) -> None:
        """Passes the argument at that position through `change`."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def heard(*args: Any, **kwargs: Any) -> Any:
            if not self._removed and position < len(args):
                args = (*args[:position], change(args[position]), *args[position + 1 :])
            return original(*args, **kwargs)

        self._replace(owner, name, original, heard)

    def _replace(self, owner: Any, name: str, original: Any, heard: Any) -> None:
        self._made.append((owner, name, original, heard))
        setattr(owner, name, heard)

    def remove(self) -> None:
        self._removed = True
        for owner, name, original, heard in self._made:
            if vars(owner).get(name) is heard:
                setattr(owner, name, original)
