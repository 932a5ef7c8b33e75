"""Ties a recorder to this process: its frameworks' hooks, its exit and its forks."""

import atexit
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

from tracelamp.capture import uncompiled
from tracelamp.capture.backends.base import Backend
from tracelamp.capture.backends.lines import LinesBackend
from tracelamp.capture.backends.torch import TorchBackend, in_backward, would_wake_a_gpu
from tracelamp.capture.backends.xla import JaxBackend, TorchXlaBackend
from tracelamp.capture.hooks import lightning, xla_server
from tracelamp.capture.hooks.imports import ImportWatch
from tracelamp.capture.hooks.jax import CompileHook, JitCallHook
from tracelamp.capture.hooks.modules import ModuleCallHook
from tracelamp.capture.hooks.optimizers import OptimizerHook
from tracelamp.capture.hooks.patches import Patches
from tracelamp.capture.hooks.profilers import OwnProfilerHook
from tracelamp.capture.recorder import Recorder, State
from tracelamp.capture.request import Request
from tracelamp.capture.steps import Source
from tracelamp.capture.store import Store, describe
from tracelamp.common.text import encodable


class _Hook(Protocol):
    def remove(self) -> None: ...


_Made = TypeVar("_Made", bound=_Hook | None)


class Session:
    """A process has at most one at a time. An automatic one is from `tracelamp run`."""

    current: ClassVar["Session | None"] = None

    def __init__(
        self, run_folder: Path, request: Request, *, automatic: bool, earlier: "Session | None" = None
    ) -> None:
        self.automatic = automatic
        self.recorder: Recorder = Recorder(Store(run_folder, request), request, self)
        if earlier is not None:
            self.recorder.carry_on_from(earlier.recorder)
        self.actions = lightning.Actions(self.recorder)
        self._request = request
        self._working_folder = str(Path.cwd()).rstrip(os.sep) + os.sep
        self._torch: Any = None
        self._model_was_called = self._jax_was_used = False
        self._hooks: list[_Hook] = []
        self._module_hook: ModuleCallHook | None = None
        self._own_profiler: OwnProfilerHook | None = None

    def start(self, *, record_now: bool) -> None:
        """Without `record_now`, nothing is recorded until the process imports or uses a framework."""
        if (outer := Session.current) is not None:
            wrote = f"tracelamp.profile() wrote {self.recorder.store.run_folder}"
            outer.recorder.store.note("other-profiler-active", wrote)
            outer.stop("other profiler")
        Session.current = self
        atexit.register(self.stop)
        self._once_imported("torch", self._attach_torch, has_backend=True)
        self._once_imported("torch_xla", self._attach_torch_xla, has_backend=True)
        self._once_imported("jax", self._attach_jax, has_backend=True)
        for package in lightning.PACKAGES:
            self._once_imported(
                package, functools.partial(self._attach_lightning, package), has_backend=False
            )
        self.recorder.start(record_now=record_now)

    @uncompiled.uncompiled
    def stop(self, reason: str = "end") -> None:
        recorder = self.recorder
        if recorder.state is State.WARM_UP and self._torch and self._operators_must_wait():
            recorder.store.note("operators-not-started")
        self.actions.end_loop()
        recorder.stop(reason)

    def backends(self, *, warm_up: bool) -> list[Backend]:
        backends: list[Backend] = []
        if self._torch and not (warm_up and self._operators_must_wait()):
            job_is_profiling = bool(self._own_profiler and self._own_profiler.job_is_profiling)
            backends.append(
                TorchBackend(
                    self._torch, job_is_profiling=job_is_profiling, device_may_come_later=not warm_up
                )
            )
        # One XLA at most: torch_xla may import JAX for its own ends.
        if TorchXlaBackend.is_in_use():
            backends.append(TorchXlaBackend(self._working_folder))
        elif JaxBackend.is_in_use():
            backends.append(JaxBackend(self._working_folder))
        # Last to start and first to stop, so that it does not trace the others.
        return [*backends, LinesBackend(self._working_folder)]

    def follow(self, source: Source, state: State) -> None:
        if self._module_hook and (source > Source.WEIGHTS or state in (State.DONE, State.STOPPED)):
            self._module_hook.remove()
            self._module_hook = None
        if state is State.STOPPED:
            while self._hooks:
                self._hooks.pop().remove()
            atexit.unregister(self.stop)
            if Session.current is self:
                Session.current = None
        elif source and self._request.xla_port is not None:
            xla_server.start(self._request.xla_port, self.recorder.store)

    def can_start(self) -> bool:
        return not (self._torch and in_backward(self._torch))

    def is_helper_process(self) -> bool:
        worker = sys.modules.get("torch.utils.data._utils.worker")
        return self.automatic and getattr(worker, "_worker_info", None) is not None

    def leave_in_forked_child(self) -> None:
        """A child of `tracelamp run` may become a rank, so it gets a recorder of its own."""
        self.recorder.leave_in_forked_child()
        if self.automatic:
            Session(self.recorder.store.run_folder, self._request, automatic=True).start(record_now=False)

    def _once_imported(self, module: str, attach: Callable[[], None], *, has_backend: bool) -> None:
        def imported() -> None:
            if module in sys.modules:
                attach()
                # Again, so that it runs before the framework's own clean-up at exit.
                atexit.unregister(self.stop)
                atexit.register(self.stop)
            if has_backend:
                self.recorder.backends_changed()

        if module in sys.modules:
            attach()
        else:
            before = self.recorder.close_warm_up if has_backend else lambda: None
            self._hooks.append(ImportWatch(module, before, imported))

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
        self.recorder.store.note("hook-unavailable", f"{purpose}: {describe(error)}")

    def _step_boundary(self, source: Source) -> None:
        self.recorder.mark(source, end=True, begin=True)

    def _operators_must_wait(self) -> bool:
        return not self._model_was_called and would_wake_a_gpu(self._torch)

    def _attach_torch(self) -> None:
        torch, recorder = sys.modules["torch"], self.recorder
        self._torch = torch
        self._hook("keeping our callbacks out of torch.compile", uncompiled.apply)
        self._own_profiler = self._hook(
            "noticing the job's own profiler",
            lambda: OwnProfilerHook(torch, lambda: recorder.is_acting, recorder.give_way),
        )
        self._hook(
            "steps from optimizers", lambda: OptimizerHook(lambda: self._step_boundary(Source.OPTIMIZER))
        )
        purpose = "steps from module calls"
        on_fault = functools.partial(self._hook_failed, purpose)
        self._module_hook = self._hook(
            purpose, lambda: ModuleCallHook(torch, self._first_model_call, self._step_boundary, on_fault)
        )
        self._hook("noticing tensors being swapped", self._watch_for_swaps)
        self._hook("noticing a GPU come into use", self._watch_for_devices)

    def _first_model_call(self) -> None:
        if not self._model_was_called and TorchXlaBackend.is_in_use():
            self.recorder.close_warm_up()  # A TPU's tracer exists only once its runtime has started.
        self._model_was_called = True
        self.recorder.work_began()

    def _watch_for_swaps(self) -> Patches:
        """torch's profiler holds weak references to inputs, and a tensor that has one cannot be swapped."""
        patches = Patches()
        if hasattr(self._torch.utils, "swap_tensors"):
            patches.before(
                self._torch.utils, "swap_tensors", lambda *args, **kwargs: self.recorder.let_go_of_tensors()
            )
        return patches

    def _watch_for_devices(self) -> None:
        for name in ("cuda", "xpu"):
            device = getattr(self._torch, name, None)
            if device is not None and device._is_compiled() and not device.is_initialized():
                device._lazy_call(self.recorder.renew_soon)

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
            patches.before(module, "start_trace", lambda *args, **kwargs: self.recorder.give_way())
        return patches

    def _jax_lowered(self) -> None:
        if not self._jax_was_used:
            self._jax_was_used = True
            self.recorder.backends_changed()

    def _jax_compiled(self, function: str, duration_ns: int) -> None:
        self.recorder.store.count_compilation(encodable(function), duration_ns, self.recorder.clock.finished)

    def _attach_lightning(self, package: str) -> None:
        self._hook("steps from Lightning", lambda: lightning.ProfilerHook(package, self.actions))


def _after_fork() -> None:
    if Session.current is not None:
        Session.current.leave_in_forked_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
