"""Thunks, from torch_xla's copy of XLA's profiler."""

import sys
from typing import Any

from tracelamp.capture.frameworks.xla import XlaBackend


class TorchXlaBackend(XlaBackend):
    name = "torch_xla"

    def _job_is_profiling(self) -> bool:
        state = getattr(sys.modules.get("torch_xla.debug.profiler"), "_profile_state", None)
        return getattr(state, "profile_session", None) is not None

    def _new_session(self) -> Any:
        return sys.modules["torch_xla"]._XLAC.profiler.TslProfilerSessionWrapper()

    def _annotation(self, name: str) -> Any:
        return sys.modules["torch_xla"]._XLAC.profiler.TraceMe(name)

    def finish_dispatched_work(self) -> None:
        """Only what has been dispatched. A sync would cut the job's graph in a new place."""
        native = sys.modules["torch_xla"]._XLAC
        if native._xla_runtime_is_initialized():
            native._xla_wait_device_ops(devices=[])
