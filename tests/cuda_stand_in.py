"""Two CUDA devices, as far as torch's own Python can tell, and a CUPTI that adds their events to real traces.

Only what is below torch's Python is replaced, so its lazy initialisation, graph classes and profiler are real.
Work stays queued until its device is synchronised, as on a device that is far behind its host.
"""

import contextlib
import itertools
import json
import os
import threading
import time
from pathlib import Path
from typing import NamedTuple

import torch
from support import event

from tracelamp.capture.frameworks.torch import backend

KINDS = torch.profiler.ProfilerActivity
STREAM = 7
# For the environment of a script that imports this.
FINDS_STAND_IN = {
    "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
}


class Session(NamedTuple):
    activities: set
    queued_at_start: int


class Cuda:
    def __init__(self, patch, folder):
        self.queued = {0: [], 1: []}
        self.contexts = set()
        self.unstuck = threading.Event()  # While it is clear, no synchronisation returns.
        self.unstuck.set()
        self.capturing = None  # The graph.
        self.abuses = []  # What would have harmed a real job.
        self.sessions = []  # Of the profiler.
        self.teardowns = []  # TEARDOWN_CUPTI, at each one's end.
        self.is_full = False
        self.says_when_full = True  # CUPTI does, and ROCm's tracer does not.
        self.lost_a_session = 0  # How many more first kernels each session loses than the one before.
        self._to_lose = self._started_ns = 0
        self._is_tracing = False
        self._events, self._correlations, self._local = [], itertools.count(1), threading.local()
        self._install_driver(patch, Path(folder))
        self._install_graphs(patch)
        self._install_cupti(patch)

    def launch(self, kernel, device=0, call="cudaLaunchKernel"):
        torch.cuda.init()
        self.contexts.add(device)
        if self.capturing is None:
            is_lost, self._to_lose = self._to_lose > 0, self._to_lose - 1
            correlation = self._record_call(call, time.time_ns())
            self.queued[device].append((kernel, None if is_lost else correlation, time.time_ns()))

    @property
    def _current(self):
        return getattr(self._local, "device", 0)

    def _select(self, device):
        before, self._local.device = self._current, self._current if device < 0 else device
        return before

    def _synchronise(self):
        device, began = self._current, time.time_ns()
        if self.capturing is not None:
            self.abuses.append("a synchronisation during a capture")
        if device not in self.contexts:
            self.abuses.append(f"a context on device {device}")
        self.unstuck.wait()
        done, self.queued[device] = self.queued[device], []
        for kernel, correlation, launched in done:
            if correlation is not None:
                self._record("kernel", kernel, launched, 1, device, STREAM, correlation=correlation)
        correlation = self._record_call("cudaDeviceSynchronize", began)
        if correlation is not None:
            self._record(
                "cuda_sync", "Context Sync", began, 1, device, -1, correlation=correlation, stream=-1
            )

    def _record_call(self, name, began):
        if not self._is_tracing or self.is_full:
            return None
        correlation, where = next(self._correlations), (os.getpid(), threading.get_native_id())
        self._record("cuda_runtime", name, began, 1, *where, correlation=correlation)
        return correlation

    def _record(self, *fields, **args):
        self._events.append(event(*fields, **args))

    def _install_driver(self, patch, folder):
        (folder / "nvidiactl").touch()
        patch.setattr(backend, "_DRIVER_NODES", {"cuda": [folder / "nvidiactl"]})
        patch.setattr(backend.TorchBackend, "sessions", 0)
        patch.setattr(torch.version, "cuda", "13.1")
        for name, value in {
            "_cuda_init": lambda: self.contexts.add(0),
            "_cuda_getDeviceCount": lambda: len(self.queued),
            "_cuda_getDevice": lambda: self._current,
            "_cuda_hasPrimaryContext": self.contexts.__contains__,
            "_cuda_synchronize": self._synchronise,
            "_cuda_sleep": lambda cycles: self.launch("spin_kernel", self._current),
            "_cuda_emptyCache": lambda: None,
            "_host_emptyCache": lambda: None,
        }.items():
            patch.setattr(torch._C, name, value, raising=False)
        for name, value in {
            "_initialized": False,
            "_queued_calls": [],
            "_lazy_seed_tracker": torch._utils._LazySeedTracker(),
            "_cudart": object(),
            "_exchange_device": self._select,
            "_maybe_exchange_device": self._select,
            "device_count": lambda: len(self.queued),
            "is_available": lambda: True,
            "Stream": object,
            "stream": contextlib.nullcontext,
        }.items():
            patch.setattr(torch.cuda, name, value)

    def _install_graphs(self, patch):
        """Operators run as they are captured, since they are the CPU's. A replay launches one kernel."""

        def begin(graph, **options):
            torch.cuda.init()
            self.capturing = graph

        def replay(graph):
            self.launch("replayed", call="cudaGraphLaunch")

        for name, value in {
            "__new__": lambda kind, *given: object.__new__(kind),
            "__init__": lambda graph, *given: None,
            "capture_begin": begin,
            "capture_end": lambda graph: setattr(self, "capturing", None),
            "replay": replay,
        }.items():
            patch.setattr(torch._C._CUDAGraph, name, value, raising=False)
        patch.setattr(torch.cuda.graphs, "_graph_pool_handle", lambda: (0, 1))
        patch.setattr(torch.cuda.graphs, "_cuda_isCurrentStreamCapturing", lambda: self.capturing is not None)
        patch.setattr(torch.cuda.graph, "default_capture_stream", None)

    def _install_cupti(self, patch):
        module = torch.autograd.profiler
        prepare, enable, disable = module._prepare_profiler, module._enable_profiler, module._disable_profiler
        export = module.profile.export_chrome_trace

        def preparing(config, activities, **options):
            self._to_lose = self.lost_a_session * len(self.sessions)
            self._events, self._is_tracing, self.is_full = [], KINDS.CUDA in activities, False
            prepare(config, {KINDS.CPU}, **options)

        def enabling(config, activities):
            self.sessions.append(Session(activities, sum(map(len, self.queued.values()))))
            self._started_ns = time.time_ns()
            enable(config, {KINDS.CPU})

        def disabling():
            self._is_tracing = False
            self.teardowns.append(os.environ.get("TEARDOWN_CUPTI"))
            return disable()

        def toggling(is_on, activities):
            self._synchronise()
            self._is_tracing, self.is_full = is_on, self.is_full and not is_on

        def exporting(profiler, path):
            export(profiler, path)
            trace = json.loads(Path(path).read_text())
            trace["traceEvents"] += [
                at | {"ts": (at["ts"] - trace["baseTimeNanoseconds"]) / 1000}
                for at in self._events
                if at["ts"] >= self._started_ns
            ]
            Path(path).write_text(json.dumps(trace))

        patch.setattr(module, "_prepare_profiler", preparing)
        patch.setattr(module, "_enable_profiler", enabling)
        patch.setattr(module, "_disable_profiler", disabling)
        patch.setattr(module.profile, "export_chrome_trace", exporting)
        patch.setattr(module, "_supported_activities", lambda: {KINDS.CPU, KINDS.CUDA})
        patch.setattr(torch.profiler, "supported_activities", lambda: {KINDS.CPU, KINDS.CUDA})
        patch.setattr(torch.autograd, "_toggle_collection_dynamic", toggling)
        patch.setattr(torch.autograd, "_is_kineto_stopped", lambda: self.is_full and self.says_when_full)
