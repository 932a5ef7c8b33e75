"""Shortens Python's switch interval, which is how long a sampler must wait for a busy thread to give up the GIL.

At the usual 5 ms a sample nearly always lands on the next operator, as that releases the GIL, and not on the
Python before it.
"""

import os
import sys
import threading

_USUAL_SECONDS = 0.005
_ROUNDING = 1e-9  # It is stored in whole microseconds, rounded down.


class _Interval:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._wanted: dict[object, float] = {}
        self._ours: set[float] = set()

    def want(self, asker: object, seconds: float | None) -> None:
        if self._wanted.get(asker) == seconds:
            return
        with self.lock:
            if seconds is None:
                self._wanted.pop(asker, None)
            else:
                self._wanted[asker] = seconds
            self._apply()

    def _apply(self) -> None:
        # A job that has chosen an interval keeps it.
        if round(sys.getswitchinterval(), 6) in (_USUAL_SECONDS, *self._ours):
            seconds = min(self._wanted.values(), default=_USUAL_SECONDS)
            self._ours.add(seconds)
            sys.setswitchinterval(seconds + _ROUNDING)


_interval = _Interval()


def shorten(asker: object, seconds: float) -> None:
    _interval.want(asker, seconds)


def restore(asker: object) -> None:
    _interval.want(asker, None)


if hasattr(os, "register_at_fork"):  # Another thread may have held the lock.
    os.register_at_fork(after_in_child=lambda: setattr(_interval, "lock", threading.RLock()))
