"""Tracers for Python before 3.12. Their callbacks run for every call, so they are written for speed."""

import sys
import weakref
from collections.abc import Callable
from threading import get_ident
from time import perf_counter_ns
from types import FrameType, FunctionType
from typing import Any

from tracelamp.capture.lines.log import LineLog, Watch
from tracelamp.capture.runtime.uncompiled import uncompiled
from tracelamp.common.runfolder import LEAVE

_Callback = Callable[[FrameType, str, Any], Any]


class SettraceTracer:
    """Exact lines, through sys.settrace."""

    @staticmethod
    def is_free() -> bool:
        return sys.gettrace() is None

    def __init__(self, log: LineLog) -> None:
        self._log = log
        self._thread = get_ident()
        self._on_call = self._callbacks()
        self._installed: Callable[[], object] = lambda: None

    def start(self, frame: FrameType) -> None:
        for running in self._log.running_frames(frame):
            running.f_trace = self._on_call(running, "call", None)
        # A copy that only the interpreter holds, so that any thread can tell when another tool has replaced it.
        installed = FunctionType(self._on_call.__code__, globals(), closure=self._on_call.__closure__)
        self._installed = weakref.ref(installed)
        sys.settrace(installed)

    @property
    def was_replaced(self) -> bool:
        return self._installed() is None

    def stop(self) -> bool:
        """Returns whether it traced until now."""
        if get_ident() != self._thread:
            self._log.stop_at_next_event()
            return True
        stayed_on = self._is_installed()
        if stayed_on:
            sys.settrace(None)
        for running in self._log.running_frames(sys._getframe()):
            if getattr(running.f_trace, "__module__", None) == __name__:
                running.f_trace, running.f_trace_lines = None, True
        # An exception in a callback removes the hook, and Ctrl-C often lands in one.
        return stayed_on or (sys.gettrace() is None and _is_interrupted())

    def _is_installed(self) -> bool:
        return sys.gettrace() is not None and sys.gettrace() is self._installed()

    @uncompiled
    def _callbacks(self) -> _Callback:
        log = self._log
        write, now, alert = log.fresh.extend, perf_counter_ns, log.context.alert
        known, module_number = log.watched, log.modules.number
        shortcuts: dict[int, tuple[int, _Callback] | None] = {}
        muted = False

        def on_alert() -> None:
            if not log.is_stopped:
                log.context.on_safe_point()
            elif self._is_installed():
                sys.settrace(None)

        def following_lines(place: int) -> _Callback:
            def on_event(frame: FrameType, event: str, argument: Any) -> None:
                if event == "line":
                    write((now(), place + (frame.f_lineno or 0)))
                    if alert:
                        on_alert()
                elif event == "return":
                    write((now(), LEAVE))

            return on_event

        def on_return(frame: FrameType, event: str, argument: Any) -> None:
            if event == "return":
                write((now(), LEAVE))

        def on_muted_return(frame: FrameType, event: str, argument: Any) -> None:
            nonlocal muted
            if event == "return":
                muted = False
                log.unmute()
                write((now(), LEAVE))

        def on_other_call(frame: FrameType) -> _Callback | None:
            nonlocal muted
            code = id(frame.f_code)
            watched = known[code] if code in known else log.learn(frame)
            if watched is None:
                shortcuts[code] = None
                return None
            watch, place = watched
            if watch is Watch.LINES:
                shortcuts[code] = (-place, following_lines(place))
                return on_call(frame, "call", None)
            if watch is Watch.MODULE:
                shortcuts[code] = (0, on_return)
                return on_call(frame, "call", None)
            frame.f_trace_lines = False
            write((now(), -place - (frame.f_lineno or 0)))
            if watch is Watch.CALLS:
                return on_return
            muted = True
            log.mute(watched)
            return on_muted_return

        def on_call(frame: FrameType, event: str, argument: Any) -> _Callback | None:
            if muted:
                return None
            try:
                shortcut = shortcuts[id(frame.f_code)]
            except KeyError:
                return on_other_call(frame)
            if shortcut is None:
                return None
            entered, callback = shortcut
            if entered:
                write((now(), entered - (frame.f_lineno or 0)))
            else:
                frame.f_trace_lines = False
                write((now(), -module_number(frame)))
            return callback

        return on_call


def _is_interrupted() -> bool:
    errors = (sys.exc_info()[1], getattr(sys, "last_value", None))
    return any(isinstance(error, KeyboardInterrupt) for error in errors)


class CallTracer:
    """Functions and modules only, through sys.setprofile, for when another tool owns sys.settrace."""

    @staticmethod
    def is_free() -> bool:
        return sys.getprofile() is None

    def __init__(self, log: LineLog) -> None:
        self._log = log
        self._thread = get_ident()
        self._muted_by: FrameType | None = None

    def start(self, frame: FrameType) -> None:
        for running in self._log.running_frames(frame):
            self._on_event(running, "call", None)
        sys.setprofile(self._on_event)

    def stop(self) -> bool:
        if get_ident() != self._thread:
            self._log.stop_at_next_event()
            return True
        stayed_on = sys.getprofile() == self._on_event
        if stayed_on:
            sys.setprofile(None)
        return stayed_on

    @uncompiled
    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        log = self._log
        if event not in ("call", "return") or self._muted_by not in (None, frame):
            return
        code = frame.f_code
        watched = log.watched[id(code)] if id(code) in log.watched else log.learn(frame)
        if watched is None:
            return
        if event == "return":
            token, self._muted_by = LEAVE, None
            log.unmute()
        elif watched.watch is Watch.MODULE:
            token = -log.modules.number(frame)
        else:
            token = -watched.place - code.co_firstlineno
            if watched.watch is Watch.MUTE:
                self._muted_by = frame
                log.mute(watched)
        log.fresh.extend((perf_counter_ns(), token))
        if log.is_stopped:
            sys.setprofile(None)
        elif log.context.alert:
            log.context.on_safe_point()
