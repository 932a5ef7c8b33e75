"""Bounds a window that no step will close, and saves one that SIGTERM would lose."""

import _signal  # type: ignore[import-not-found]
import _thread
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

from tracelamp.capture.runtime import snapshots
from tracelamp.capture.runtime.uncompiled import uncompiled

_POLL_SECONDS = 0.05
_SIGTERM_GRACE_SECONDS = 5.0  # For the handler to begin.
_SIGTERM_SAVE_SECONDS = 20.0  # For it to finish. Schedulers commonly send SIGKILL after 30.
# Launchers pass the signal on to a job that has had it already. Only a later one is a second request.
_SIGTERM_ECHO_SECONDS = 3.0
# Ignored by default and next to unused, so a handler for it changes nothing for the job.
_INTERRUPT = getattr(signal, "SIGURG", None)


def on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


class _LooksLikeDefault(int):
    """A handler that `signal.getsignal` reports as SIG_DFL, so a job that chains handlers never calls it."""

    action: Callable[[], None]

    @uncompiled
    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.action()


class Watchdog:
    """Calls `poll` from a thread of its own. On the main thread, SIGURG calls `interrupted` and SIGTERM `terminated`."""

    def __init__(
        self, poll: Callable[[], None], interrupted: Callable[[], None], terminated: Callable[[], None]
    ) -> None:
        self._poll, self._interrupted, self._terminated = poll, interrupted, terminated
        self._sockets: tuple[socket.socket, socket.socket] | None = None
        self._wakeup_fd: int | None = None
        self.is_terminating = self._is_released = False
        # When our thread and the handler first heard SIGTERM. Both hear each one, and either may be late.
        self._sigterm_at: dict[str, float] = {}
        self._sigterm_repeated = False
        self._sigterm_handler = _LooksLikeDefault(signal.SIG_DFL)
        self._sigterm_handler.action = self._on_sigterm

    def take_interrupt_signal(self) -> None:
        if _INTERRUPT and on_main_thread():
            handler = signal.getsignal(_INTERRUPT)
            # Lightning puts back the handlers that it found, though their recording has stopped since.
            owner = getattr(handler, "__self__", None)
            if handler is signal.SIG_DFL or (isinstance(owner, Watchdog) and owner._is_released):
                self._is_released = False
                signal.signal(_INTERRUPT, self._on_interrupt)

    @property
    def can_interrupt(self) -> bool:
        return _INTERRUPT is not None and signal.getsignal(_INTERRUPT) == self._on_interrupt

    def arm(self) -> None:
        if self._sockets is not None:
            return
        self._sigterm_at, self._sigterm_repeated = {}, False  # Any so far went to the job's own handler.
        self._sockets = reader, writer = socket.socketpair()
        writer.setblocking(False)
        reader.settimeout(_POLL_SECONDS)
        self.take_interrupt_signal()
        if on_main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            _signal.signal(signal.SIGTERM, self._sigterm_handler)
            self._listen_for_signals(writer.fileno())
        # Not a threading.Thread, which the job would see and perhaps try to join.
        _thread.start_new_thread(self._watch, (reader, writer))

    def disarm(self) -> None:
        """Gives the signals back. Only the main thread can, so another one leaves that to an interrupt."""
        if not on_main_thread():
            self.interrupt()
            return
        if self._wakeup_fd is not None:
            current = signal.set_wakeup_fd(-1)
            if current != self._wakeup_fd:
                signal.set_wakeup_fd(current)
            self._wakeup_fd = None
        if _signal.getsignal(signal.SIGTERM) is self._sigterm_handler:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        sockets, self._sockets = self._sockets, None
        if sockets is not None:
            sockets[1].close()

    def interrupt(self, *, wake: bool = False) -> None:
        """Has the main thread call `interrupted` at its next bytecode; `wake` also interrupts a wait."""
        if _INTERRUPT and self.can_interrupt:
            main = threading.main_thread().ident
            if wake and main is not None and not _waits_for_a_signal(main):
                signal.pthread_kill(main, _INTERRUPT)
            else:
                _thread.interrupt_main(_INTERRUPT)

    def release_interrupt_signal(self) -> None:
        self._is_released = True
        if _INTERRUPT and on_main_thread() and self.can_interrupt:
            signal.signal(_INTERRUPT, signal.SIG_DFL)

    def _listen_for_signals(self, fd: int) -> None:
        previous = signal.set_wakeup_fd(fd, warn_on_full_buffer=False)
        if previous == -1:
            self._wakeup_fd = fd
        else:
            signal.set_wakeup_fd(previous)

    def _watch(self, reader: socket.socket, writer: socket.socket) -> None:
        with reader, suppress(OSError, ValueError):  # A job may close every descriptor.
            while self._sockets == (reader, writer):
                with suppress(TimeoutError):
                    if signal.SIGTERM in reader.recv(4096):
                        self._heard_sigterm("thread")
                if self._sigterm_is_overdue():
                    self._terminate_stuck_job()
                self._poll()

    def _heard_sigterm(self, listener: str) -> None:
        now = time.monotonic()
        if now > self._sigterm_at.setdefault(listener, now) + _SIGTERM_ECHO_SECONDS:
            self._sigterm_repeated = True

    def _sigterm_is_overdue(self) -> bool:
        now = time.monotonic()
        allowed = _SIGTERM_SAVE_SECONDS if self.is_terminating else _SIGTERM_GRACE_SECONDS
        return self._sigterm_repeated or now > min([now, *self._sigterm_at.values()]) + allowed

    def _terminate_stuck_job(self) -> None:
        """A handler never runs, or never ends, while the main thread hangs in C. Plain SIGTERM would kill there."""
        self._sigterm_at, self._sigterm_repeated = {}, False
        if _signal.getsignal(signal.SIGTERM) is self._sigterm_handler:
            import ctypes

            ctypes.CDLL(None).signal(signal.SIGTERM, None)
            os.kill(os.getpid(), signal.SIGTERM)

    @uncompiled
    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        self._interrupted()

    def _on_sigterm(self) -> None:
        self._heard_sigterm("handler")  # The job may own the wakeup descriptor, which our thread needs.
        if not self.is_terminating:
            self.is_terminating = True
            _die_in_any_case(_SIGTERM_SAVE_SECONDS + 1)
            self._terminated()


def _waits_for_a_signal(thread: int) -> bool:
    """Python resumes every wait that a signal interrupts, except `signal.pause()`."""
    frame = snapshots.copy_of(thread)
    if frame is None or "pause" not in frame.f_code.co_names:
        return False
    import dis

    named = [
        at
        for at in dis.get_instructions(frame.f_code)
        if at.offset <= frame.f_lasti and at.opcode in dis.hasname
    ]
    return bool(named) and named[-1].argval == "pause"


def _die_in_any_case(seconds: float) -> None:
    """A collector that hangs holding the GIL stops our thread too. The kernel's timer needs neither."""
    # A container's first process survives both signals.
    if hasattr(signal, "setitimer") and os.getpid() != 1:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, seconds)


def die_of_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTERM)
