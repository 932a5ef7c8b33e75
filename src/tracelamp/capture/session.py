"""Ties a recording to this process: its frameworks, its control socket, its exit and its forks."""

import atexit
import os
from pathlib import Path
from types import FrameType
from typing import ClassVar, TypeVar

from tracelamp.capture.control.commands import Commands
from tracelamp.capture.control.server import ControlServer
from tracelamp.capture.frameworks import xla_server
from tracelamp.capture.frameworks.base import Framework, GpuClaim
from tracelamp.capture.frameworks.registry import FRAMEWORKS, current_rank
from tracelamp.capture.lines.backend import LinesBackend
from tracelamp.capture.lines.framework_help import FrameworkHelp
from tracelamp.capture.policy.request import Request
from tracelamp.capture.policy.state import Policy
from tracelamp.capture.policy.steps import Source
from tracelamp.capture.runtime.backend import Backend
from tracelamp.capture.runtime.dispatcher import Dispatcher
from tracelamp.capture.runtime.failure import describe_failure, uncaught
from tracelamp.capture.runtime.store import Store
from tracelamp.capture.runtime.uncompiled import uncompiled
from tracelamp.capture.runtime.wall_sampler import WallSampler
from tracelamp.common.lifecycle import Reason, State
from tracelamp.common.runfolder import HeldMemory

_Kind = TypeVar("_Kind", bound=Framework)
_PATIENCE_SECONDS = 5.0


