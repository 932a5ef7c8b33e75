"""Chooses which of several optimizers, or of several graphs, marks the job's steps."""

import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

# The first one seen marks steps, unless another runs this many times to none of its own.
_RUNS_TO_TAKE_OVER = 32
_RUNS_TO_REPLACE_ONE_OFF = 8


class Marker:
    def __init__(self) -> None:
        self._chosen: Callable[[], Any] = lambda: None
        self._runs = 0
        self._others: Counter[int] = Counter()

    def ran(self, candidate: Any) -> bool:
        """Whether this run marks a step."""
        chosen = self._chosen()
        if chosen is not candidate:
            self._others[id(candidate)] += 1
            needed = _RUNS_TO_TAKE_OVER if self._runs > 1 else _RUNS_TO_REPLACE_ONE_OFF
            if chosen is not None and self._others[id(candidate)] < needed:
                return False
            self._chosen = weakref.ref(candidate)
        self._others.clear()
        self._runs += 1
        return True
