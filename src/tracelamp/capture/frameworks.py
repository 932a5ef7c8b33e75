"""The frameworks that the job imports: their hooks, and their backends."""

import functools
import sys
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from tracelamp.capture import uncompiled
from tracelamp.capture.backends.base import Backend
from tracelamp.capture.backends.lines import LinesBackend
from tracelamp.capture.backends.torch import TorchBackend, in_backward, would_wake_a_gpu
from tracelamp.capture.backends.xla import JaxBackend, TorchXlaBackend
from tracelamp.capture.hooks import generation, lightning
from tracelamp.capture.hooks.imports import ImportWatch
from tracelamp.capture.hooks.jax import CompileHook, JitCallHook
from tracelamp.capture.hooks.loaders import LoaderHook
from tracelamp.capture.hooks.modules import ModuleCallHook
from tracelamp.capture.hooks.optimizers import OptimizerHook
from tracelamp.capture.hooks.patches import Patches
from tracelamp.capture.hooks.profilers import OwnProfilerHook
from tracelamp.capture.recorder import Recorder
from tracelamp.capture.request import Request
from tracelamp.capture.steps import Source
from tracelamp.capture.store import describe
from tracelamp.common.text import encodable


class Hook(Protocol):
    def remove(self) -> None: ...


_Made = TypeVar("_Made", bound=Hook | None)


