"""Steps and compilations in JAX: a step runs from one call of the job's jitted function to the next."""

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from tracelamp.capture.frameworks.jax.backend import JaxBackend
from tracelamp.capture.runtime.patches import Patches
from tracelamp.capture.runtime.spans import is_traced_by_jax
from tracelamp.common import roles

# The first function seen marks steps, unless another is called this many times to none of its own.
_CALLS_TO_TAKE_OVER = 32
_COMPILE_EVENTS = "/jax/core/compile/"
_LOWERED, _COMPILED = "jaxpr_to_mlir_module_duration", "backend_compile_duration"


class _SharedSlot:
    """Stands in for JAX's post-call hook, which jax_debug_nans sets and clears as it is switched."""

    def __init__(self, slot: Any, unset: object, listener: Callable[[Any], None]) -> None:
        self.slot, self.theirs = slot, slot.get_global()
        self._unset, self._listener = unset, listener
        self.set_global(self.theirs)
        self.set_local(None if slot.get_local() is unset else slot.get_local())

    def set_global(self, hook: Any) -> None:
        self.theirs = hook
        self.slot.set_global(self._with_ours(hook))

    def set_local(self, hook: Any) -> None:
        self.slot.set_local(self._unset if hook is None and self.theirs is None else self._with_ours(hook))

    def _with_ours(self, hook: Any) -> Callable[..., None]:
        def both(jitted: Any, args: Any, kwargs: Any, output: Any) -> None:
            if hook is not None:
                hook(jitted, args, kwargs, output)
            JaxBackend.dispatched(jitted, output)
            self._listener(getattr(jitted, "_fun", jitted))

        return both


class JitCallHook(Patches):
    def __init__(self, on_step: Callable[[], None]) -> None:
        super().__init__()
        self._on_step = on_step
        self._marker: tuple[str, str] | None = None
        self._marker_calls = 0
        self._others: Counter[tuple[str, str]] = Counter()
        # The slot hears only calls that hit the C++ cache. This function is reached by all the others.
        self.before(sys.modules["jax._src.pjit"], "_get_fastpath_data", self._slow_call)
        self._api: Any = sys.modules["jax._src.api"]
        api: Any = self._api
        api._post_hook_state = _SharedSlot(api._post_hook_state, api.config_ext.unset, self._called)

    def remove(self) -> None:
        super().remove()
        shared = self._api._post_hook_state
        shared.slot.set_global(shared.theirs)
        self._api._post_hook_state = shared.slot

    def _slow_call(self, executable: Any, *args: Any, **kwargs: Any) -> None:
        if executable is not None:  # Otherwise it was only traced, as part of another function.
            self._called(sys._getframe(2).f_locals.get("fun"))

    def _called(self, function: Any) -> None:
        module = getattr(function, "__module__", None) or ""
        # Eager operations are jitted too. A function compiled ahead of time has no `_fun`, and is the job's.
        if self._removed or (
            roles.is_framework(module.partition(".")[0]) and not module.startswith("jaxlib")
        ):
            return
        key = (module, getattr(function, "__qualname__", type(function).__name__))
        if key != self._marker:
            self._others[key] += 1
            # A marker that was called only once was set-up code, so another function takes over at its second
            # call. The step that the set-up marked then counts in place of that function's first.
            needed = {0: 1, 1: 2}.get(self._marker_calls, _CALLS_TO_TAKE_OVER)
            if self._others[key] < needed:
                return
            self._marker = key
        self._marker_calls += 1
        self._others.clear()
        self._on_step()


class AnnotationHook:
    """Hears of the job's own TraceAnnotations inside jax.jit, which time only the tracing."""

    def __init__(self, on_traced: Callable[[str], None]) -> None:
        self._class = kind = sys.modules["jax._src.profiler"].TraceAnnotation
        enter, heard = kind.__enter__, set[str]()

        def entered(annotation: Any) -> Any:
            if is_traced_by_jax():
                frame = sys._getframe(1)
                role, path = roles.classify(frame.f_code.co_filename, frame.f_code.co_name)
                if not roles.is_framework_code(role) and (line := f"{path}:{frame.f_lineno}") not in heard:
                    heard.add(line)
                    on_traced(line)
            return enter(annotation)

        kind.__enter__ = self._ours = entered

    def remove(self) -> None:
        if vars(self._class).get("__enter__") is self._ours:
            del self._class.__enter__


class CompileHook:
    def __init__(self, on_lowered: Callable[[], None], on_compiled: Callable[[str, int], None]) -> None:
        self._on_lowered, self._on_compiled = on_lowered, on_compiled
        self._monitoring = sys.modules["jax"].monitoring
        self._tracing: dict[str, float] = {}
        self._removed = False
        self._monitoring.register_event_duration_secs_listener(self._heard)

    def remove(self) -> None:
        self._removed = True
        unregister = getattr(self._monitoring, "unregister_event_duration_listener", None)
        if unregister and self._heard in sys.modules["jax._src.monitoring"].get_event_duration_listeners():
            unregister(self._heard)

    def _heard(self, event: str, seconds: float, **details: Any) -> None:
        if self._removed or not event.startswith(_COMPILE_EVENTS):
            return
        name = str(details.get("fun_name", "XLA program"))
        name = name[4:-1] if name.startswith("jit(") else name
        if event.endswith(_COMPILED):
            self._on_compiled(name, round((seconds + self._tracing.get(name, 0)) * 1e9))
            self._tracing.clear()
        elif event.endswith(_LOWERED):
            self._tracing[name] = self._tracing.get(name, 0) + seconds
            self._on_lowered()
        else:
            self._tracing[name] = seconds
