"""Hears when the job starts torch's profiler itself. Two at once raise an error in the job."""

from collections.abc import Callable
from typing import Any

from tracelamp.capture.runtime.patches import Patches


class OwnProfilerHook(Patches):
    def __init__(self, torch: Any, is_ours: Callable[[], bool], on_start: Callable[[], None]) -> None:
        super().__init__()
        self.job_is_profiling = False
        self._is_ours, self._on_start = is_ours, on_start
        self._module = torch.autograd.profiler
        self.before(self._module, "_prepare_profiler", self._preparing)
        self.before(self._module, "_enable_profiler", self._enabling)
        self.before(self._module, "_disable_profiler", self._disabling)

    def _preparing(self, *args: Any, **kwargs: Any) -> None:
        if not self._is_ours() and not self.job_is_profiling:
            self._on_start()
            self.job_is_profiling = True

    def _enabling(self, *args: Any, **kwargs: Any) -> None:
        if not self._is_ours():
            self._preparing()
            self._module._run_on_profiler_start()  # Closing our window may have cleared its flag.

    def _disabling(self) -> None:
        self.job_is_profiling = self.job_is_profiling and self._is_ours()
