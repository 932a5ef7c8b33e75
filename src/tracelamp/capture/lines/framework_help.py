"""What a framework can tell the line tracer, or do for it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType
from typing import Protocol

from tracelamp.common.runfolder import Origin


class ModuleCalls(Protocol):
    """Which of the model's modules a frame calls."""

    code: CodeType | None  # What every such frame runs.

    def number(self, call: FrameType) -> int:
        """From 1, in the order of `paths`."""

    def paths(self) -> tuple[list[str], list[str]]:
        """Each module's own, and what its children's begin with."""


class Operators(Protocol):
    def before_next(self, listener: Callable[[], None]) -> Callable[[], None] | None:
        """Has this thread call `listener` before its next operator. Returns how to cancel that, or None if it cannot."""

    def on_backward_threads(self, call: FrameType, listener: Callable[[], None]) -> None:
        """Has the threads that will serve that call of `backward` call `listener` first."""


class Workers(Protocol):
    """Processes that load data, and trace their own lines when asked."""

    def record(self, is_on: bool) -> None: ...

    def save(self, folder: Path) -> None: ...


class _NoModules:
    code: CodeType | None = None

    def number(self, call: FrameType) -> int:
        return 0

    def paths(self) -> tuple[list[str], list[str]]:
        return [], []


@dataclass(frozen=True)
class FrameworkHelp:
    collector: str = ""  # The one that records its operators.
    modules: ModuleCalls = _NoModules()  # noqa: RUF009
    operators: Operators | None = None
    workers: Workers | None = None
    # By the name of a generated file and a line of it, the source of the kernel that the line calls.
    origin_of: Callable[[str, int], Origin | None] = lambda file, line: None