class Attached:
    def __init__(self, recorder: Recorder, working_folder: str, on_import: Callable[[], None]) -> None:
        self.actions = lightning.Actions(recorder)
        self._recorder, self._working_folder, self._on_import = recorder, working_folder, on_import
        self._torch: Any = None
        self._model_was_called = self._jax_was_used = False
        self._hooks: list[Hook] = []
        self._module_hook: ModuleCallHook | None = None
        self._own_profiler: OwnProfilerHook | None = None

    def attach(self) -> None:
        self._once_imported("torch", self._attach_torch, has_backend=True)
        self._once_imported("torch_xla", self._attach_torch_xla, has_backend=True)
        self._once_imported("jax", self._attach_jax, has_backend=True)
        for package in lightning.PACKAGES:
            listen = functools.partial(lightning.ProfilerHook, package, self.actions)
            self._hook_once_imported(package, "steps from Lightning", listen)
        for kind in generation.HOOKS:
            package = kind.module.partition(".")[0]
            check = functools.partial(generation.require_module, kind.module)
            self._hook_once_imported(package, kind.purpose, check)
            self._hook_once_imported(kind.module, kind.purpose, functools.partial(kind, self._recorder))

    def remove(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def follow(self, source: Source) -> None:
        if self._module_hook and source > Source.WEIGHTS:
            self._module_hook.remove()
            self._module_hook = None

    def backends(self, request: Request, *, warm_up: bool) -> list[Backend]:
        backends: list[Backend] = []
        if self._torch and not (warm_up and self.operators_must_wait()):
            job_is_profiling = bool(self._own_profiler and self._own_profiler.job_is_profiling)
            backends.append(
                TorchBackend(
                    self._torch, request, job_is_profiling=job_is_profiling, device_may_come_later=not warm_up
                )
            )
        # One XLA at most: torch_xla may import JAX for its own ends.
        if TorchXlaBackend.is_in_use():
            backends.append(TorchXlaBackend(self._working_folder))
        elif JaxBackend.is_in_use():
            backends.append(JaxBackend(self._working_folder))
        # Last to start and first to stop, so that it does not trace the others.
        return backends if "python" in request.left_out else [*backends, LinesBackend(self._working_folder)]

    def can_start(self) -> bool:
        return not (self._torch and in_backward(self._torch))

    def operators_must_wait(self) -> bool:
        return bool(self._torch) and not self._model_was_called and would_wake_a_gpu(self._torch)

    def _once_imported(self, module: str, attach: Callable[[], None], *, has_backend: bool) -> None:
        def imported() -> None:
            if module in sys.modules:
                attach()
                self._on_import()
            if has_backend:
                self._recorder.backends_changed()

        if module in sys.modules:
            attach()
        else:
            before = self._recorder.close_warm_up if has_backend else lambda: None
            self._hooks.append(ImportWatch(module, before, imported))

    def _hook_once_imported(self, module: str, purpose: str, make: Callable[[], Hook | None]) -> None:
        def attach() -> None:
            self._hook(purpose, make)

        self._once_imported(module, attach, has_backend=False)

    def _hook(self, purpose: str, make: Callable[[], _Made]) -> _Made | None:
        try:
            hook = make()
        except Exception as error:
            self._hook_failed(purpose, error)
            return None
        if hook is not None:
            self._hooks.append(hook)
        return hook

    def _hook_failed(self, purpose: str, error: Exception) -> None:
        self._recorder.store.note("hook-unavailable", f"{purpose}: {describe(error)}")

    def _step_boundary(self, source: Source) -> None:
        self._recorder.mark(source, end=True, begin=True)

    def _attach_torch(self) -> None:
        torch, recorder = sys.modules["torch"], self._recorder
        self._torch = torch
        self._hook("keeping our callbacks out of torch.compile", uncompiled.apply)
        self._own_profiler = self._hook(
            "noticing the job's own profiler",
            lambda: OwnProfilerHook(torch, lambda: recorder.guard.is_inside, recorder.give_way),
        )
        self._hook(
            "steps from optimizers", lambda: OptimizerHook(lambda: self._step_boundary(Source.OPTIMIZER))
        )
        purpose = "steps from module calls"
        on_fault = functools.partial(self._hook_failed, purpose)
        self._module_hook = self._hook(
            purpose,
            lambda: ModuleCallHook(
                torch, self._first_model_call, self._step_boundary, recorder.model_returned, on_fault
            ),
        )
        self._hook("waits for data", lambda: LoaderHook(recorder.waited_for_data))
        self._hook("noticing tensors being swapped", self._watch_for_swaps)
        self._hook("noticing a GPU come into use", self._watch_for_devices)

    def _first_model_call(self) -> None:
        if not self._model_was_called and TorchXlaBackend.is_in_use():
            self._recorder.close_warm_up()  # A TPU's tracer exists only once its runtime has started.
        self._model_was_called = True
        self._recorder.work_began()

    def _watch_for_swaps(self) -> Patches:
        """torch's profiler holds weak references to inputs, and a tensor that has one cannot be swapped."""
        patches = Patches()
        if hasattr(self._torch.utils, "swap_tensors"):
            patches.before(
                self._torch.utils, "swap_tensors", lambda *args, **kwargs: self._recorder.let_go_of_tensors()
            )
        return patches

    def _watch_for_devices(self) -> None:
        for name in ("cuda", "xpu"):
            device = getattr(self._torch, name, None)
            if device is not None and device._is_compiled() and not device.is_initialized():
                device._lazy_call(self._recorder.renew_soon)

    def _attach_torch_xla(self) -> None:
        self._hook("source lines in torch_xla", TorchXlaBackend.keep_source_lines)
        self._hook("noticing the job's own profiler", lambda: self._giving_way("torch_xla.debug.profiler"))

    def _attach_jax(self) -> None:
        self._jax_was_used = JaxBackend.is_in_use()
        self._hook(
            "steps from jitted functions", lambda: JitCallHook(lambda: self._step_boundary(Source.JIT))
        )
        self._hook("compilations", lambda: CompileHook(self._jax_lowered, self._jax_compiled))
        self._hook(
            "noticing the job's own profiler", lambda: self._giving_way("jax._src.profiler", "jax.profiler")
        )

    def _giving_way(self, *modules: str) -> Patches:
        patches = Patches()
        for module in filter(None, map(sys.modules.get, modules)):
            patches.before(module, "start_trace", lambda *args, **kwargs: self._recorder.give_way())
        return patches

    def _jax_lowered(self) -> None:
        if not self._jax_was_used:
            self._jax_was_used = True
            self._recorder.backends_changed()

    def _jax_compiled(self, function: str, duration_ns: int) -> None:
        step, jax = self._recorder.clock.finished, sys.modules["jax"]
        # Step 0 ends at the first jitted call, so the loop's first turn runs on into step 1, where each eager
        # operation is compiled for shapes that are new only to it.
        if step == 1 and (hasattr(jax.numpy, function) or hasattr(jax.lax, function)):
            step = 0
        self._recorder.store.count_compilation(encodable(function), duration_ns, step)
