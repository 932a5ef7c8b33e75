"""Steps from calls of the outermost module, for jobs whose updates no optimizer reports.

Global module hooks add graph breaks, a patched __call__ can switch compilation off, and hooks on the
model are pickled with it. But every call first reads `self._compiled_call_impl`, so a descriptor of
that name sees calls without changing them. Dynamo would guard on the descriptor, and recompile when
it goes. So it is on `nn.Module` only until the model is found or something compiles, and after that
only on classes that Dynamo does not trace: the outermost module's, and its own wrapper.
"""

import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from tracelamp.capture.frameworks.imports import ImportWatch
from tracelamp.capture.frameworks.torch.backend import in_backward
from tracelamp.capture.frameworks.torch.optimizers import any_optimizer_exists
from tracelamp.capture.policy.steps import Source
from tracelamp.capture.runtime.threads import CalledWhenDropped
from tracelamp.capture.runtime.uncompiled import uncompiled
from tracelamp.capture.runtime.watchdog import on_main_thread

_ATTRIBUTE = "_compiled_call_impl"
_CALLS_WITHOUT_BACKWARD = 4  # After these, an optimizer is taken to be one that will never be used.


def _nothing() -> None:
    return None


class _Descriptor:
    def __init__(self, on_read: Callable[[Any], None]) -> None:
        self._on_read = on_read

    @uncompiled
    def __get__(self, module: Any, owner: type | None = None) -> Any:
        if module is None:
            return None
        self._on_read(module)
        return module.__dict__.get(_ATTRIBUTE)

    def __set__(self, module: Any, value: Any) -> None:
        module.__dict__[_ATTRIBUTE] = value

    def __delete__(self, module: Any) -> None:
        module.__dict__.pop(_ATTRIBUTE, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # cloudpickle copies a script's classes with their attributes.


class ModuleCallHook:
    def __init__(
        self,
        torch: Any,
        on_first_call: Callable[[Any], None],
        on_step: Callable[[Source], None],
        on_worker_return: Callable[[], None],
        on_fault: Callable[[Exception], None],
    ) -> None:
        self._torch, self._base = torch, torch.nn.Module
        self._on_first_call, self._on_step, self._on_fault = on_first_call, on_step, on_fault
        self._on_worker_return = on_worker_return
        self._call = self._base._wrapped_call_impl.__code__
        if self._call.co_names[:1] != (_ATTRIBUTE,) or vars(self._base)[_ATTRIBUTE] is not None:
            raise AttributeError(f"Module.__call__ does not start by reading {_ATTRIBUTE}")
        self._descriptor = _Descriptor(self._read)
        self._classes: set[type] = set()
        self._marker: Callable[[], Any] = _nothing  # A weak reference to the module whose calls mark steps.
        self._marker_has_weights = False
        self._marker_calls = 0
        # By name: a weak reference to a tensor would stop the job from swapping it.
        self._weight_name: str | None = None
        self._weight_version: int | None = None
        self._first_read: int | None = None
        self._training = self._compiled = self._removed = False
        self._dynamo: Any = None
        self._import_watch = None
        if "torch._dynamo" in sys.modules:
            self._watch_dynamo()
        else:
            self._import_watch = ImportWatch("torch._dynamo", _nothing, self._watch_dynamo)
        self._place()

    def remove(self) -> None:
        self._removed = True
        self._place()
        if self._import_watch:
            self._import_watch.remove()
        if self._dynamo:
            vars(self._dynamo.callback_handler).pop("run_start_callbacks", None)

    def _place(self) -> None:
        """Moves the descriptor to the classes that need it now, and off all others."""
        marker = self._marker()
        wanted = set() if marker is None else {type(marker)}
        if not self._compiled and (marker is None or not self._marker_has_weights or self._marker_calls < 2):
            wanted = {self._base}
        elif self._dynamo:
            wanted.add(self._dynamo.eval_frame.OptimizedModule)
        wanted = set() if self._removed else wanted
        for known in self._classes - wanted:
            if known is self._base:
                setattr(known, _ATTRIBUTE, None)
            else:
                delattr(known, _ATTRIBUTE)
        for new in wanted - self._classes:
            setattr(new, _ATTRIBUTE, self._descriptor)
        self._classes = wanted

    def _watch_dynamo(self) -> None:
        dynamo = sys.modules.get("torch._dynamo")
        announce = getattr(getattr(dynamo, "callback_handler", None), "run_start_callbacks", None)
        if dynamo is None or announce is None:
            self._compiled = dynamo is not None  # With no way to know, assume so.
        else:

            def compile_starts(*arguments: Any) -> None:
                self._compile_starts()
                announce(*arguments)

            # Not a registered callback, which torch._dynamo.reset() would drop.
            self._dynamo, dynamo.callback_handler.run_start_callbacks = dynamo, compile_starts
            self._compiled = bool(dynamo.utils.counters.get("frames") or dynamo.convert_frame.FRAME_COUNTER)
        self._place()

    def _compile_starts(self) -> None:
        self._compiled = True
        marker, outermost = self._marker(), self._outermost_call(sys._getframe())
        is_around_it = outermost is not None and outermost.f_locals.get("self") is marker
        if marker is not None and not is_around_it and not self._is_plain(marker):
            self._marker = _nothing
        self._place()

    def _is_plain(self, module: Any) -> bool:
        """Dynamo goes straight to `forward` of such a module, and never meets the descriptor."""
        hooks = (
            table
            for name, table in vars(module).items()
            if name.endswith("ward_hooks") or "ward_pre_" in name
        )
        return (
            type(module).__call__ is self._base.__call__ and "forward" not in vars(module) and not any(hooks)
        )

    def _read(self, module: Any) -> None:
        marker = self._marker()
        # A compiled wrapper takes over from the module inside it, which Dynamo now calls.
        wraps_marker = self._compiled and vars(module).get("_modules", {}).get("_orig_mod") is marker
        settled = marker is not None and self._marker_has_weights and self._marker_calls > 1
        if marker is not module and settled and not wraps_marker:
            return
        reader = sys._getframe(2)
        if reader.f_code is not self._call:
            return
        self._first_read = self._first_read or reader.f_lasti
        if reader.f_lasti != self._first_read or self._outermost_call(reader) is not reader:
            return
        try:
            if not in_backward(self._torch) and (marker is module or self._adopt(module)):
                self._marker_called(module)
                if not on_main_thread() and not self._training:
                    # The frame drops this local as the call returns, which tells us so without a wrapper.
                    reader.f_locals["tracelamp"] = CalledWhenDropped(self._on_worker_return)
        except Exception as error:
            self.remove()
            self._on_fault(error)

    def _adopt(self, module: Any) -> bool:
        """Losses and data transforms are modules too, so one with weights replaces one without."""
        named = list(module.named_parameters()) if "_modules" in vars(module) else []
        marker = self._marker()
        # An encoder that runs first gives way to the model that holds it.
        if marker is not None and (
            not named or (self._marker_has_weights and not any(at is marker for at in module.modules()))
        ):
            return False
        self._marker, self._marker_has_weights = weakref.ref(module, lambda _: self._place()), bool(named)
        plain = (name for name, at in named if type(at) is self._torch.nn.Parameter and at.requires_grad)
        self._weight_name, self._weight_version, self._marker_calls = next(plain, None), None, 0
        self._place()
        self._on_first_call(module)
        return True

    def _marker_called(self, module: Any) -> None:
        self._marker_calls += 1
        if self._marker_calls == 2:
            self._place()
        if not self._training and (self._torch.is_grad_enabled() or not self._marker_has_weights):
            self._training = any_optimizer_exists(self._torch)
        if not (self._training and (self._torch.is_grad_enabled() or not self._marker_has_weights)):
            self._on_step(Source.MODULE)
            return
        weight = module
        for name in (self._weight_name or "absent").split("."):
            weight = getattr(weight, name, None)
        if weight is None:
            return
        # A compiled optimizer runs no hooks, but its update shows in the weights.
        before, self._weight_version = self._weight_version, weight._version
        if before not in (None, self._weight_version):
            self._on_step(Source.WEIGHTS)
        elif self._marker_calls > _CALLS_WITHOUT_BACKWARD and weight.is_leaf and weight.grad is None:
            self._on_step(Source.MODULE)

    def _outermost_call(self, frame: FrameType | None) -> FrameType | None:
        outermost = None
        while frame is not None:
            outermost = frame if frame.f_code is self._call else outermost
            frame = frame.f_back
        return outermost
