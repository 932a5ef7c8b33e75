"""Runs the recorder's actions one at a time, and keeps their faults from the job."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class Guard:
    def __init__(self, on_fault: Callable[[Exception], None]) -> None:
        self.is_closed = False
        # What a signal handler could not do, because it interrupted an action. It is called after each.
        self.afterwards: Callable[[], None] | None = None
        self._on_fault = on_fault
        self._lock = threading.Lock()
        self._inside: int | None = None

    @property
    def is_inside(self) -> bool:
        return self._inside == threading.get_ident()

    def run(self, action: Callable[..., _Result], *arguments: Any, timeout: float = -1) -> _Result | None:
        """None if the action failed or could not run."""
        thread = threading.get_ident()
        if self._inside == thread or not self._lock.acquire(True, timeout):
            return None
        try:
            self._inside = thread
            return None if self.is_closed else action(*arguments)
        except Exception as error:
            self._on_fault(error)
            return None
        finally:
            self._inside = None
            self._lock.release()
            if self.afterwards is not None:
                self.afterwards()

    def close_in_forked_child(self) -> None:
        self.is_closed, self._lock = True, threading.Lock()
