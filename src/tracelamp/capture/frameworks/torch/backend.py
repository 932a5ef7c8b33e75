"""Operators and kernels, from torch's profiler (Kineto)."""

import ctypes
import functools
import gc
import json
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tracelamp.capture.frameworks.torch.processes import process_group_rank
from tracelamp.capture.policy.request import Request
from tracelamp.capture.runtime.backend import WindowContext, clock_marks
from tracelamp.capture.runtime.heap import HeapGrowth
from tracelamp.common import runfolder
from tracelamp.common.ranks import launcher_rank

DEVICES = ("cuda", "xpu")  # ROCm builds call themselves cuda.
_TAIL_BYTES = 1 << 16
_DRIVER_NODES = {"cuda": ("/dev/nvidiactl", "/dev/dxg"), "hip": ("/dev/kfd",), "xpu": ("/dev/dri",)}


def device_in_use(torch: Any) -> str | None:
    """The accelerator that the job has initialised."""
    return next(
        (name for name in DEVICES if hasattr(torch, name) and getattr(torch, name).is_initialized()), None
    )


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
    return device_in_use(torch) is None and any(
        getattr(torch.version, build, None)
        and (os.name == "nt" or any(Path(node).exists() for node in nodes))
        for build, nodes in _DRIVER_NODES.items()
    )


@contextmanager
def _kineto_quiet() -> Iterator[None]:
    """Kineto reads this at its first start. Without it, every window prints to the job's stderr."""
    ours = "KINETO_LOG_LEVEL" not in os.environ
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    try:
        yield
    finally:
        if ours:
            del os.environ["KINETO_LOG_LEVEL"]


@functools.cache
def _let_forked_children_exit() -> None:
    """Kineto's destructor waits for a thread that a forked child lacks, so its sys.exit() would hang.

    Once Python has finished, such a child flushes C's streams and leaves, with its own status.
    """
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        on_exit, at_exit, leave, flush = (
            libc[name] for name in ("on_exit", "__cxa_atexit", "_exit", "fflush")
        )
        os.register_at_fork(after_in_child=lambda: (on_exit(leave, None), at_exit(flush, None, None)))


def _require_whole(path: Path) -> None:
    """Kineto says nothing when a write fails."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        tail = file.read().rstrip()
    if not tail.endswith(b"}") or b'"traceName"' not in tail:
        raise OSError("its trace was cut off as it was written, as on a full disk")


class TorchBackend:
    name = collector = "torch"
    stops_from_any_thread = False  # It appears to work, and then the export segfaults.

    def __init__(
        self, torch: Any, request: Request, *, job_is_profiling: bool, device_may_come_later: bool
    ) -> None:
        self.activities = frozenset({"ops", "memory"} if request.memory else {"ops"})
        self._torch, self._request = torch, request
        self._off: frozenset[str] = frozenset()
        self._job_is_profiling = job_is_profiling
        self._device_may_come_later = device_may_come_later
        self._device: str | None = None
        self._profiler: Any = None
        self._heap = HeapGrowth()
        self._clock_marks: list[int] = []

    def start(self, context: WindowContext) -> bool:
        torch, self._context = self._torch, context
        if self._job_is_profiling or torch.autograd._profiler_enabled():
            context.note("other-profiler-active", "")
            return False
        self._device = device_in_use(torch)
        if self._device is None and self._device_may_come_later:
            self._device = next(
                (name for name in DEVICES if hasattr(torch, name) and getattr(torch, name).is_available()),
                None,
            )
        if "device" in self._request.left_out:
            self._device = None
        activity = self._device and getattr(torch.profiler.ProfilerActivity, self._device.upper(), None)
        traceable = activity in torch.profiler.supported_activities()
        self.activities |= {"device"} if traceable else set()
        self._keep_cupti_attached_under_cuda_graphs()
        # Not torch.profiler.profile: it imports Inductor, and prints warnings into the job's output.
        options = {"use_device": self._device} if traceable else {}
        # Two savings that older releases lack: no ids for a device that is not traced, and no events for Python.
        savings = {"disable_external_correlation": not traceable, "trace_only": True}
        while savings and "experimental_config" not in options:
            try:
                options["experimental_config"] = torch._C._profiler._ExperimentalConfig(**savings)
            except (TypeError, AttributeError):
                savings.popitem()
        self._profiler = torch.autograd.profiler.profile(
            use_kineto=True,
            record_shapes=self._request.shapes,
            profile_memory=self._request.memory,
            **options,
        )
        _let_forked_children_exit()
        with _kineto_quiet():
            self._profiler.__enter__()
        self._describe_rank()
        self._mark_clock()
        return True

    def can_stop(self) -> bool:
        torch = self._torch
        if in_backward(torch) or _in_custom_function():
            return False
        # Stopping synchronises, which would ruin a graph that is being captured.
        return not (device_in_use(torch) == "cuda" and torch.cuda.is_current_stream_capturing())

    def finish_dispatched_work(self) -> None:
        pass  # Kernels are masked by their launch, and the device's switch synchronises.

    def switch_off(self, activities: frozenset[str]) -> frozenset[str]:
        """The device goes off only with operators: alone, torch warns that their ids stop matching."""
        autograd, kinds = self._torch.autograd, self._torch.profiler.ProfilerActivity
        off = activities & {"ops", "device"} if "ops" in activities else frozenset()
        if not hasattr(autograd, "_toggle_collection_dynamic"):
            off -= {"device"}
        if ("device" in off) != ("device" in self._off):
            # CUDA and XPU share a switch. For any other set than all three, torch warns on the job's stderr.
            every = {getattr(kinds, name) for name in ("CPU", "CUDA", "XPU") if hasattr(kinds, name)}
            autograd._toggle_collection_dynamic("device" not in off, every)
        if ("ops" in off) != ("ops" in self._off):
            autograd._enable_record_function("ops" not in off)
        self._off = off
        return off

    def stop(self) -> None:
        try:
            self.switch_off(frozenset())
            self._mark_clock()
            self._end_open_annotations()
        finally:
            if self._device != device_in_use(self._torch):
                self._profiler.use_device = None  # Or its closing sync would create a GPU context.
            self._profiler.__exit__(None, None, None)

    def abandon(self) -> None:
        autograd = self._torch.autograd
        autograd._enable_record_function(True)
        if self._profiler is not None and autograd._profiler_enabled():
            self._end_open_annotations()
            autograd._disable_profiler()
            autograd.profiler._run_on_profiler_stop()

    def save(self, folder: Path) -> dict[str, Any]:
        profiler, self._profiler = self._profiler, None
        path = folder / runfolder.TORCH_TRACE
        try:
            with runfolder.appearing_whole(path) as partial:
                profiler.export_chrome_trace(str(partial))
                _require_whole(partial)
        finally:
            profiler.kineto_results = None  # Reference cycles would keep the events alive.
        return {
            "file": path.name,
            "version": str(self._torch.__version__),
            "threads": self._torch.get_num_threads(),
            # Stopping synchronises this device, so a trace with no call to it shows that tracing failed.
            "device": self._device if self._device == device_in_use(self._torch) else None,
            "clock_marks_ns": self._clock_marks,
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

    def _keep_cupti_attached_under_cuda_graphs(self) -> None:
        """Before CUDA 12.6, detaching CUPTI and attaching it again crashes jobs that replay graphs."""
        inductor = sys.modules.get("torch._inductor.config")
        if self._device == "cuda" and inductor and inductor.triton.cudagraphs:
            os.environ.setdefault("DISABLE_CUPTI_LAZY_REINIT", "1")
            os.environ.setdefault("TEARDOWN_CUPTI", "0")
