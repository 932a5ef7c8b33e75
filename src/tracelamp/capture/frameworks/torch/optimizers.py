"""Steps from torch optimizers: a step runs from the end of one update to the end of the next."""

import sys
import weakref
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any

from tracelamp.capture.frameworks.torch.backend import in_backward
from tracelamp.capture.runtime.uncompiled import being_traced, uncompiled

# The first optimizer seen marks steps, unless another makes this many updates to none of its own.
_UPDATES_TO_TAKE_OVER = 32
_UPDATES_TO_REPLACE_ONE_OFF = 8


def any_optimizer_exists(torch: Any) -> bool:
    """torch wraps a class's `step` when its first instance is made."""
    classes = list(torch.optim.Optimizer.__subclasses__())
    for known in classes:
        if getattr(known.step, "hooked", False):
            return True
        classes.extend(known.__subclasses__())
    return False


class OptimizerHook:
    def __init__(self, on_update: Callable[[], None]) -> None:
        self._on_update: Callable[[], None] | None = on_update
        self._marker: Callable[[], Any] = lambda: None
        self._updates = 0
        self._others: Counter[int] = Counter()
        self._handle = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(self._updated)

    def remove(self) -> None:
        self._on_update = None
        # Removing a hook while torch loops over them, which a signal can bring about, raises in the job.
        if not _is_inside_step(sys._getframe()):
            self._handle.remove()

    @uncompiled
    def _updated(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if being_traced():
            return
        # A subclass that calls super().step(), or a wrapper around another optimizer, is one update.
        if self._on_update is None or _is_inside_step(sys._getframe(1).f_back):
            return
        if in_backward(sys.modules["torch"]):  # One per parameter. The change of weights marks those steps.
            return
        marker = self._marker()
        if marker is not optimizer:
            self._others[id(optimizer)] += 1
            needed = _UPDATES_TO_TAKE_OVER if self._updates > 1 else _UPDATES_TO_REPLACE_ONE_OFF
            if marker is not None and self._others[id(optimizer)] < needed:
                return
            self._marker = weakref.ref(optimizer)
        self._others.clear()
        self._updates += 1
        self._on_update()


def _is_inside_step(frame: FrameType | None) -> bool:
    while frame is not None:
        if frame.f_code.co_name == "wrapper" and frame.f_globals.get("__name__") == "torch.optim.optimizer":
            return True
        frame = frame.f_back
    return False
