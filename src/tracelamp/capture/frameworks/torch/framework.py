"""torch's hooks, and when its backend may be used."""

import os
import sys
import weakref
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from tracelamp.capture.frameworks.base import Framework, GpuClaim, Host
from tracelamp.capture.frameworks.torch import compilations, provenance
from tracelamp.capture.frameworks.torch.backend import (
    Surroundings,
    TorchBackend,
    can_reach_a_gpu,
    in_backward,
    would_wake_a_gpu,
)
from tracelamp.capture.frameworks.torch.devices import (
    DEVICES,
    DeviceWait,
    allocator_totals,
    stream_is_capturing,
)
from tracelamp.capture.frameworks.torch.dynamo import exempt_our_callbacks
from tracelamp.capture.frameworks.torch.graphs import GraphHook
from tracelamp.capture.frameworks.torch.held import held_memory
from tracelamp.capture.frameworks.torch.loaders import LoaderHook
from tracelamp.capture.frameworks.torch.module_names import ModuleNames
from tracelamp.capture.frameworks.torch.modules import ModuleCallHook
from tracelamp.capture.frameworks.torch.operators import TorchOperators
from tracelamp.capture.frameworks.torch.optimizers import OptimizerHook
from tracelamp.capture.frameworks.torch.processes import is_loader_worker, process_group_rank
from tracelamp.capture.frameworks.torch.profilers import OwnProfilerHook
from tracelamp.capture.frameworks.torch.workers import WorkerHook
from tracelamp.capture.lines.framework_help import FrameworkHelp
from tracelamp.capture.policy import events
from tracelamp.capture.policy.request import Request
from tracelamp.capture.policy.steps import Source
from tracelamp.capture.runtime.patches import Patches
from tracelamp.common.lifecycle import State
from tracelamp.common.runfolder import Compilations, HeldMemory

_COMPILED_LINES = "lines of compiled kernels"


