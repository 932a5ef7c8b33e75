"""The tracer for Python 3.12 and later. sys.monitoring lets it run beside debuggers and coverage."""

import sys
from collections.abc import Callable
from functools import reduce
from operator import or_
from threading import get_ident
from time import perf_counter_ns
from types import CodeType, FrameType
from typing import Any

from tracelamp.capture.lines.log import LineLog, Watch
from tracelamp.capture.runtime.uncompiled import uncompiled
from tracelamp.common.runfolder import LEAVE

_monitoring: Any = getattr(sys, "monitoring", None)
_TOOL_IDS = (4, 3)  # The two that Python does not set aside, so cProfile and coverage.py keep theirs.
_DEBUGGER_AND_COVERAGE_IDS = (0, 1)


def _another_tool_traces() -> bool:
    return sys.gettrace() is not None or any(map(_monitoring.get_tool, _DEBUGGER_AND_COVERAGE_IDS))


class MonitoringTracer:
    @staticmethod
    def is_free() -> bool:
        return _monitoring is not None and any(_monitoring.get_tool(tool) is None for tool in _TOOL_IDS)

    def __init__(self, log: LineLog) -> None:
        self.was_shared = _another_tool_traces()
        self._log = log
        self._tool = next(tool for tool in _TOOL_IDS if _monitoring.get_tool(tool) is None)
        self._enter, self._by_event = self._callbacks()

    def start(self, frame: FrameType) -> None:
        _monitoring.use_tool_id(self._tool, "tracelamp")
        for running in self._log.running_frames(frame):
            self._enter(running)
        for event, callback in self._by_event.items():
            _monitoring.register_callback(self._tool, event, callback)
        _monitoring.set_events(self._tool, reduce(or_, self._by_event))

    def stop(self) -> bool:
        _monitoring.set_events(self._tool, 0)
        self.was_shared |= _another_tool_traces()
        for event in self._by_event:
            _monitoring.register_callback(self._tool, event, None)
        _monitoring.free_tool_id(self._tool)
        return True

    @uncompiled
    def _callbacks(self) -> tuple[Callable[[FrameType], None], dict[int, Callable[..., Any]]]:
        log = self._log
        write, now, alert = log.fresh.extend, perf_counter_ns, log.context.alert
        known, module_number, caller = log.watched, log.modules.number, sys._getframe
        owner, never_again, events = get_ident(), _monitoring.DISABLE, _monitoring.events
        muted_by: FrameType | None = None

        def enter(frame: FrameType) -> Any:
            nonlocal muted_by
            try:
                watched = known[id(frame.f_code)]
            except KeyError:
                watched = log.learn(frame) if get_ident() == owner else False  # type: ignore[assignment]
            if watched is None:
                return never_again
            if muted_by is not None or get_ident() != owner:
                return None
            watch, place = watched
            write((now(), -place - (frame.f_lineno or 0) if place else -module_number(frame)))
            if watch is Watch.MUTE:
                muted_by = frame
                log.mute(watched)
            return None

        def leave(code: CodeType, frame: FrameType) -> Any:
            nonlocal muted_by
            watched = known.get(id(code), False)
            if watched is None:
                return never_again
            if frame is muted_by:
                muted_by = None
                log.unmute()
            if watched and muted_by is None and get_ident() == owner:
                write((now(), LEAVE))
            return None

        def on_line(code: CodeType, line: int) -> Any:
            watched = known.get(id(code), False)
            if watched is False:  # Met only on other threads so far.
                return None
            if not isinstance(watched, tuple) or watched[0] is not Watch.LINES:
                return never_again
            if muted_by is None and get_ident() == owner:
                write((now(), watched[1] + line))
                if alert:
                    log.context.on_safe_point()
            return None

        def on_start(code: CodeType, offset: int) -> Any:
            return enter(caller(1))

        def on_return(code: CodeType, offset: int, value: object) -> Any:
            return leave(code, caller(1))

        # These two events cannot be switched off for a location.
        def on_throw(code: CodeType, offset: int, error: BaseException) -> None:
            enter(caller(1))

        def on_unwind(code: CodeType, offset: int, error: BaseException) -> None:
            leave(code, caller(1))

        return enter, {
            events.PY_START: on_start,
            events.PY_RESUME: on_start,
            events.PY_THROW: on_throw,
            events.PY_RETURN: on_return,
            events.PY_YIELD: on_return,
            events.PY_UNWIND: on_unwind,
            events.LINE: on_line,
        }
