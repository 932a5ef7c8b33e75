"""torch_xla's hooks, and when its backend may be used. Its steps come from torch's hooks."""

import os
import sys
from importlib import import_module

from tracelamp.capture.frameworks.base import Framework, GpuClaim
from tracelamp.capture.frameworks.torch_xla.backend import TorchXlaBackend
from tracelamp.capture.policy import events
from tracelamp.capture.policy.request import Request


class TorchXla(Framework):
    def attach(self) -> None:
        self.once_imported("torch_xla", self._attach, has_backend=True)

    def backend(self, request: Request, *, warm_up: bool) -> TorchXlaBackend | None:
        return TorchXlaBackend(self.host.working_folder) if _is_imported() else None

    def gpu_claim(self) -> GpuClaim:
        is_on_a_gpu = _is_imported() and os.environ.get("PJRT_DEVICE") in ("CUDA", "GPU")
        return GpuClaim.CERTAIN if is_on_a_gpu else GpuClaim.NONE

    def start_server(self, port: int) -> object | None:
        return import_module("torch_xla.debug.profiler").start_server(port) if _is_imported() else None

    def first_model_call(self) -> None:
        if _is_imported():  # A TPU's tracer exists only once its runtime has started.
            self.dispatcher.send(events.BackendsChanging())

    def _attach(self) -> None:
        self.hook("source lines in torch_xla", _keep_source_lines)
        self.yield_before("start_trace", "torch_xla.debug.profiler")


def _is_imported() -> bool:
    """To its end: the module is in `sys.modules` from the start of its import."""
    return hasattr(sys.modules.get("torch_xla"), "sync")


def _keep_source_lines() -> None:
    """The variable is read at the first compilation. The switch is what it sets at import."""
    if os.environ.setdefault("XLA_HLO_DEBUG", "1") != "0":
        sys.modules["torch_xla"]._XLAC._set_ir_debug(True)