class Torch(Framework):
    services = ("torch/_inductor/compile_worker",)
    helper_threads = ("QueueFeederThread", "_pin_memory_loop")  # They only move a DataLoader's batches along.
    rank = staticmethod(process_group_rank)
    is_helper_process = staticmethod(is_loader_worker)

    optimizers: OptimizerHook | None = None
    _torch: Any = None
    _model_was_called = _device_appeared = _last_window_had_to_wait = False
    _backend: TorchBackend | None = None  # The latest window's.
    _graphs: GraphHook | None = None
    _module_hook: ModuleCallHook | None = None
    _own_profiler: OwnProfilerHook | None = None
    _workers: WorkerHook | None = None

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._model: Callable[[], Any] = lambda: None
        self._allocator_answers = True
        self._surroundings = Surroundings(
            DeviceWait(lambda: self.dispatcher.watchdog.is_terminating), self._is_capturing_a_graph
        )

    def attach(self) -> None:
        self._provenance = provenance.Provenance(
            self.host.working_folder, partial(self.hook_failed, _COMPILED_LINES)
        )
        self.once_imported("torch", self._attach, has_backend=True)

    def backend(self, request: Request, *, warm_up: bool) -> TorchBackend | None:
        self._backend = None
        if self._torch is not None and self._kineto_may_start(warm_up=warm_up):
            self._backend = TorchBackend(
                self._torch,
                request,
                job_is_profiling=bool(self._own_profiler and self._own_profiler.job_is_profiling),
                device_may_come_later=self._device_appeared or not warm_up,
                surroundings=self._surroundings,
            )
        return self._backend

    def collector_is_full(self) -> bool:
        return self._backend is not None and self._is_collecting() and self._backend.is_full()

    def help_with_lines(self) -> FrameworkHelp | None:
        if self._torch is None:
            return None
        if self._workers is not None:
            self._workers.new_window()
        return FrameworkHelp(
            TorchBackend.collector,
            ModuleNames(self._torch.nn.Module),
            TorchOperators(self._torch, compilations.has_compiled),
            self._workers,
            self._provenance.origin_of,
        )

    def can_start(self) -> bool:
        return self._torch is None or not (in_backward(self._torch) or self._is_capturing_a_graph())

    def device_memory(self) -> tuple[int, int] | None:
        try:
            return allocator_totals(self._torch) if self._torch and self._allocator_answers else None
        except Exception:  # An allocator that the job has plugged in keeps no counts.
            self._allocator_answers = False
            return None

    def held_memory(self, frames: list[FrameType], message: str) -> HeldMemory | None:
        is_hosts = "CPUAllocator" in message or message.startswith(("MemoryError", "_ArrayMemoryError"))
        if self._torch is None:
            return None
        return held_memory(
            self._torch, frames, self.host.working_folder, self.device_memory(), on_the_host=is_hosts
        )

    def model_is_training(self) -> bool | None:
        model = self._model()
        return None if model is None else vars(model).get("training")

    def source_changed(self, source: Source) -> None:
        if self._module_hook is not None and source > Source.WEIGHTS:
            self._module_hook.remove()
            self._module_hook = None

    def note_what_was_missed(self) -> None:
        if self._last_window_had_to_wait:
            self.dispatcher.store.note("operators-not-started")
        if self._graphs and (count := self._graphs.replays_after_the_last_step()):
            self.dispatcher.store.note("replays-not-steps", f"{count} replays")

    def _kineto_may_start(self, *, warm_up: bool) -> bool:
        """Even for the CPU alone, its first start wakes the GPU and takes the GPU's tracing library for good."""
        claim, note = self.host.gpu_claim(), self.dispatcher.store.note
        is_off_the_gpu = not self._device_appeared and would_wake_a_gpu(self._torch)
        gives_way = is_off_the_gpu and claim is GpuClaim.CERTAIN
        is_too_early = is_off_the_gpu and not self._model_was_called and (warm_up or bool(claim))
        self._last_window_had_to_wait = is_too_early and not gives_way
        may_start = not (gives_way or is_too_early)
        if gives_way:
            note("torch-left-out")
        if can_reach_a_gpu(self._torch) and (may_start or TorchBackend.sessions):
            if claim is GpuClaim.CERTAIN:
                note("gpu-tracer-contended", "torch's profiler started before XLA's")
            if os.environ.get("CUDA_INJECTION64_PATH"):
                note("gpu-tracer-contended", "CUDA_INJECTION64_PATH loads another tool")
        return may_start

    def _is_capturing_a_graph(self) -> bool:
        # The stream also knows of a capture that began before our hooks, or in C++.
        return bool(self._graphs and self._graphs.is_capturing) or stream_is_capturing(self._torch)

    def _attach(self) -> None:
        self._torch, dispatcher = sys.modules["torch"], self.dispatcher
        self.hook("keeping our callbacks out of torch.compile", exempt_our_callbacks)
        self._own_profiler = self.hook(
            "noticing the job's own profiler",
            lambda: OwnProfilerHook(
                self._torch, lambda: dispatcher.guard.is_inside, dispatcher.yield_to_other_profiler
            ),
        )
        self.optimizers = self.hook(
            "steps from optimizers",
            lambda: OptimizerHook(
                self._updated,
                lambda optimizer: bool(self._graphs and self._graphs.keeps_update(optimizer)),
            ),
        )
        replays = "steps from graph replays"
        self._graphs = self.hook(
            replays,
            lambda: GraphHook(
                self._torch, dispatcher, self._update_replayed, partial(self.hook_failed, replays)
            ),
        )
        purpose = "steps from module calls"
        self._module_hook = self.hook(
            purpose,
            lambda: ModuleCallHook(
                self._torch,
                self._model_found,
                self._model_called,
                dispatcher.model_returned,
                partial(self.hook_failed, purpose),
            ),
        )
        self.hook("waits for data", lambda: LoaderHook(self._waited_for_data))
        self._workers = self.hook(
            "lines in DataLoader workers",
            lambda: WorkerHook(self.host.working_folder, lambda: dispatcher.store.folder),
        )
        self.once_imported(compilations.MODULE, self._attach_to_dynamo)
        self.hook("noticing tensors being swapped", self._watch_for_swaps)
        self.hook("noticing a GPU come into use", self._watch_for_devices)

    def _updated(self) -> None:
        samples = self.dispatcher.store.samples
        samples.model_trains = samples.model_trains or self.model_is_training() is True
        self.dispatcher.mark(Source.OPTIMIZER, end=True, begin=True)

    def _waited_for_data(self, time_ns: int) -> None:
        """An evaluation between two updates is inside a step, but its loader is not the one that feeds training."""
        dispatcher = self.dispatcher
        is_evaluating = dispatcher.store.samples.model_trains and self.model_is_training() is False
        if not (is_evaluating and dispatcher.policy.steps.source is Source.OPTIMIZER):
            dispatcher.waited_for_data(time_ns)

    def _update_replayed(self, optimizer: Any) -> None:
        if self.optimizers is not None:
            self.optimizers.report(optimizer)

    def _model_called(self, source: Source) -> None:
        if not (self._graphs and self._graphs.keeps_model_call(source)):
            self.step_boundary(source)

    def _attach_to_dynamo(self) -> None:
        failed = partial(self.hook_failed, "compilations")
        self.hook(
            "compilations",
            lambda: compilations.CompileHook(self.host.working_folder, self._counts_of, failed),
        )
        if provenance.is_asked_for():
            self.hook(_COMPILED_LINES, self._provenance.watch_dynamo)
            self.once_imported(
                provenance.MODULE, partial(self.hook, _COMPILED_LINES, self._provenance.watch_inductor)
            )

    def _counts_of(self, function: str) -> tuple[Compilations, bool]:
        step = self.dispatcher.policy.steps.finished
        counted = self.dispatcher.store.compilations_of(function, step)
        return counted, step > counted.first_step

    def _model_found(self, model: Any) -> None:
        self._model = weakref.ref(model)
        if not self._model_was_called:
            self._model_was_called = True
            self.host.first_model_call()
            self.dispatcher.work_began(window_lacks_backend=not self._is_collecting())
            if self._last_window_had_to_wait:
                self._renew_recording_window()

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
                device._lazy_call(self._device_is_starting)

    def _device_is_starting(self) -> None:
        """torch calls this just before it counts the device as initialised."""
        self._device_appeared = True
        self.dispatcher.send(events.DeviceAppeared())
        self._renew_recording_window()

    def _renew_recording_window(self) -> None:
        """If it opened without torch, for the sake of another framework's claim to the GPU."""
        if self.dispatcher.policy.state is State.RECORDING and not self._is_collecting():
            self.dispatcher.send(events.BackendsChanged())
