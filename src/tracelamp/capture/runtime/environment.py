"""What the runtime needs from the process around it."""

from collections.abc import Collection
from typing import Protocol

from tracelamp.capture.policy.request import Request
from tracelamp.capture.policy.steps import Source
from tracelamp.capture.runtime.backend import Backend
from tracelamp.common.lifecycle import State


class Environment(Protocol):
    working_folder: str

    def backends(self, request: Request, *, warm_up: bool) -> list[Backend]:
        """For a new window, in the order in which they start."""

    def entered(self, state: State, source: Source) -> None:
        """Hears of each change, to remove the hooks that are no longer needed."""

    def can_start(self) -> bool:
        """Whether this point in the job is a safe one to open a window at."""

    def collector_is_full(self) -> bool:
        """Whether one of the open window's has overflowed. Called from any thread."""

    def device_memory(self) -> tuple[int, int] | None:
        """The bytes allocated and reserved on the accelerator in use. It does not wait for the device."""

    def is_helper_process(self) -> bool: ...

    def helper_threads(self) -> Collection[str]:
        """Parts of the names of threads whose work is not worth a finding."""
