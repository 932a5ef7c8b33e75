"""The job's accelerators, and waiting for them without hanging behind one that is stuck."""

import _thread
import threading
import time
from collections.abc import Callable
from typing import Any

from tracelamp.capture.runtime.store import describe

DEVICES = ("cuda", "xpu")  # ROCm builds call themselves cuda.
_PATIENCE_SECONDS = 30.0
_PATIENCE_AFTER_SIGTERM_SECONDS = 2.0
_POLL_SECONDS = 0.05


def device_in_use(torch: Any) -> str | None:
    """The accelerator that the job has initialised."""
    return next(
        (name for name in DEVICES if hasattr(torch, name) and getattr(torch, name).is_initialized()), None
    )


def stream_is_capturing(torch: Any) -> bool:
    name = device_in_use(torch)
    ask = name and getattr(getattr(torch, name), "is_current_stream_capturing", None)
    # With no context there is no capture, and asking would create one.
    return bool(name and ask and _has_context(torch, name, getattr(torch, name).current_device()) and ask())


def allocator_totals(torch: Any) -> tuple[int, int] | None:
    """The bytes allocated and reserved on the current device. These are counts on the host, so nothing waits."""
    name = device_in_use(torch)
    stats = getattr(torch, name).memory_stats_as_nested_dict() if name else None
    return (
        (stats["allocated_bytes"]["all"]["current"], stats["reserved_bytes"]["all"]["current"])
        if stats
        else None
    )


def used_indices(torch: Any, name: str) -> list[int]:
    """A call on any other device would create a context there, which takes hundreds of megabytes."""
    module = getattr(torch, name)
    count = module.device_count() if module.is_initialized() else 0
    return [index for index in range(count) if _has_context(torch, name, index)]


def _has_context(torch: Any, name: str, index: int) -> bool:
    module = getattr(torch, name)
    if name == "cuda" and hasattr(torch._C, "_cuda_hasPrimaryContext"):
        return bool(torch._C._cuda_hasPrimaryContext(index))
    return bool(index == module.current_device() or module.memory_reserved(index))


class DeviceWait:
    """Synchronises on a thread of its own, since behind a stuck collective that call never returns."""

    def __init__(self, is_terminating: Callable[[], bool] = bool) -> None:
        self._is_terminating = is_terminating
        self._ended = threading.Event()
        self._ended.set()

    def finish(self, module: Any, indices: list[int]) -> str | None:
        """Waits for those devices of `torch.cuda` or `torch.xpu`. If they did not finish, says why."""
        if not self._ended.is_set():
            return "an earlier wait for it has not ended"
        errors: list[Exception] = []
        ended = threading.Event()

        def synchronise() -> None:
            try:
                for index in indices:
                    module.synchronize(index)
            except Exception as error:
                errors.append(error)
            finally:
                ended.set()

        began = time.monotonic()
        try:
            _thread.start_new_thread(synchronise, ())
        except RuntimeError:  # Python 3.12 starts no thread at exit.
            synchronise()
        self._ended = ended
        while not ended.wait(_POLL_SECONDS):
            patience = _PATIENCE_AFTER_SIGTERM_SECONDS if self._is_terminating() else _PATIENCE_SECONDS
            if time.monotonic() > began + patience:
                return f"it was still busy after {patience:g} s"
        return describe(errors[0]) if errors else None
