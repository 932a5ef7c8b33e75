"""Hears when the job starts torch's profiler itself. Two at once raise an error in the job."""

import functools
from collections.abc import Callable
from typing import Any

from tracelamp.capture.uncompiled import uncompiled

_STARTERS = ("_prepare_profiler", "_enable_profiler")
_STOPPER = "_disable_profiler"


class OwnProfilerHook:
    def __init__(self, torch: Any, is_ours: Callable[[], bool], give_way: Callable[[], None]) -> None:
        self.job_is_profiling = False
        self._is_ours, self._give_way = is_ours, give_way
        self._module = torch.autograd.profiler
        self._originals = {name: getattr(self._module, name) for name in (*_STARTERS, _STOPPER)}
        self._wrappers = {name: self._wrap(call, name in _STARTERS) for name, call in self._originals.items()}
        vars(self._module).update(self._wrappers)

    def remove(self) -> None:
        for name, original in self._originals.items():
            if getattr(self._module, name) is self._wrappers[name]:
                setattr(self._module, name, original)

    @uncompiled
    def _wrap(self, original: Callable[..., Any], starts: bool) -> Callable[..., Any]:
        @functools.wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if not self._is_ours():
                if starts and not self.job_is_profiling:
                    self._give_way()
                    # Closing our window cleared the flag that the job's profiler has just set.
                    if original is self._originals["_enable_profiler"]:
                        self._module._run_on_profiler_start()
                self.job_is_profiling = starts
            return original(*args, **kwargs)

        return watched
