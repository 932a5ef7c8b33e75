"""Steps for jobs with no optimizer: a step runs from one call of the outermost module to the next.

Global module hooks add graph breaks, a patched __call__ can switch compilation off, and hooks on
the model are pickled with it. But every call first reads `self._compiled_call_impl`, which Dynamo
does not, so a descriptor there sees calls without changing them.
"""

import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from tracelamp.capture.hooks.optimizers import any_optimizer_exists
from tracelamp.capture.uncompiled import being_traced, uncompiled

_ATTRIBUTE = "_compiled_call_impl"


class ModuleCallHook:
    def __init__(self, torch: Any, on_first_call: Callable[[], None], on_step: Callable[[], None]) -> None:
        self._torch = torch
        self._on_first_call, self._on_step = on_first_call, on_step
        self._call = torch.nn.Module._wrapped_call_impl.__code__
        if self._call.co_names[:1] != (_ATTRIBUTE,) or getattr(torch.nn.Module, _ATTRIBUTE) is not None:
            raise AttributeError(f"Module.__call__ does not start by reading {_ATTRIBUTE}")
        self._marker: Callable[[], Any] = lambda: None
        self._marker_has_weights = False
        self._first_read: int | None = None
        self._training = False
        setattr(torch.nn.Module, _ATTRIBUTE, self)

    def remove(self) -> None:
        if vars(self._torch.nn.Module).get(_ATTRIBUTE) is self:
            setattr(self._torch.nn.Module, _ATTRIBUTE, None)

    @uncompiled
    def __get__(self, module: Any, owner: type | None = None) -> Any:
        if module is None:
            return None
        marker = self._marker()
        if (marker is module or marker is None or not self._marker_has_weights) and not being_traced():
            self._called(module, sys._getframe(1))
        return module.__dict__.get(_ATTRIBUTE)

    def __set__(self, module: Any, value: Any) -> None:
        module.__dict__[_ATTRIBUTE] = value

    def __delete__(self, module: Any) -> None:
        module.__dict__.pop(_ATTRIBUTE, None)

    def _called(self, module: Any, reader: FrameType) -> None:
        if reader.f_code is not self._call:
            return
        self._first_read = self._first_read or reader.f_lasti
        if reader.f_lasti != self._first_read or self._is_nested(reader):
            return
        marker = self._marker()
        if marker is not module:
            # Losses and data transforms are modules too, so one with weights replaces one without.
            has_weights = any(vars(part).get("_parameters") for part in _parts(module))
            if marker is not None and not has_weights:
                return
            self._marker, self._marker_has_weights = weakref.ref(module), has_weights
            self._on_first_call()
        self._training = self._training or any_optimizer_exists(self._torch)
        # With an optimizer waiting, these calls are parts of a training step that it will mark.
        if not (self._training and (self._torch.is_grad_enabled() or not self._marker_has_weights)):
            self._on_step()

    def _is_nested(self, reader: FrameType) -> bool:
        frame = reader.f_back
        while frame is not None:
            if frame.f_code is self._call or frame.f_globals.get("__name__") == "torch._dynamo.convert_frame":
                return True
            frame = frame.f_back
        return bool(self._torch._C._current_graph_task_id() != -1)


def _parts(module: Any) -> list[Any]:
    return list(module.modules()) if "_modules" in vars(module) else []
