"""torch's hooks, and when its backend may be used."""

import sys
from functools import partial
from typing import Any

from tracelamp.capture.frameworks.base import Framework
from tracelamp.capture.frameworks.patches import Patches
from tracelamp.capture.frameworks.torch.backend import DEVICES, TorchBackend, in_backward, would_wake_a_gpu
from tracelamp.capture.frameworks.torch.dynamo import exempt_our_callbacks
from tracelamp.capture.frameworks.torch.loaders import LoaderHook
from tracelamp.capture.frameworks.torch.module_names import ModuleNames
from tracelamp.capture.frameworks.torch.modules import ModuleCallHook
from tracelamp.capture.frameworks.torch.optimizers import OptimizerHook
from tracelamp.capture.frameworks.torch.processes import is_loader_worker, process_group_rank
from tracelamp.capture.frameworks.torch.profilers import OwnProfilerHook
from tracelamp.capture.policy import events
from tracelamp.capture.policy.request import Request
from tracelamp.capture.policy.steps import Source
from tracelamp.common.lifecycle import State


class Torch(Framework):
    services = ("torch/_inductor/compile_worker",)
    helper_threads = ("QueueFeederThread", "_pin_memory_loop")  # They only move a DataLoader's batches along.
    rank = staticmethod(process_group_rank)
    is_helper_process = staticmethod(is_loader_worker)

    _torch: Any = None
    _model_was_called = False
    _module_hook: ModuleCallHook | None = None
    _own_profiler: OwnProfilerHook | None = None

    def attach(self) -> None:
        self.once_imported("torch", self._attach, has_backend=True)

    def backend(self, request: Request, *, warm_up: bool) -> TorchBackend | None:
        if self._torch is None or (warm_up and self._operators_must_wait()):
            return None
        job_is_profiling = bool(self._own_profiler and self._own_profiler.job_is_profiling)
        return TorchBackend(
            self._torch, request, job_is_profiling=job_is_profiling, device_may_come_later=not warm_up
        )

    def module_calls(self) -> ModuleNames | None:
        return None if self._torch is None else ModuleNames(self._torch.nn.Module)

    def can_start(self) -> bool:
        return self._torch is None or not in_backward(self._torch)

    def source_changed(self, source: Source) -> None:
        if self._module_hook is not None and source > Source.WEIGHTS:
            self._module_hook.remove()
            self._module_hook = None

    def recording_ends(self) -> None:
        if self.dispatcher.policy.state is State.WARM_UP and self._operators_must_wait():
            self.dispatcher.store.note("operators-not-started")

    def _operators_must_wait(self) -> bool:
        return self._torch is not None and not self._model_was_called and would_wake_a_gpu(self._torch)

    def _attach(self) -> None:
        self._torch, dispatcher = sys.modules["torch"], self.dispatcher
        self.hook("keeping our callbacks out of torch.compile", exempt_our_callbacks)
        self._own_profiler = self.hook(
            "noticing the job's own profiler",
            lambda: OwnProfilerHook(
                self._torch, lambda: dispatcher.guard.is_inside, dispatcher.yield_to_other_profiler
            ),
        )
        self.hook(
            "steps from optimizers", lambda: OptimizerHook(partial(self.step_boundary, Source.OPTIMIZER))
        )
        purpose = "steps from module calls"
        self._module_hook = self.hook(
            purpose,
            lambda: ModuleCallHook(
                self._torch,
                self._model_found,
                self.step_boundary,
                dispatcher.model_returned,
                partial(self.hook_failed, purpose),
            ),
        )
        self.hook("waits for data", lambda: LoaderHook(dispatcher.waited_for_data))
        self.hook("noticing tensors being swapped", self._watch_for_swaps)
        self.hook("noticing a GPU come into use", self._watch_for_devices)

    def _model_found(self) -> None:
        if not self._model_was_called:
            self._model_was_called = True
            self.host.first_model_call()
            self.dispatcher.work_began(window_lacks_backend=not self._is_collecting())

    def _is_collecting(self) -> bool:
        window = self.dispatcher.window
        return window is not None and window.has(TorchBackend.name)

    def _watch_for_swaps(self) -> Patches:
        """torch's profiler holds weak references to inputs, and a tensor that has one cannot be swapped."""

        def swapping(*args: Any, **kwargs: Any) -> None:
            if self._is_collecting():
                self.dispatcher.send(events.TensorsSwapping())

        patches = Patches()
        if hasattr(self._torch.utils, "swap_tensors"):
            patches.before(self._torch.utils, "swap_tensors", swapping)
        return patches

    def _watch_for_devices(self) -> None:
        for name in DEVICES:
            device = getattr(self._torch, name, None)
            if device is not None and device._is_compiled() and not device.is_initialized():
                device._lazy_call(partial(self.dispatcher.send, events.DeviceAppeared()))
