"""Operators and kernels, from torch's profiler (Kineto)."""

import gc
import json
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from tracelamp.capture.frameworks.torch import kineto
from tracelamp.capture.frameworks.torch.devices import DEVICES, DeviceWait, device_in_use, used_indices
from tracelamp.capture.frameworks.torch.processes import process_group_rank
from tracelamp.capture.frameworks.torch.tensors import census
from tracelamp.capture.policy.request import Request
from tracelamp.capture.runtime.backend import WindowContext, clock_marks
from tracelamp.capture.runtime.heap import HeapGrowth
from tracelamp.capture.runtime.store import describe
from tracelamp.common import runfolder
from tracelamp.common.ranks import launcher_rank

_DRIVER_NODES = {"cuda": ("/dev/nvidiactl", "/dev/dxg"), "hip": ("/dev/kfd",), "xpu": ("/dev/dri",)}


def in_backward(torch: Any) -> bool:
    """The autograd engine swaps the thread's profiler state in and out around each node."""
    return bool(torch._C._current_graph_task_id() != -1)


def _in_custom_function() -> bool:
    """A custom autograd.Function's span is open in C++. We cannot end it, and it must not end in a later window."""
    return any(
        frame.f_code.co_name == "apply" and frame.f_globals.get("__name__") == "torch.autograd.function"
        for frame, _ in traceback.walk_stack(sys._getframe())
    )


def would_wake_a_gpu(torch: Any) -> bool:
    """Kineto's first start initialises the GPU driver, which fixes the visible devices and breaks fork."""
    return device_in_use(torch) is None and can_reach_a_gpu(torch)


def can_reach_a_gpu(torch: Any) -> bool:
    return any(
        getattr(torch.version, build, None)
        and (os.name == "nt" or any(Path(node).exists() for node in nodes))
        for build, nodes in _DRIVER_NODES.items()
    )


@dataclass
class Surroundings:
    """What a window must know of the job around it. It outlives the window."""

    wait: DeviceWait = field(default_factory=DeviceWait)
    is_capturing_a_graph: Callable[[], bool] = bool


