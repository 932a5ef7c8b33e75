"""Thunks, from JAX's copy of XLA's profiler."""

import sys
from contextlib import suppress
from typing import Any, ClassVar

from tracelamp.capture.frameworks.xla import XlaBackend


class JaxBackend(XlaBackend):
    name = "jax"
    # While a window is open, one result of each function's latest call. The job may drop them unfinished.
    _results: ClassVar[dict[str, Any] | None] = None

    @classmethod
    def dispatched(cls, jitted: Any, output: Any) -> None:
        if cls._results is not None:
            leaves = sys.modules["jax"].tree_util.tree_leaves(output)
            cls._results[getattr(jitted, "__name__", "")] = min(
                leaves, key=lambda at: getattr(at, "size", 0), default=None
            )

    def _end_session(self) -> None:
        JaxBackend._results = None
        super()._end_session()

    def _job_is_profiling(self) -> bool:
        return sys.modules["jax._src.profiler"]._profile_state.profile_session is not None

    def _new_session(self) -> Any:
        options = sys.modules["jax"].profiler.ProfileOptions()
        options.python_tracer_level = 0
        JaxBackend._results = {}
        return sys.modules["jax._src.profiler"]._profiler.ProfilerSession(options)

    def _annotation(self, name: str) -> Any:
        return sys.modules["jax"].profiler.TraceAnnotation(name)

    def finish_dispatched_work(self) -> None:
        for array in sys.modules["jax"].live_arrays():
            with suppress(Exception):  # A failed computation raises again where the job asks for it.
                array.block_until_ready()
