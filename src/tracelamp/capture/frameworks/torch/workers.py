"""Has a DataLoader's worker processes trace the batches that they make while a window is open."""

import base64
import inspect
import json
import mmap
import os
import pickle
import pkgutil
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from time import perf_counter_ns
from typing import IO, Any, cast

from tracelamp.capture.lines.backend import LinesBackend
from tracelamp.capture.lines.framework_help import FrameworkHelp
from tracelamp.capture.runtime.backend import WindowContext
from tracelamp.common import runfolder
from tracelamp.common.debug import log_fault

_MODULE = "torch.utils.data._utils.worker"
_LONGEST_ORDER = 16_384
# For each worker and window.
_MOST_BATCHES, _MOST_BYTES = 50, 16 << 20


class _Order:
    """Text that a process shares with its workers. It outlives a recording, as persistent workers do."""

    _of_this_process: "_Order | None" = None

    def __init__(self) -> None:
        self._pid = os.getpid()
        self.for_forked = mmap.mmap(-1, _LONGEST_ORDER)
        self._for_spawned: Any = None

    @classmethod
    def of_this_process(cls) -> "_Order":
        if cls._of_this_process is None or not cls._of_this_process.is_ours:
            cls._of_this_process = cls()
        return cls._of_this_process

    @property
    def is_ours(self) -> bool:
        return self._pid == os.getpid()

    def give(self, text: bytes) -> None:
        for shared in (self.for_forked, self._for_spawned) if self.is_ours else ():
            if shared is not None:
                shared[:] = text.ljust(_LONGEST_ORDER)[:_LONGEST_ORDER]

    def for_spawned(self) -> Any:
        if self._for_spawned is None:
            from multiprocessing.sharedctypes import RawArray

            self._for_spawned = RawArray("c", self.for_forked[:])
        return self._for_spawned


class WorkerHook:
    """Workers write hidden files in the process's folder, which saving a window moves into its own."""

    def __init__(self, working_folder: str, process_folder: Callable[[], Path | None]) -> None:
        self._working_folder, self._process_folder = working_folder, process_folder
        self._module = cast(Any, sys.modules[_MODULE])
        self._original = self._module._worker_loop
        if not {"index_queue", "data_queue", "worker_id"} <= set(
            inspect.signature(self._original).parameters
        ):
            raise AttributeError("a DataLoader's worker takes other arguments")
        self._order, self._windows = _Order.of_this_process(), 0
        self._loop = _WorkerLoop(self._original, self._order.for_forked)
        self._module._worker_loop = self._loop

    def new_window(self) -> None:
        """The last one's batches stay, in case it was not saved and this one sees none."""
        self._delete(f"{self._windows - 1}-")
        self._windows += 1

    def record(self, is_on: bool) -> None:
        folder = self._process_folder() if is_on else None
        prefix = folder and str(folder.absolute() / f".{runfolder.WORKER_LOG}{self._windows}-")
        self._order.give(json.dumps([prefix, self._working_folder]).encode() if prefix else b"")

    def save(self, folder: Path) -> None:
        """A worker that is in the middle of a batch has its file open, and adds that batch later."""
        for path in self._files(""):
            path.rename(folder / path.name[1:])

    def remove(self) -> None:
        if self._module._worker_loop is self._loop:
            self._module._worker_loop = self._original
        if self._order.is_ours:
            self._delete("")

    def _files(self, window: str) -> list[Path]:
        folder = self._process_folder()
        return list(folder.glob(f".{runfolder.WORKER_LOG}{window}*")) if folder else []

    def _delete(self, window: str) -> None:
        with suppress(OSError):
            for path in self._files(window):
                path.unlink()


