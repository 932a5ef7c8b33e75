"""Runs the job so that signals reach it, and its status reaches the caller, as if we were not there."""

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from tracelamp.common.debug import log_fault
from tracelamp.common.errors import UsageError

_PASSED_ON = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM")
    if hasattr(signal, name)
]
_TICK_SECONDS = 0.02
_POLL_SECONDS = 0.25
_ECHO_SECONDS = 0.15


def supervise(command: list[str], environment: dict[str, str], poll: Callable[[], None]) -> int:
    """Runs the command to its end, calling `poll` now and then. Returns Popen's return code."""
    received: list[int] = []
    # An ignored signal, as under nohup, must stay ignored for the job to inherit that.
    handled = [number for number in _PASSED_ON if signal.getsignal(number) is not signal.SIG_IGN]
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in handled}
    try:
        try:
            job = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise UsageError(f"Cannot start {command[0]}: {error.strerror}.") from error
        probe = _GroupSignalProbe(job.pid, received) if hasattr(os, "fork") else None
        next_poll = 0.0
        while job.poll() is None:
            time.sleep(_TICK_SECONDS)
            while received:
                number = received.pop(0)
                if probe and not probe.also_received(number):
                    job.send_signal(number)
            if time.monotonic() > next_poll:
                next_poll = time.monotonic() + _POLL_SECONDS
                try:
                    poll()
                except Exception:  # Nothing of ours may end the job.
                    log_fault("the launcher could not poll the run folder")
        if probe:
            probe.stop()
        return job.returncode
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def exit_as(status: int) -> NoReturn:
    if status < 0:
        import resource

        with suppress(OSError):
            sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours must not replace the job's core file.
        with suppress(OSError, ValueError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)


class _GroupSignalProbe:
    """A process in our group that reports the signals it gets.

    Ctrl-C and most schedulers signal the whole group, so the job has those already, and a second
    copy would cut its clean-up short. A signal that this one did not get was for us alone.
    """

    def __init__(self, job: int, received: list[int]) -> None:
        self._echoes, echo = os.pipe()
        lifeline, self._lifeline = os.pipe()
        self._heard = bytearray()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.close(self._lifeline)
                self._watch(job, received, echo, lifeline)
            finally:
                os._exit(0)
        os.close(echo)
        os.close(lifeline)

    @staticmethod
    def _watch(job: int, received: list[int], echo: int, lifeline: int) -> None:
        for standard in range(3):
            with suppress(OSError):
                os.close(standard)
        while not select.select([lifeline], [], [], _TICK_SECONDS)[0]:
            while received:
                os.write(echo, bytes([received.pop(0)]))
        # The launcher got SIGKILL, which was meant for the job that it stands in for.
        os.kill(job, signal.SIGKILL)

    def also_received(self, number: int) -> bool:
        deadline = time.monotonic() + _ECHO_SECONDS
        while number not in self._heard and (left := deadline - time.monotonic()) > 0:
            if select.select([self._echoes], [], [], left)[0]:
                self._heard += os.read(self._echoes, 64)
        if number not in self._heard:
            return False
        self._heard.remove(number)
        return True

    def stop(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        os.close(self._echoes)
        os.close(self._lifeline)
