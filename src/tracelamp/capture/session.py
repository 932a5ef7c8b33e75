"""Ties a recorder to this process: its frameworks' hooks, its exit and its forks."""

import atexit
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

from tracelamp.capture import uncompiled
from tracelamp.capture.backends.base import Backend
from tracelamp.capture.backends.lines import LinesBackend
from tracelamp.capture.backends.torch import TorchBackend, would_wake_a_gpu
from tracelamp.capture.hooks.imports import ImportWatch
from tracelamp.capture.hooks.modules import ModuleCallHook
from tracelamp.capture.hooks.optimizers import OptimizerHook
from tracelamp.capture.hooks.profilers import OwnProfilerHook
from tracelamp.capture.recorder import Recorder, State
from tracelamp.capture.request import Request
from tracelamp.capture.steps import Source
from tracelamp.capture.store import Store, describe


class _Hook(Protocol):
    def remove(self) -> None: ...


_Made = TypeVar("_Made")


class Session:
    """A process has at most one at a time."""

    current: ClassVar["Session | None"] = None

    def __init__(self, run_folder: Path, request: Request, *, automatic: bool) -> None:
        self.automatic = automatic
        self.recorder = Recorder(Store(run_folder, request), request, self)
        self._request = request
        self._working_folder = str(Path.cwd())
        self._torch: Any = None
        self._model_was_called = False
        self._hooks: list[_Hook] = []
        self._module_hook: ModuleCallHook | None = None
        self._own_profiler: OwnProfilerHook | None = None

    def start(self, *, record_now: bool) -> None:
        """Without `record_now`, nothing is recorded until the process imports or uses a framework."""
        Session.current = self
        atexit.register(self.stop)
        if "torch" in sys.modules:
            self._attach_torch()
        else:
            self._hooks.append(ImportWatch("torch", self.recorder.close_warm_up, self._torch_imported))
        self.recorder.start(record_now=record_now)

    @uncompiled.uncompiled
    def stop(self, reason: str = "end") -> None:
        recorder = self.recorder
        if recorder.state is State.WARM_UP and self._torch and self._operators_must_wait():
            recorder.store.note("operators-not-started")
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

    def is_helper_process(self) -> bool:
        worker = sys.modules.get("torch.utils.data._utils.worker")
        return self.automatic and getattr(worker, "_worker_info", None) is not None

    def _operators_must_wait(self) -> bool:
        return not self._model_was_called and would_wake_a_gpu(self._torch)

    def _torch_imported(self) -> None:
        if "torch" in sys.modules:
            self._attach_torch()
        self.recorder.backends_changed()

    def _attach_torch(self) -> None:
        torch, recorder = sys.modules["torch"], self.recorder
        self._torch = torch
        self._try("keeping our callbacks out of torch.compile", uncompiled.apply)
        self._own_profiler = self._try(
            "noticing the job's own profiler",
            lambda: OwnProfilerHook(torch, lambda: recorder.is_acting, recorder.give_way),
        )
        optimizers = self._try(
            "steps from optimizers",
            lambda: OptimizerHook(lambda: recorder.mark(Source.OPTIMIZER, end=True, begin=True)),
        )
        self._module_hook = self._try(
            "steps from module calls",
            lambda: ModuleCallHook(
                torch,
                self._first_model_call,
                lambda source: recorder.mark(source, end=True, begin=True),
                lambda error: recorder.store.note(
                    "hook-unavailable", f"steps from module calls: {describe(error)}"
                ),
            ),
        )
        self._hooks += [hook for hook in (self._own_profiler, optimizers) if hook]
        self._try("noticing a GPU come into use", self._watch_for_devices)

    def _first_model_call(self) -> None:
        self._model_was_called = True
        self.recorder.work_began()

    def _watch_for_devices(self) -> None:
        for name in ("cuda", "xpu"):
            device = getattr(self._torch, name, None)
            if device is not None and device._is_compiled() and not device.is_initialized():
                device._lazy_call(self.recorder.renew_soon)

    def _try(self, purpose: str, make: Callable[[], _Made]) -> _Made | None:
        try:
            return make()
        except Exception as error:
            self.recorder.store.note("hook-unavailable", f"{purpose}: {describe(error)}")
            return None

    def leave_in_forked_child(self) -> None:
        """A child of `tracelamp run` may become a rank, so it gets a recorder of its own."""
        self.recorder.leave_in_forked_child()
        if self.automatic:
            Session(self.recorder.store.run_folder, self._request, automatic=True).start(record_now=False)


def _after_fork() -> None:
    if Session.current is not None:
        Session.current.leave_in_forked_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
