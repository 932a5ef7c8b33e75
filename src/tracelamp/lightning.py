"""`Trainer(profiler=TracelampProfiler("runs/a"))`, for both `lightning` and `pytorch_lightning`."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tracelamp.capture.frameworks.lightning.actions import Actions
from tracelamp.capture.frameworks.lightning.framework import PACKAGES, Lightning
from tracelamp.capture.frameworks.registry import current_rank
from tracelamp.capture.policy.request import Request
from tracelamp.capture.session import Session
from tracelamp.common.claims import claim_for_process
from tracelamp.common.lifecycle import Reason

__all__ = ["TracelampProfiler"]


def _profiler_classes() -> list[Any]:
    """Of the packages that the job has imported, or else of the first that is installed."""
    imported = [package for package in PACKAGES if package in sys.modules]
    chosen = imported or [package for package in PACKAGES if find_spec(package.partition(".")[0])][:1]
    if not chosen:
        raise ImportError("tracelamp.lightning needs Lightning. Install it with: pip install lightning")
    return [import_module(f"{package}.profilers").Profiler for package in chosen]


class TracelampProfiler(*_profiler_classes()):  # type: ignore[misc]
    """Records `steps` steps of each stage, after `skip` of that stage, into the run folder `dirpath`.

    `xla_port` starts XLA's profiler server at the first step. It listens on every interface.
    """

    def __init__(
        self,
        dirpath: str | os.PathLike[str] | None = None,
        *,
        skip: int | None = None,
        steps: int | None = None,
        xla_port: int | None = None,
        max_seconds: float | None = None,
        max_mb: float | None = None,
        sample: bool = True,
    ) -> None:
        self._session: Session | None = None
        self._actions: Actions | None = None  # While it records.
        self._depth = 0
        super().__init__()
        self._request = Request.checked(
            skip=skip,
            steps=steps,
            max_seconds=max_seconds,
            max_mb=max_mb,
            whole_block=False,
            xla_port=xla_port,
            sample=sample,
        )
        self._folder = None if dirpath is None else Path(dirpath).expanduser().absolute()
        if self._folder is not None:
            claim_for_process(self._folder, current_rank().rank)

    def __getstate__(self) -> dict[str, Any]:
        """Spawn strategies pickle the profiler, and each process records for itself."""
        return {**vars(self), "_session": None, "_actions": None, "_depth": 0}

    def setup(self, stage: str, local_rank: int | None = None, log_dir: str | None = None) -> None:
        super().setup(stage, local_rank, log_dir)
        self._folder = self._folder or Path(log_dir or ".", "tracelamp").absolute()
        self.dirpath = str(self._folder)
        if self._actions is None and not (Session.current and not Session.current.automatic):
            # A later loop, such as test after fit, goes on in the same process folder.
            self._session = Session(self._folder, self._request, automatic=False, earlier=self._session)
            self._session.start(record_now=True)
            self._actions = self._session.framework(Lightning).actions
            self._actions.begin_loop(self)

    def start(self, action_name: str) -> None:
        # A real trainer sends some actions before `setup`, also in the parent of spawned processes.
        if self._session is None and self._stage is None and "[" not in action_name:
            self.setup("fit")
        if self._actions is not None:
            self._actions.start(action_name)

    def stop(self, action_name: str) -> None:
        if self._actions is not None:
            self._actions.stop(action_name)

    @contextmanager
    def profile(self, action_name: str) -> Iterator[str]:
        self.start(action_name)
        self._depth += 1
        try:
            yield action_name
        except BaseException as error:
            # Lightning calls neither `describe` nor `teardown` after an exception.
            if self._depth == 1:
                if self._session is not None:
                    self._session.failed(error)
                self.stop(action_name)
                self._finish(Reason.EXCEPTION)
            raise
        finally:
            self._depth -= 1
            self.stop(action_name)

    def summary(self) -> str:
        self._finish(Reason.END)
        return (
            f"Read the profile with: tracelamp report {shlex.quote(str(self._folder))}"
            if self._session
            else ""
        )

    def teardown(self, stage: str | None) -> None:
        self._finish(Reason.END)
        super().teardown(stage)

    def _finish(self, reason: Reason) -> None:
        if self._actions is not None and self._session is not None:
            self._actions = None
            self._session.stop(reason)
