"""What a recording can ask of a framework. A framework overrides only what it has."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntEnum
from types import FrameType
from typing import ClassVar, Protocol, TypeVar

from tracelamp.capture.frameworks.imports import ImportWatch
from tracelamp.capture.lines.framework_help import FrameworkHelp
from tracelamp.capture.policy import events
from tracelamp.capture.policy.request import Request
from tracelamp.capture.policy.steps import Source
from tracelamp.capture.runtime.backend import Backend
from tracelamp.capture.runtime.dispatcher import Dispatcher
from tracelamp.capture.runtime.patches import Patches
from tracelamp.common.ranks import Rank
from tracelamp.common.runfolder import HeldMemory


class Hook(Protocol):
    def remove(self) -> None: ...


class GpuClaim(IntEnum):
    """Whether a framework other than torch needs the GPU's tracing library, which serves one profiler at a time."""

    NONE = 0
    POSSIBLE = 1  # It has not chosen its devices yet.
    CERTAIN = 2


_Kind = TypeVar("_Kind", bound="Framework")


class Host(Protocol):
    """The recording, as a framework sees it."""

    dispatcher: Dispatcher
    working_folder: str

    def framework(self, kind: type[_Kind]) -> _Kind: ...

    def framework_importing(self) -> None: ...

    def framework_imported(self) -> None: ...

    def gpu_claim(self) -> GpuClaim:
        """The strongest that any framework has."""

    def first_model_call(self) -> None:
        """Tells every framework, since one may run another's models."""


_Made = TypeVar("_Made", bound=Hook | None)


class Framework(ABC):
    """One is made for each recording, whether or not the job ever imports the framework. It never does so itself."""

    # Parts of the command lines of processes that it starts for its own ends, which are never recorded.
    services: ClassVar[tuple[str, ...]] = ()
    # Parts of the names of its threads that do none of the job's work.
    helper_threads: ClassVar[tuple[str, ...]] = ()

    def __init__(self, host: Host) -> None:
        self.host, self.dispatcher = host, host.dispatcher
        self._hooks: list[Hook] = []

    @abstractmethod
    def attach(self) -> None:
        """Calls `once_imported` for each module that it hooks."""

    def backend(self, request: Request, *, warm_up: bool) -> Backend | None:
        """For a window that is about to open."""
        return None

    def help_with_lines(self) -> FrameworkHelp | None:
        """For the line tracer of such a window."""
        return None

    def can_start(self) -> bool:
        """Whether this point in the job, which may be any bytecode, is a safe one to open a window at."""
        return True

    def collector_is_full(self) -> bool:
        """Of its backend in the open window. Called from any thread."""
        return False

    def gpu_claim(self) -> GpuClaim:
        return GpuClaim.NONE

    def device_memory(self) -> tuple[int, int] | None:
        """The bytes allocated and reserved on its accelerator. Called as steps end, so it must not wait."""
        return None

    def held_memory(self, frames: list[FrameType], message: str) -> HeldMemory | None:
        """As the job dies for lack of memory, in those frames of the user's."""
        return None

    def model_is_training(self) -> bool | None:
        """The mode of the job's model. Called from any thread."""
        return None

    def start_server(self, port: int) -> object | None:
        """Starts its profiler server, if it has one and is imported. The result must be kept alive."""
        return None

    def source_changed(self, source: Source) -> None:
        return

    def first_model_call(self) -> None:
        return

    def recording_ends(self) -> None:
        return

    def note_what_was_missed(self) -> None:
        """After the last window, however the recording ended."""
        return

    @staticmethod
    def rank() -> Rank | None:
        return None

    @staticmethod
    def is_helper_process() -> bool:
        return False

    def once_imported(self, module: str, attach: Callable[[], object], *, has_backend: bool = False) -> None:
        def importing() -> None:
            self.host.framework_importing()
            if has_backend:
                self.dispatcher.send(events.BackendsChanging())

        def imported() -> None:
            if module in sys.modules:  # Otherwise the import failed.
                attach()
                self.host.framework_imported()
            if has_backend:
                self.dispatcher.send(events.BackendsChanged())

        if module in sys.modules:
            attach()
        else:
            self._hooks.append(ImportWatch(module, importing, imported))

    def hook(self, purpose: str, make: Callable[[], _Made]) -> _Made | None:
        """Keeps what `make` installs until `remove`. If it raises, as where a private name has moved, that is a finding."""
        try:
            hook = make()
        except Exception as error:
            self.hook_failed(purpose, error)
            return None
        if hook is not None:
            self._hooks.append(hook)
        return hook

    def hook_failed(self, purpose: str, error: Exception) -> None:
        self.dispatcher.store.note_fault("hook-unavailable", purpose, error)

    def yield_before(self, function: str, *modules: str) -> None:
        """Closes our window before the job starts the framework's profiler with that function."""

        def patch() -> Patches:
            patches = Patches()
            for module in filter(None, map(sys.modules.get, modules)):
                patches.before(
                    module, function, lambda *args, **kwargs: self.dispatcher.yield_to_other_profiler()
                )
            return patches

        self.hook("noticing the job's own profiler", patch)

    def step_boundary(self, source: Source) -> None:
        self.dispatcher.mark(source, end=True, begin=True)

    def remove(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()
