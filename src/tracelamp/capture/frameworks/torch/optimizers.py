"""Steps from torch optimizers: a step runs from the end of one update to the end of the next."""

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from tracelamp.capture.frameworks.torch.backend import in_backward
from tracelamp.capture.frameworks.torch.marker import Marker
from tracelamp.capture.runtime.uncompiled import being_traced, uncompiled


def any_optimizer_exists(torch: Any) -> bool:
    """torch wraps a class's `step` when its first instance is made."""
    classes = list(torch.optim.Optimizer.__subclasses__())
    for known in classes:
        if getattr(known.step, "hooked", False):
            return True
        classes.extend(known.__subclasses__())
    return False


class _Depth(threading.local):
    value = 0


class OptimizerHook:
    def __init__(self, on_update: Callable[[], None], is_only_captured: Callable[[Any], bool]) -> None:
        self._on_update: Callable[[], None] | None = on_update
        self._is_only_captured = is_only_captured
        self._marker, self._muted = Marker(), _Depth()
        self._handle = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(self._updated)

    def remove(self) -> None:
        self._on_update = None
        # Removing a hook while torch loops over them, which a signal can bring about, raises in the job.
        if not _is_inside_step(sys._getframe()):
            self._handle.remove()

    def mute(self) -> None:
        """Until `unmute`, this thread's updates are only parts of one that a wrapper will report."""
        self._muted.value += 1

    def unmute(self) -> None:
        self._muted.value -= 1

    def report(self, optimizer: Any) -> None:
        """A whole update has ended, by an optimizer or by whatever stands for one."""
        on_update = self._on_update
        if on_update is None or self._muted.value or self._is_only_captured(optimizer):
            return
        if self._marker.ran(optimizer):
            on_update()

    @uncompiled
    def _updated(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if being_traced():
            return
        # A subclass that calls super().step(), or a wrapper around another optimizer, is one update.
        if self._on_update is None or _is_inside_step(sys._getframe(1).f_back):
            return
        if in_backward(sys.modules["torch"]):  # One per parameter. The change of weights marks those steps.
            return
        self.report(optimizer)


def _is_inside_step(frame: FrameType | None) -> bool:
    while frame is not None:
        if frame.f_code.co_name == "wrapper" and frame.f_globals.get("__name__") == "torch.optim.optimizer":
            return True
        frame = frame.f_back
    return False