class TorchBackend:
    name = collector = "torch"
    stops_from_any_thread = False  # It appears to work, and then the export segfaults.
    sessions: ClassVar[int] = 0  # Of Kineto, that we have started in this process.

    def __init__(
        self,
        torch: Any,
        request: Request,
        *,
        job_is_profiling: bool,
        device_may_come_later: bool,
        surroundings: Surroundings | None = None,
    ) -> None:
        self.activities = frozenset({"ops", "memory"} if request.memory else {"ops"})
        self._torch, self._request, self._around = torch, request, surroundings or Surroundings()
        self._off: frozenset[str] = frozenset()
        self._job_is_profiling = job_is_profiling
        self._device_may_come_later = device_may_come_later
        self._device: str | None = None
        self._traced_device: str | None = None  # `_device`, if this build of torch can trace it.
        self._has_overflowed = self._is_stuck = self._ended_with_a_sync = False
        self._profiler: Any = None
        self._heap = HeapGrowth()
        self._clock_marks: list[int] = []
        self._tensors: list[tuple[str, int, int, str]] | None = None

    def start(self, context: WindowContext) -> bool:
        torch, self._context = self._torch, context
        if self._job_is_profiling or torch.autograd._profiler_enabled():
            context.note("other-profiler-active", "")
            return False
        self._choose_device()
        # Not torch.profiler.profile: it imports Inductor, and prints warnings into the job's output.
        self._profiler = torch.autograd.profiler.profile(
            use_kineto=True,
            use_device=self._traced_device,
            record_shapes=self._request.shapes,
            profile_memory=self._request.memory,
            experimental_config=kineto.experimental_config(torch, self._traced_device),
        )
        kineto.let_forked_children_exit()
        # Otherwise the first step would wait for work that the window does not have.
        is_idle = self._wait_for_devices()
        is_on_cuda = is_idle and self._traced_device == "cuda"
        at_risk = kineto.kernels_at_risk(torch, TorchBackend.sessions) if is_on_cuda else 0
        TorchBackend.sessions += 1
        with kineto.settings(torch):
            self._profiler._prepare_trace()
            try:
                if at_risk:  # CUPTI is on by now, and Kineto leaves out what ran before its start.
                    kineto.launch_empty_kernels(torch, used_indices(torch, "cuda"), at_risk)
                    self._wait_for_devices()
            finally:
                self._profiler._start_trace()
        self._describe_rank()
        self._mark_clock()
        return True

    def can_stop(self) -> bool:
        # Stopping synchronises, which would ruin a graph that is being captured.
        return not (in_backward(self._torch) or _in_custom_function() or self._around.is_capturing_a_graph())

    def finish_dispatched_work(self) -> None:
        pass  # Kernels are masked by their launch, and the device's switch synchronises.

    def switch_off(self, activities: frozenset[str]) -> frozenset[str]:
        """The device goes off only with operators: alone, torch warns that their ids stop matching."""
        autograd, kinds = self._torch.autograd, self._torch.profiler.ProfilerActivity
        off = activities & {"ops", "device"} if "ops" in activities else frozenset()
        if not hasattr(autograd, "_toggle_collection_dynamic"):
            off -= {"device"}
        if ("device" in off) != ("device" in self._off):
            self._notice_overflow()  # Switching on clears the flag.
            if self._wait_for_devices():  # The switch waits too, but for one device and with no limit.
                # CUDA and XPU share a switch. For any other set than all three, torch warns on the job's stderr.
                every = {getattr(kinds, name) for name in ("CPU", "CUDA", "XPU") if hasattr(kinds, name)}
                autograd._toggle_collection_dynamic("device" not in off, every)
            else:
                off ^= {"device"}
        if ("ops" in off) != ("ops" in self._off):
            autograd._enable_record_function("ops" not in off)
        self._off = off
        return off

    def stop(self) -> None:
        try:
            self.switch_off(frozenset())
            self._mark_clock()
            self._end_open_annotations()
            # Kineto drops the kernels that have not finished.
            self._ended_with_a_sync = self._wait_for_devices() and bool(self._used_indices())
            self._notice_overflow()
        finally:
            self._profiler.use_device = None  # Its own sync has no limit, and may create a GPU context.
            with kineto.settings(self._torch):
                self._profiler.__exit__(None, None, None)
        if self._request.memory:
            self._list_tensors()

    def abandon(self) -> None:
        autograd = self._torch.autograd
        autograd._enable_record_function(True)
        if self._profiler is not None and autograd._profiler_enabled():
            self._end_open_annotations()
            with kineto.settings(self._torch):
                autograd._disable_profiler()
            autograd.profiler._run_on_profiler_stop()

    def save(self, folder: Path) -> dict[str, Any]:
        profiler, self._profiler = self._profiler, None
        path = folder / runfolder.TORCH_TRACE
        try:
            with runfolder.appearing_whole(path) as partial:
                profiler.export_chrome_trace(str(partial))
                kineto.require_whole(partial)
        finally:
            profiler.kineto_results = None  # Reference cycles would keep the events alive.
        if self._traced_device == "cuda" and kineto.cupti_stays_attached(self._torch):
            self._context.note("tracer-stays-attached", "")
        is_expected = self._ended_with_a_sync if self._traced_device else device_in_use(self._torch)
        return {
            "file": path.name,
            "version": str(self._torch.__version__),
            "threads": self._torch.get_num_threads(),
            # Stopping synchronises this device, so a trace with no call to it shows that tracing failed.
            "device": self._device if is_expected else None,
            "clock_marks_ns": self._clock_marks,
            "tensors": self._tensors,
        }

    def leave_in_forked_child(self) -> None:
        if self._device is None and self._torch.autograd._profiler_enabled():
            self.abandon()
        else:  # CUPTI must not be called after a fork.
            self._torch.autograd._enable_record_function(False)

    def estimated_bytes(self) -> int:
        # An event takes about as much in Kineto's memory as in its file.
        return self._heap.bytes_while("ops" not in self._off and not self._context.traces_lines())

    def exempt_ns(self) -> int:
        return 0

    def is_full(self) -> bool:
        """From any thread. Kineto's flag may be left from an earlier session, unless this one traces the device."""
        return self._has_overflowed or bool(self._traced_device and kineto.has_overflowed(self._torch))

    def _list_tensors(self) -> None:
        """The profiler knows nothing of what was allocated before it started, such as the weights."""
        try:
            self._tensors = [(*at, *known) for at, known in census(self._torch, with_graphs=False).items()]
        except Exception as error:
            self._context.note("hook-unavailable", f"memory by kind: {describe(error)}")

    def _choose_device(self) -> None:
        torch = self._torch
        self._device = device_in_use(torch)
        if self._device is None and self._device_may_come_later:
            self._device = next(
                (name for name in DEVICES if hasattr(torch, name) and getattr(torch, name).is_available()),
                None,
            )
        if "device" in self._request.left_out:
            self._device = None
        activity = self._device and getattr(torch.profiler.ProfilerActivity, self._device.upper(), None)
        if activity in torch.profiler.supported_activities():
            self._traced_device = self._device
            self.activities |= {"device"}

    def _used_indices(self) -> list[int]:
        return used_indices(self._torch, self._traced_device) if self._traced_device else []

    def _wait_for_devices(self) -> bool:
        """Whether they are now idle."""
        if self._traced_device is None or not (indices := self._used_indices()):
            return True
        if self._around.is_capturing_a_graph():
            return False
        trouble = self._around.wait.finish(getattr(self._torch, self._traced_device), indices)
        if trouble and not self._is_stuck:
            self._is_stuck = True
            self._context.note("device-stuck", trouble)
        return trouble is None

    def _notice_overflow(self) -> None:
        if not self._has_overflowed and self.is_full():
            self._has_overflowed = True
            self._context.note("event-cap", "CUPTI's buffers were full")

    def _mark_clock(self) -> None:
        torch = self._torch
        annotation = getattr(
            torch._C._profiler, "_RecordFunctionFast", torch.autograd.profiler.record_function
        )
        self._clock_marks += clock_marks(annotation)

    def _end_open_annotations(self) -> None:
        """A record_function that ends in a later window writes into this one's freed events.

        Ending one early is safe, since its own exit then does nothing.
        """
        classes = [self._torch.autograd.profiler.record_function]
        for known in classes:
            classes.extend(known.__subclasses__())
        for found in gc.get_referrers(*classes):
            if type(found) in classes and getattr(found, "record", None) is not None:
                self._torch.ops.profiler._record_function_exit._RecordFunction(found.record)

    def _describe_rank(self) -> None:
        """Lets other tools read the trace file as one rank of the job."""
        rank, world_size = process_group_rank() or launcher_rank()
        if rank is not None:
            described = json.dumps({"rank": rank, "world_size": world_size})
            self._torch.autograd._add_metadata_json("distributedInfo", described)
