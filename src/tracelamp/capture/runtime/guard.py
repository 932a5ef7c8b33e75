"""Runs our actions one at a time, and keeps their faults from the job."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class Guard:
    def __init__(self, on_fault: Callable[[Exception], None]) -> None:
        self.is_closed = False
        self._on_fault = on_fault
        # Re-entrant, since a signal handler can run between taking the lock and setting `_inside`.
        self._lock = threading.RLock()
        self._inside: int | None = None
        self._deferred: list[Callable[[], object]] = []

    @property
    def is_inside(self) -> bool:
        """Whether this thread is in an action, perhaps below a signal handler or a finaliser."""
        return self._inside == threading.get_ident()

    def excluding_other_threads(self) -> AbstractContextManager[object]:
        return self._lock

    def defer(self, action: Callable[[], object]) -> None:
        """Only while `is_inside`. It runs on this thread, as soon as the guard is free again."""
        self._deferred.append(action)

    def run(self, action: Callable[..., _Result], *arguments: Any, timeout: float = -1) -> _Result | None:
        """None if the action failed or could not run."""
        thread = threading.get_ident()
        if self.is_closed or self._inside == thread or not self._lock.acquire(True, timeout):
            return None
        try:
            self._inside = thread
            return None if self.is_closed else action(*arguments)
        except Exception as error:
            self._on_fault(error)
            return None
        finally:
            self._inside = None
            deferred = self._deferred or ()
            if deferred:
                self._deferred = []
            self._lock.release()
            for later in deferred:
                later()

    def close_in_forked_child(self) -> None:
        self.is_closed, self._deferred = True, []
        if not self.is_inside:  # Another thread may have held it, and the child has no other thread.
            self._lock = threading.RLock()
