"""What the backends of JAX and torch_xla share. Each has its own copy of XLA's profiler."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from tracelamp.capture.runtime.backend import WindowContext, clock_marks
from tracelamp.capture.runtime.heap import HeapGrowth
from tracelamp.capture.runtime.source import source_line
from tracelamp.common import roles, runfolder, wire
from tracelamp.common.text import encodable

_HEAP_BYTES_A_FILE_BYTE = 4
# Paths of protobuf field numbers.
_STORED_BYTES = (1, 4, 2, 5, 6)  # XSpace: planes, event metadata, its value, stats, bytes.
_FRAME_INDEX = (1, 17)  # HloProto: the module, its stack frame index.


class XlaBackend(ABC):
    name: str
    collector = "xla"
    activities = frozenset({"ops", "device"})
    stops_from_any_thread = True

    def __init__(self, working_folder: str) -> None:
        self._working_folder = working_folder
        self._clock_marks: list[int] = []
        self._session: Any = None
        self._heap = HeapGrowth()

    @abstractmethod
    def _job_is_profiling(self) -> bool: ...

    @abstractmethod
    def _new_session(self) -> Any: ...

    @abstractmethod
    def _annotation(self, name: str) -> AbstractContextManager[object]: ...

    @abstractmethod
    def finish_dispatched_work(self) -> None: ...

    def start(self, context: WindowContext) -> bool:
        self._context = context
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
        return self._heap.bytes_while(not self._context.traces_lines()) // _HEAP_BYTES_A_FILE_BYTE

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
