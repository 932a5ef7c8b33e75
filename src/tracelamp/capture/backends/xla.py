"""Thunks, from XLA's profiler. JAX and torch_xla each have a copy of it."""

import os
import sys
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, ClassVar

from tracelamp.capture.backends.base import WindowContext, clock_marks
from tracelamp.capture.source import source_line
from tracelamp.common import roles, runfolder, wire
from tracelamp.common.text import encodable

# Paths of protobuf field numbers.
_STORED_BYTES = (1, 4, 2, 5, 6)  # XSpace: planes, event metadata, its value, stats, bytes.
_FRAME_INDEX = (1, 17)  # HloProto: the module, its stack frame index.


class XlaBackend(ABC):
    name: str
    activities = frozenset({"ops", "device"})
    stops_from_any_thread = True

    def __init__(self, working_folder: str) -> None:
        self._working_folder = working_folder
        self._clock_marks: list[int] = []
        self._session: Any = None

    @abstractmethod
    def _job_is_profiling(self) -> bool: ...

    @abstractmethod
    def _new_session(self) -> Any: ...

    @abstractmethod
    def _annotation(self, name: str) -> AbstractContextManager[object]: ...

    @abstractmethod
    def finish_dispatched_work(self) -> None: ...

    def start(self, context: WindowContext) -> bool:
        if self._job_is_profiling():
            context.note("other-profiler-active", "")
            return False
        # Dispatch is asynchronous. Without waiting at both edges, the window would hold other steps' work.
        self.finish_dispatched_work()
        self._session = self._new_session()
        self._clock_marks += clock_marks(self._annotation)
        return True

    def can_stop(self) -> bool:
        return True

    def switch_off(self, activities: frozenset[str]) -> frozenset[str]:
        return frozenset()  # XLA's profiler has no switch.

    def stop(self) -> None:
        try:
            self._clock_marks += clock_marks(self._annotation)
            self.finish_dispatched_work()
        finally:
            self._end_session()

    def abandon(self) -> None:
        self._end_session()

    def _end_session(self) -> None:
        session, self._session = self._session, None
        self._xspace: bytes = b"" if session is None else session.stop()

    def save(self, folder: Path) -> dict[str, Any]:
        xspace, self._xspace = self._xspace, b""
        if not xspace:
            raise RuntimeError("XLA's profiler gave nothing; another capture may have been running")
        file = f"{self.name}.xplane.pb"
        with runfolder.appearing_whole(folder / file) as partial:
            partial.write_bytes(xspace)
        return {
            "file": file,
            "clock_marks_ns": self._clock_marks,
            "working_folder": encodable(self._working_folder),
            "source": _source_lines(xspace, self._working_folder),
        }

    def leave_in_forked_child(self) -> None:
        _inherited_sessions.append(self._session)  # Freeing it would wait for threads that the child lacks.

    def estimated_bytes(self) -> int:
        return 0

    def exempt_ns(self) -> int:
        return 0


_inherited_sessions: list[Any] = []


def _source_lines(xspace: bytes, working_folder: str) -> dict[str, dict[str, str]]:
    """The lines that its programs name. They ran when they were traced, which was before the window."""
    source: dict[str, dict[str, str]] = {}
    for stored in wire.nested(memoryview(xspace), *_STORED_BYTES):
        with suppress(ValueError, IndexError, KeyError):  # Other stats hold bytes too.
            for index in wire.nested(stored, *_FRAME_INDEX):
                files = [str(name, errors="replace") for name in wire.nested(index, 1)]
                for location in wire.nested(index, 3):
                    numbers = {field.number: field.value for field in wire.fields(location)}
                    file, line = files[numbers[1] - 1], numbers.get(3, 0)
                    role, path = roles.classify(file, "")
                    if role != "framework" and (text := source_line(file, line)):
                        source.setdefault(path.removeprefix(working_folder), {})[str(line)] = text
    return source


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

    @staticmethod
    def is_in_use() -> bool:
        """Devices register their tracers as they start, and starting them is the job's to do."""
        bridge = sys.modules.get("jax._src.xla_bridge")
        return bool(getattr(bridge, "_backends", None))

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


class TorchXlaBackend(XlaBackend):
    name = "torch_xla"

    @staticmethod
    def keep_source_lines() -> None:
        """The variable is read at the first compilation. The switch is what it sets at import."""
        if os.environ.setdefault("XLA_HLO_DEBUG", "1") != "0":
            sys.modules["torch_xla"]._XLAC._set_ir_debug(True)

    @staticmethod
    def is_in_use() -> bool:
        return hasattr(sys.modules.get("torch_xla"), "sync")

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
