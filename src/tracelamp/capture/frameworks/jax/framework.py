"""JAX's hooks, and when its backend may be used."""

import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from tracelamp.capture.frameworks.base import Framework, GpuClaim
from tracelamp.capture.frameworks.jax.backend import JaxBackend
from tracelamp.capture.frameworks.jax.hooks import AnnotationHook, CompileHook, JitCallHook
from tracelamp.capture.policy import events
from tracelamp.capture.policy.request import Request
from tracelamp.capture.policy.steps import Source
from tracelamp.common.text import encodable

_GPU_PLATFORMS = frozenset({"cuda", "rocm", "gpu"})


class Jax(Framework):
    _was_used = False

    def attach(self) -> None:
        self.once_imported("jax", self._attach, has_backend=True)

    def backend(self, request: Request, *, warm_up: bool) -> JaxBackend | None:
        return JaxBackend(self.host.working_folder) if _started_platforms() else None

    def gpu_claim(self) -> GpuClaim:
        if started := _started_platforms():
            return GpuClaim.CERTAIN if started & _GPU_PLATFORMS else GpuClaim.NONE
        return GpuClaim.POSSIBLE if _may_start_a_gpu() else GpuClaim.NONE

    def start_server(self, port: int) -> object | None:
        return import_module("jax.profiler").start_server(port) if "jax" in sys.modules else None

    def _attach(self) -> None:
        self._was_used = bool(_started_platforms())
        self.hook("steps from jitted functions", lambda: JitCallHook(partial(self.step_boundary, Source.JIT)))
        self.hook("compilations", lambda: CompileHook(self._lowered, self._compiled))
        self.hook("annotations inside jax.jit", lambda: AnnotationHook(self._annotation_traced))
        self.yield_before("start_trace", "jax._src.profiler", "jax.profiler")

    def _annotation_traced(self, line: str) -> None:
        self.dispatcher.store.note(
            "annotation-in-jit", encodable(line.removeprefix(self.host.working_folder))
        )

    def _lowered(self) -> None:
        if not self._was_used:
            self._was_used = True
            self.dispatcher.send(events.BackendsChanged())

    def _compiled(self, function: str, duration_ns: int) -> None:
        step, jax = self.dispatcher.policy.steps.finished, sys.modules["jax"]
        # Step 0 ends at the first jitted call, so the rest of the loop's first turn is in step 1. An eager
        # operation that is compiled there is seeing its first shapes, and is no recompilation.
        if step == 1 and (hasattr(jax.numpy, function) or hasattr(jax.lax, function)):
            step = 0
        self.dispatcher.store.count_compilation(encodable(function), duration_ns, step)


def _started_platforms() -> set[str]:
    """Devices register their tracers as they start, and starting them is the job's to do."""
    return set(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", ()))


def _may_start_a_gpu() -> bool:
    """JAX reaches a GPU through a plugin in that namespace package."""
    config = getattr(sys.modules.get("jax"), "config", None)
    allowed = set((getattr(config, "jax_platforms", None) or "gpu").split(","))
    if config is None or not allowed & _GPU_PLATFORMS:
        return False
    return "jax_plugins" in sys.modules or find_spec("jax_plugins") is not None
