"""What the hooks share that mark a language model's prefill and decode steps."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tracelamp.capture.frameworks.base import Framework
from tracelamp.capture.policy.steps import Source
from tracelamp.capture.runtime.dispatcher import Dispatcher
from tracelamp.capture.runtime.labels import checked_label
from tracelamp.capture.runtime.patches import Patches
from tracelamp.common.stages import UNLABELLED


class StageHook(Patches, ABC):
    module: str
    purpose: str

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher
        try:
            self._attach(sys.modules[self.module])
        except Exception:
            self.remove()  # Half of a hook would begin steps that never end.
            raise

    @abstractmethod
    def _attach(self, module: Any) -> None: ...

    def _begin(self, describe_step: Callable[[], tuple[object, object, object]]) -> None:
        store = self._dispatcher.store
        try:
            label = checked_label(store, *describe_step())
        except Exception as error:
            store.note_fault("hook-unavailable", self.purpose, error)
            label = UNLABELLED
        self._dispatcher.mark(Source.GENERATION, end=True, begin=True, label=label)

    def _end(self) -> None:
        if self._dispatcher.policy.steps.open is not None:
            self._dispatcher.mark(Source.GENERATION, end=True, begin=False)


def attach_stage_hook(
    framework: Framework, kind: type[StageHook], *, is_expected: Callable[[], bool] = lambda: True
) -> None:
    """`is_expected` says whether the installed release should have the hook's module."""

    def check() -> None:
        # A module that has moved is never imported, so its hook would wait in silence.
        if is_expected() and not _exists(kind.module):
            raise ImportError(f"there is no module {kind.module}")

    for module, make in (
        (kind.module.partition(".")[0], check),
        (kind.module, partial(kind, framework.dispatcher)),
    ):
        framework.once_imported(module, partial(framework.hook, kind.purpose, make))


def _exists(module: str) -> bool:
    """By its file, since `find_spec` would import the packages around it."""
    package, *parts = module.split(".")
    paths = (Path(folder, *parts) for folder in getattr(sys.modules[package], "__path__", ()))
    return any(path.is_dir() or any(path.parent.glob(f"{path.name}.*")) for path in paths)
