"""Ties a recorder to this process: its frameworks, its control socket, its exit and its forks."""

import atexit
import os
import sys
from pathlib import Path
from typing import ClassVar

from tracelamp.capture.backends.base import Backend
from tracelamp.capture.control.commands import Commands
from tracelamp.capture.control.server import ControlServer
from tracelamp.capture.frameworks import Attached
from tracelamp.capture.hooks import xla_server
from tracelamp.capture.recorder import Recorder
from tracelamp.capture.request import Request
from tracelamp.capture.shutter import State
from tracelamp.capture.slow import SlowWatch
from tracelamp.capture.steps import Source
from tracelamp.capture.store import Store
from tracelamp.capture.uncompiled import uncompiled


class Session:
    """A process has at most one at a time. An automatic one is from `tracelamp run`."""

    current: ClassVar["Session | None"] = None

    def __init__(
        self, run_folder: Path, request: Request, *, automatic: bool, earlier: "Session | None" = None
    ) -> None:
        self.automatic = automatic
        self.recorder: Recorder = Recorder(
            Store(run_folder, request), self, earlier.recorder if earlier else None
        )
        self._request = request
        self._working_folder = str(Path.cwd()).rstrip(os.sep) + os.sep
        self._attached = Attached(self.recorder, self._working_folder, self._framework_imported)
        self._control: ControlServer | None = None
        self.actions = self._attached.actions
        self.commands = Commands(self.recorder, self._working_folder)

    def start(self, *, record_now: bool) -> None:
        """Without `record_now`, nothing is recorded until the process imports or uses a framework."""
        if (outer := Session.current) is not None:
            wrote = f"tracelamp.profile() wrote {self.recorder.store.run_folder}"
            outer.recorder.store.note("other-profiler-active", wrote)
            outer.stop("other profiler")
        Session.current = self
        atexit.register(self.stop)
        self._attached.attach()
        if record_now:
            self._listen()
        self.recorder.start(record_now=record_now)

    @uncompiled
    def stop(self, reason: str = "end") -> None:
        recorder = self.recorder
        if recorder.state is State.WARM_UP and self._attached.operators_must_wait():
            recorder.store.note("operators-not-started")
        self.actions.end_loop()
        recorder.stop(reason)

    def backends(self, request: Request, *, warm_up: bool) -> list[Backend]:
        return self._attached.backends(request, warm_up=warm_up)

    def follow(self, source: Source, state: State) -> None:
        recorder, request = self.recorder, self._request
        self._attached.follow(source)
        if state is State.STOPPED:
            for helper in (self._attached, self._control, recorder.stepper.slow_watch):
                if helper is not None:
                    helper.remove()
            atexit.unregister(self.stop)
            if Session.current is self:
                Session.current = None
        elif source:
            self._listen()
            if request.on_slow is not None and recorder.stepper.slow_watch is None:
                recorder.stepper.slow_watch = SlowWatch(
                    request.on_slow, recorder.clock, recorder.store, self._working_folder
                )
            if request.xla_port is not None:
                xla_server.start(request.xla_port, recorder.store)

    def can_start(self) -> bool:
        return self._attached.can_start()

    def is_helper_process(self) -> bool:
        worker = sys.modules.get("torch.utils.data._utils.worker")
        return self.automatic and getattr(worker, "_worker_info", None) is not None

    def leave_in_forked_child(self) -> None:
        """A child of `tracelamp run` may become a rank, so it gets a recorder of its own."""
        self.recorder.leave_in_forked_child()
        if self.automatic:
            Session(self.recorder.store.run_folder, self._request, automatic=True).start(record_now=False)

    def _framework_imported(self) -> None:
        # Again, so that it runs before the framework's own clean-up at exit.
        atexit.unregister(self.stop)
        atexit.register(self.stop)
        self._listen()

    def _listen(self) -> None:
        if self._control is None and self.recorder.state is not State.STOPPED:
            self._control = ControlServer(self.recorder.store, self.commands.answer, self.recorder.tick)


def _after_fork() -> None:
    if Session.current is not None:
        Session.current.leave_in_forked_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