class _WorkerLoop:
    """In place of torch's function. A spawned worker gets it by pickling."""

    def __init__(self, original: Callable[..., None] | None, order: Any) -> None:
        self._original, self._order = original, order

    def __reduce__(self) -> tuple[Any, ...]:
        if not _a_child_can_import_us():
            return pkgutil.resolve_name, (f"{_MODULE}:_worker_loop",)
        # torch's own cannot be pickled while its name stands for this.
        is_torchs = getattr(self._original, "__module__", None) == _MODULE
        from multiprocessing.reduction import ForkingPickler

        # The pickler at work has not heard of the shared array's type, if that is made only now.
        order = bytes(ForkingPickler.dumps(_Order.of_this_process().for_spawned()))
        return _spawned_loop, (None if is_torchs else self._original, order)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        loop: Any = self._original or import_module(_MODULE)._worker_loop
        loop = loop._original if isinstance(loop, _WorkerLoop) else loop
        try:
            given = inspect.signature(loop).bind(*args, **kwargs).arguments
            _Batches(self._order, given["worker_id"]).watch(given["index_queue"], given["data_queue"])
        except Exception:
            log_fault("a worker cannot be traced")
        loop(*args, **kwargs)


def _spawned_loop(original: Callable[..., None] | None, order: bytes) -> _WorkerLoop:
    return _WorkerLoop(original, pickle.loads(order))


def _a_child_can_import_us() -> bool:
    """Under `tracelamp run` we need not be installed, and the job may have changed its environment."""
    boot = str(Path(__file__).parents[2] / "boot")
    if boot in os.environ.get("PYTHONPATH", "").split(os.pathsep) and os.environ.get(
        runfolder.REQUEST_VARIABLE
    ):
        return True
    return any(
        finder.find_spec("tracelamp", None) for finder in sys.meta_path if hasattr(finder, "find_spec")
    )


class _Batches:
    """In a worker. A batch is made between taking its indices and putting the result."""

    def __init__(self, order: Any, worker: int) -> None:
        self._order, self._worker = order, worker
        self._open: tuple[IO[bytes], LinesBackend] | None = None
        self._last_order, self._count = b"", 0
        self._began_ns = self._ended_ns = 0

    def watch(self, indices: Any, results: Any) -> None:
        get, put = indices.get, results.put

        def taking(*args: Any, **kwargs: Any) -> Any:
            self._safely(self._end)
            task = get(*args, **kwargs)
            if isinstance(task, tuple):
                self._safely(self._begin)
            return task

        def putting(*args: Any, **kwargs: Any) -> Any:
            ended_ns = perf_counter_ns()
            self._safely(self._stop)
            put(*args, **kwargs)
            self._safely(lambda: self._end(ended_ns))
            self._ended_ns = perf_counter_ns()

        indices.get, results.put = taking, putting

    def _safely(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Exception:
            log_fault("a worker's batch could not be traced")
            opened, self._open = self._open, None
            with suppress(Exception):
                if opened is not None:
                    opened[1].abandon()
                    opened[0].close()

    def _begin(self) -> None:
        order, self._began_ns = self._order[:].strip(b" \0"), perf_counter_ns()
        self._count, self._last_order = self._count + 1 if order == self._last_order else 1, order
        if not order or self._count > _MOST_BATCHES:
            return
        prefix, working_folder = json.loads(order)
        file = Path(f"{prefix}{self._worker}-{os.getpid()}.jsonl").open("ab")  # noqa: SIM115
        if file.tell() > _MOST_BYTES:
            file.close()
            return
        lines = LinesBackend(working_folder, FrameworkHelp(), helper_threads=("QueueFeederThread",))
        self._open = file, lines
        if not lines.start(WindowContext(False, lambda code, detail: None, [], lambda: None)):
            self._open = None
            file.close()

    def _stop(self) -> None:
        if self._open is not None:
            self._open[1].stop()

    def _end(self, ended_ns: int = 0) -> None:
        if self._open is None:
            return
        self._stop()
        (file, lines), self._open = self._open, None
        records, entry = lines.take()
        batch = {
            "worker": self._worker,
            "start_ns": self._began_ns,
            "end_ns": ended_ns or perf_counter_ns(),
            "idle_ns": self._began_ns - self._ended_ns if self._ended_ns else 0,
            "lines": entry,
            "records": base64.b64encode(records[: 16 * entry["records"]]).decode(),
        }
        with file:
            file.write(json.dumps(batch).encode() + b"\n")
