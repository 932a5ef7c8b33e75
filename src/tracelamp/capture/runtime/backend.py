"""What a window needs from a collector."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter_ns
from typing import Any, Protocol

from tracelamp.common.runfolder import CLOCK_MARK

_CLOCK_MARKS = 8  # At each end of a window.


def clock_marks(annotation: Callable[[str], AbstractContextManager[object]]) -> list[int]:
    """Reads our clock inside a few of a collector's spans, so that the reader can align the two."""
    marks = []
    for _ in range(_CLOCK_MARKS):
        with annotation(CLOCK_MARK):
            now = perf_counter_ns()
        marks.append(now)
    return marks


@dataclass
class WindowContext:
    """What a window offers its backends."""

    warm_up: bool
    note: Callable[[str, str], None]
    # Non-empty while the window waits to close or pause; a list, as a tracer can test one quickest. A backend that runs
    # often on the window's thread then calls `on_safe_point`, since only the main thread can be interrupted.
    alert: list[bool]
    on_safe_point: Callable[[], None]
    # While this is so, the line log's size estimate covers the operators too. Otherwise each backend makes its own.
    traces_lines: Callable[[], bool] = lambda: False
    on_step: Callable[[], None] = lambda: None  # A backend may set it. It is called on the window's thread.


class Backend(Protocol):
    """Collects for one window. Its methods are called on the window's thread unless they say otherwise."""

    name: str
    collector: str  # A window takes only the first backend of each.
    activities: frozenset[str]  # What it collects, once started.
    # Whether another thread may call `stop`, when the window's own thread never runs again.
    stops_from_any_thread: bool

    def start(self, context: WindowContext) -> bool:
        """Returns False, having noted why, where it must not collect."""

    def can_stop(self) -> bool:
        """Whether this point in the job, which may be any bytecode, is a safe one to stop at."""

    def finish_dispatched_work(self) -> None:
        """Waits for asynchronous work, so that none crosses the edge of a pause."""

    def switch_off(self, activities: frozenset[str]) -> frozenset[str]:
        """Switches off those that it can, and all else on. Returns what is off; the rest gets masked."""

    def stop(self) -> None: ...

    def abandon(self) -> None:
        """Makes sure that nothing collects after `start` or `stop` has failed."""

    def save(self, folder: Path) -> dict[str, Any]:
        """Writes its files, and returns its entry in the window record."""

    def leave_in_forked_child(self) -> None:
        """Stops the collection that a forked child inherited."""

    def estimated_bytes(self) -> int:
        """How much of the size budget has been used. Called from any thread."""

    def exempt_ns(self) -> int:
        """Time so far that the time budget does not count. Called from any thread."""
