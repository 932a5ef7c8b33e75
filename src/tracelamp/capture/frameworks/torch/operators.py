"""What the line tracer needs of torch: word of a thread's next operator, and a way onto autograd's threads."""

import functools
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from tracelamp.capture.runtime.uncompiled import uncompiled

_armed = threading.local()


class TorchOperators:
    def __init__(self, torch: Any, has_compiled: Callable[[], bool]) -> None:
        self._torch, self._has_compiled = torch, has_compiled
        self._reached: set[object] = set()

    def before_next(self, listener: Callable[[], None]) -> Callable[[], None] | None:
        """Through a torch function mode, which leaves the stack as soon as it has seen one call."""
        core = self._torch._C
        # Compiled code guards on the stack of modes, and the autograd engine swaps it in and out.
        if (
            self._has_compiled()
            or core._len_torch_function_stack()
            or not core._is_torch_function_enabled()
            or core._current_graph_task_id() != -1
            or sys.getprofile() is not None
        ):
            return None
        mode = _armed.mode = _mode_class(self._torch)(listener)
        core._push_on_torch_function_stack(mode)
        cancel: Callable[[], None] = mode.cancel
        return cancel

    def on_backward_threads(self, call: FrameType, listener: Callable[[], None]) -> None:
        """The root of the graph runs first, on its device's thread. On a CPU that is the caller."""
        if self._has_compiled():  # Compiled autograd would trace the hook.
            return
        arguments = call.f_locals
        roots: Any = arguments.get("tensors", arguments.get("outputs"))
        for root in roots if isinstance(roots, (list, tuple)) else [roots]:
            is_off_the_cpu = type(root) is self._torch.Tensor and not root.is_cpu
            if is_off_the_cpu and root.grad_fn is not None and root.device not in self._reached:
                self._reached.add(root.device)
                root.grad_fn.register_prehook(lambda gradients: listener())


def before_compiling() -> None:
    """Dynamo would compile our mode into the job's graph."""
    if mode := vars(_armed).pop("mode", None):
        mode.tell()


@functools.cache
@uncompiled
def _mode_class(torch: Any) -> Any:
    core = torch._C

    class NextOperator(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __init__(self, listener: Callable[[], None]) -> None:
            super().__init__()
            self._listener: Callable[[], None] | None = listener

        def tell(self) -> None:
            listener, self._listener = self._listener, None
            if listener is not None:
                listener()

        def cancel(self) -> bool:
            """False where it is not on the stack, as during its own call."""
            self._listener = None
            modes = [core._pop_torch_function_stack() for _ in range(core._len_torch_function_stack())]
            for mode in reversed(modes):
                if mode is not self:
                    core._push_on_torch_function_stack(mode)
            return any(mode is self for mode in modes)

        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            self.tell()
            try:
                return function(*args, **(kwargs or {}))
            finally:
                # torch puts the mode back after this call, so it is removed at the first event after that.
                if sys.getprofile() is None:
                    sys.setprofile(self._leave)

        def _leave(self, *event: object) -> None:
            if self.cancel():
                sys.setprofile(None)

    return NextOperator