class Session:
    """A process has at most one at a time. An automatic one is from `tracelamp run`."""

    current: ClassVar["Session | None"] = None

    def __init__(
        self, run_folder: Path, request: Request, *, automatic: bool, earlier: "Session | None" = None
    ) -> None:
        """It takes over the folder and the counts of an `earlier` one that has stopped."""
        self.automatic = automatic
        self.working_folder = str(Path.cwd()).rstrip(os.sep) + os.sep
        self.dispatcher: Dispatcher = Dispatcher(
            earlier.dispatcher.policy if earlier else Policy(request),
            earlier.dispatcher.store if earlier else Store(run_folder, request, current_rank),
            self,
        )
        self.dispatcher.store.manifest.failure = None  # The job has survived any earlier one.
        self.commands = Commands(self.dispatcher, self.working_folder)
        self._request = request
        self._frameworks = [kind(self) for kind in FRAMEWORKS]
        self._control: ControlServer | None = None
        self._sampler = WallSampler(
            self.dispatcher.policy, self.dispatcher.store, self.working_folder, self._model_is_training
        )
        self.dispatcher.on_wake = self._sampler.catch_up

    def start(self, *, record_now: bool) -> None:
        """Without `record_now`, nothing is recorded until the process imports or uses a framework."""
        if (outer := Session.current) is not None:
            wrote = f"tracelamp.profile() wrote {self.dispatcher.store.run_folder}"
            outer.dispatcher.store.note("other-profiler-active", wrote)
            outer.stop(Reason.OTHER_PROFILER)
        Session.current = self
        atexit.register(self._exits)
        # A busy thread can reach a hook at once, and the window must not open there.
        with self.dispatcher.guard.excluding_other_threads():
            for framework in self._frameworks:
                framework.attach()
            if record_now:
                self._listen()
            self.dispatcher.start(record_now=record_now)

    @uncompiled
    def stop(self, reason: Reason = Reason.END) -> None:
        for framework in self._frameworks:
            framework.recording_ends()
        self.dispatcher.stop(reason)

    @uncompiled
    def failed(self, error: BaseException | None) -> None:
        """Notes the exception that ends the job. Ctrl-C and an exit that was asked for are no failures."""
        if isinstance(error, Exception):
            self.dispatcher.guard.run(self._note_failure, error, timeout=_PATIENCE_SECONDS)

    def framework(self, kind: type[_Kind]) -> _Kind:
        return next(framework for framework in self._frameworks if isinstance(framework, kind))

    def leave_in_forked_child(self) -> None:
        """A child of `tracelamp run` may become a rank, so it gets a session of its own."""
        self._sampler.stop(in_forked_child=True)
        self.dispatcher.leave_in_forked_child()
        if self.automatic:
            Session(self.dispatcher.store.run_folder, self._request, automatic=True).start(record_now=False)

    # As the runtime's `Environment`.

    def backends(self, request: Request, *, warm_up: bool) -> list[Backend]:
        by_collector: dict[str, Backend] = {}
        for framework in self._frameworks:
            if (backend := framework.backend(request, warm_up=warm_up)) is not None:
                by_collector.setdefault(backend.collector, backend)
        if "python" in request.left_out:
            return [*by_collector.values()]
        others = [*by_collector.values()]
        offered = next(filter(None, (at.help_with_lines() for at in self._frameworks)), FrameworkHelp())
        # Last to start and first to stop, so that it does not trace the others.
        return [*others, LinesBackend(self.working_folder, offered, others, self.helper_threads())]

    def entered(self, state: State, source: Source) -> None:
        if state is State.RECORDING:
            self._sampler.window_opens()
        if state is State.STOPPED:
            self._remove()
        elif source:
            for framework in self._frameworks:
                framework.source_changed(source)
            self._listen()
            if self._request.xla_port is not None:
                xla_server.start(self._request.xla_port, self._frameworks, self.dispatcher.store)

    def can_start(self) -> bool:
        return all(framework.can_start() for framework in self._frameworks)

    def collector_is_full(self) -> bool:
        return any(framework.collector_is_full() for framework in self._frameworks)

    def device_memory(self) -> tuple[int, int] | None:
        return next(filter(None, (framework.device_memory() for framework in self._frameworks)), None)

    def is_helper_process(self) -> bool:
        return self.automatic and any(framework.is_helper_process() for framework in self._frameworks)

    def helper_threads(self) -> list[str]:
        return [name for framework in self._frameworks for name in framework.helper_threads]

    # As the frameworks' `Host`.

    def framework_importing(self) -> None:
        self._sample()

    def framework_imported(self) -> None:
        # Again, so that it runs before the framework's own clean-up at exit.
        atexit.unregister(self._exits)
        atexit.register(self._exits)
        self._listen()

    def gpu_claim(self) -> GpuClaim:
        return max(framework.gpu_claim() for framework in self._frameworks)

    def first_model_call(self) -> None:
        for framework in self._frameworks:
            framework.first_model_call()

    @uncompiled
    def _exits(self) -> None:
        self.failed(uncaught())
        self.stop()

    def _note_failure(self, error: Exception) -> None:
        steps, store = self.dispatcher.policy.steps, self.dispatcher.store
        # An explicit step has ended by now, as the exception left its block.
        step = steps.finished - (steps.open is None and steps.finished > 0) if steps.source else None
        store.manifest.failure = describe_failure(error, step, self.working_folder, self._held_memory)
        store.is_stale = True

    def _held_memory(self, frames: list[FrameType], message: str) -> HeldMemory | None:
        try:
            return next(filter(None, (at.held_memory(frames, message) for at in self._frameworks)), None)
        except Exception as error:
            self.dispatcher.store.note_fault("hook-unavailable", "what held the memory", error)
            return None

    def _model_is_training(self) -> bool | None:
        for framework in self._frameworks:
            if (is_training := framework.model_is_training()) is not None:
                return is_training
        return None

    def _sample(self) -> None:
        """Only once the process may be a rank: a child that uses no framework gets no thread of ours."""
        if self._request.sample:
            self._sampler.start()

    def _listen(self) -> None:
        self._sample()
        if self._control is None and not self.dispatcher.guard.is_closed:
            self._control = ControlServer(self.dispatcher.store, self.commands.answer, self.dispatcher.tick)

    def _remove(self) -> None:
        self._sampler.stop()
        for framework in reversed(self._frameworks):
            framework.note_what_was_missed()
            framework.remove()
        if self._control is not None:
            self._control.remove()
        atexit.unregister(self._exits)
        if Session.current is self:
            Session.current = None


def _after_fork() -> None:
    if Session.current is not None:
        Session.current.leave_in_forked_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
