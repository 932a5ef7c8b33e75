"""What Kineto and CUPTI need around a start and a stop, by their versions."""

import ctypes
import functools
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_TAIL_BYTES = 1 << 16
_SAFE_TEARDOWN_FROM = (12, 6)
_LOSES_FIRST_KERNELS_FROM, _LOSES_FIRST_KERNELS_BEFORE = (12, 6), (13, 1)
_SPARE_KERNELS = 8  # For sessions that the job ran itself.


def experimental_config(torch: Any, traced_device: str | None) -> Any:
    """With as many of our options as this release has. The newest is last."""
    options = {
        "enable_cuda_sync_events": traced_device == "cuda",
        "disable_external_correlation": traced_device is None,
        "trace_only": True,  # No events for Python.
    }
    while options:
        try:
            return torch._C._profiler._ExperimentalConfig(**options)
        except (TypeError, AttributeError):
            options.popitem()
    return None


def _cuda_version(torch: Any) -> tuple[int, int] | None:
    match = re.match(r"(\d+)\.(\d+)", torch.version.cuda or "")
    return (int(match[1]), int(match[2])) if match else None


def cupti_stays_attached(torch: Any) -> bool:
    is_torn_down = os.environ.get("TEARDOWN_CUPTI") == "1" and not _teardown_can_crash(torch)
    return _cuda_version(torch) is not None and not is_torn_down


def _teardown_can_crash(torch: Any) -> bool:
    """Attaching CUPTI again crashes a job with CUDA graphs, and any job may capture one later."""
    return (_cuda_version(torch) or _SAFE_TEARDOWN_FROM) < _SAFE_TEARDOWN_FROM


@contextmanager
def settings(torch: Any) -> Iterator[None]:
    """Kineto reads these as it starts and stops. The job and its children keep their own."""
    ours = {"TEARDOWN_CUPTI": "0"} if _teardown_can_crash(torch) else {}
    if "KINETO_LOG_LEVEL" not in os.environ:
        ours["KINETO_LOG_LEVEL"] = "6"  # Or every window prints to the job's stderr.
    theirs = {name: os.environ[name] for name in ours if name in os.environ}
    os.environ.update(ours)
    try:
        yield
    finally:
        for name in ours.keys() - theirs.keys():
            os.environ.pop(name, None)
        os.environ.update(theirs)


def kernels_at_risk(torch: Any, earlier_sessions: int) -> int:
    """Some CUPTI releases lose a session's first kernels: one more for each earlier session in the process."""
    version = _cuda_version(torch)
    is_affected = version is not None and _LOSES_FIRST_KERNELS_FROM <= version < _LOSES_FIRST_KERNELS_BEFORE
    return earlier_sessions + _SPARE_KERNELS if is_affected and earlier_sessions else 0


def launch_empty_kernels(torch: Any, indices: list[int], count: int) -> None:
    for index in indices:
        with torch.cuda.device(index):
            for _ in range(count):
                torch.cuda._sleep(0)


def has_overflowed(torch: Any) -> bool:
    """From CUPTI's overflow until device tracing is next switched on. Older releases do not say."""
    return bool(getattr(torch.autograd, "_is_kineto_stopped", bool)())


def require_whole(path: Path) -> None:
    """Kineto says nothing when a write fails."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        tail = file.read().rstrip()
    if not tail.endswith(b"}") or b'"traceName"' not in tail:
        raise OSError("its trace was cut off as it was written, as on a full disk")


@functools.cache
def let_forked_children_exit() -> None:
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
