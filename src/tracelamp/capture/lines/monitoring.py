"""The tracer for Python 3.12 and later. sys.monitoring lets it run on all threads, beside debuggers and coverage.

It is two tools. One meets each piece of code once, and has the other follow it if it is watched. A location that
was switched off can be switched on again only by its code's own events, so these must not be global too.
"""

import sys
import threading
from collections.abc import Callable
from functools import reduce
from inspect import CO_GENERATOR
from operator import or_
from time import perf_counter_ns
from types import CodeType, FrameType, SimpleNamespace
from typing import Any

from tracelamp.capture.lines.codes import Stack, Watch, Watched
from tracelamp.capture.lines.hot_loops import BLOCK, Loop, ThreadTracer, Tracing
from tracelamp.capture.lines.thread_log import ThreadLog
from tracelamp.capture.runtime import snapshots
from tracelamp.capture.runtime.uncompiled import uncompiled
from tracelamp.common.runfolder import LEAVE, LINE_BITS

_monitoring: Any = getattr(sys, "monitoring", None)
_TOOL_IDS = (4, 3, 5)  # Not those of debuggers, coverage.py and cProfile.
_DEBUGGER_AND_COVERAGE_IDS = (0, 1)
_LOG = object()


def _another_tool_traces() -> bool:
    return sys.gettrace() is not None or any(map(_monitoring.get_tool, _DEBUGGER_AND_COVERAGE_IDS))


def _free_ids() -> list[int]:
    return [tool for tool in _TOOL_IDS if _monitoring.get_tool(tool) is None]


class _Local(threading.local):
    """Until a thread has joined, and on one that never will, its events take the slow path."""

    tracer: Any = SimpleNamespace(thread=SimpleNamespace(is_following=False))
    has_joined = False


class MonitoringTracer:
    hot_lines_are_shared, was_replaced = True, False

    @staticmethod
    def is_free() -> bool:
        return _monitoring is not None and len(_free_ids()) > 1

    def __init__(self, tracing: Tracing) -> None:
        self.was_shared = _another_tool_traces()
        self._tracing, self._local = tracing, _Local()
        self._following, self._meeting = _free_ids()[:2]
        self._followed: dict[int, tuple[CodeType, int]] = {}  # With its events.
        self._by_tool = self._callbacks()

    def start(self, frame: FrameType) -> None:
        for tool, by_event in self._by_tool.items():
            _monitoring.use_tool_id(tool, "tracelamp")
            for event, callback in by_event.items():
                _monitoring.register_callback(tool, event, callback)
        self._joined().resume(frame)
        for ident in list(sys._current_frames()):  # A thread's loop may never call anything new.
            for running, watched in self._tracing.log.codes.stack(snapshots.copy_of(ident)):
                self.follow(running.f_code, watched)
        _monitoring.set_events(self._meeting, reduce(or_, self._by_tool[self._meeting]))

    def join(self) -> None:
        """A thread joins by itself, at its first event."""

    def stop(self) -> bool:
        self._tracing.stopped.append(True)
        _monitoring.set_events(self._meeting, 0)
        for code, _ in list(self._followed.values()):
            _monitoring.set_local_events(self._following, code, 0)
        if isinstance(self._local.tracer, _Thread):
            self._local.tracer.leave_loop()
        self.was_shared |= _another_tool_traces()
        for tool, by_event in self._by_tool.items():
            for event in by_event:
                _monitoring.register_callback(tool, event, None)
            _monitoring.free_tool_id(tool)
        return True

    def follow(self, code: CodeType, watched: Watched) -> bool:
        """Whether it was not followed before."""
        if id(code) in self._followed:
            return False
        events = reduce(or_, self._by_tool[self._following])
        events -= _monitoring.events.LINE * (watched.watch is not Watch.LINES)
        self._followed[id(code)] = code, events
        self._set_events(code, events)
        return True

    def follow_again(self, codes: set[int]) -> None:
        """Switches on every location in that code."""
        for code, events in map(self._followed.__getitem__, codes):
            self._set_events(code, 0)
            self._set_events(code, events)
        for thread in list(self._tracing.log.threads.values()) if codes else ():
            thread.is_following = False  # It may have missed events in that code.

    def _set_events(self, code: CodeType, events: int) -> None:
        # Nothing between this test and the call gives up the GIL, so the tool is still ours.
        if not self._tracing.stopped:
            _monitoring.set_local_events(self._following, code, events)

    def _joined(self) -> Any:
        local = self._local
        if not local.has_joined:
            local.has_joined = True
            if thread := self._tracing.log.this_thread():
                local.tracer = _Thread(self._tracing, thread, self)
        return local.tracer

    @uncompiled
    def _callbacks(self) -> dict[int, dict[int, Callable[..., Any]]]:
        tracing, codes, local = self._tracing, self._tracing.log.codes, self._local
        known: Any = codes.watched
        now, module_number, caller = perf_counter_ns, codes.modules.number, sys._getframe
        never_again, events = _monitoring.DISABLE, _monitoring.events

        def unusual(frame: FrameType, from_frame: FrameType | None, is_in: Callable[[Loop], bool]) -> Any:
            """What the callback must return, or _LOG. The thread's stack, before the event, ends at `from_frame`."""
            tracer = self._joined()
            if not isinstance(tracer, _Thread) or tracer.thread.muted_by is not None:
                return None
            if tracer.loop is not None and is_in(tracer.loop):
                tracer.switched_off.add(id(frame.f_code))
                return never_again
            tracer.resume(from_frame)
            return _LOG if tracer.thread.is_following else None

        def is_called(place: int) -> Callable[[Loop], bool]:
            return lambda loop: place >> LINE_BITS in loop.called

        def has_line(token: int) -> Callable[[Loop], bool]:
            return lambda loop: token in loop.lines

        def enter(frame: FrameType) -> Any:
            watched, tracer = known[id(frame.f_code)], local.tracer
            watch, place = watched
            if not tracer.thread.is_following:
                if (answer := unusual(frame, frame.f_back, is_called(place))) is not _LOG:
                    return answer
                tracer = local.tracer
            tracer.write((now(), -place - (frame.f_lineno or 0) if place else -module_number(frame)))
            if watch is Watch.LINES:
                tracer.left -= 1
                if tracer.left <= 0:
                    tracer.look(frame)
            elif watch is Watch.MUTE:
                tracer.thread.mute(frame, is_compiling=codes.is_compiler(watched))
            return None

        def leave_unusually(frame: FrameType, *, ends_generator: bool) -> Any:
            thread = local.tracer.thread
            if frame is getattr(thread, "muted_by", None):
                thread.unmute()
            was_called = is_called(known[id(frame.f_code)][1])
            answer = unusual(
                frame, frame, lambda loop: was_called(loop) and (loop.is_widened or not ends_generator)
            )
            thread = local.tracer.thread
            if answer is _LOG or frame is getattr(thread, "muted_by", None):
                thread.unmute()
                thread.is_following = True
                thread.fresh.extend((now(), LEAVE))
                return None
            return answer

        def on_line(code: CodeType, line: int) -> Any:
            token, tracer = known[id(code)][1] + line, local.tracer
            if not tracer.thread.is_following:
                if (answer := unusual(caller(1), caller(1), has_line(token))) is not _LOG:
                    return answer
                tracer = local.tracer
            tracer.write((now(), token))
            tracer.left -= 1
            if tracer.alert and not tracing.stopped:
                tracing.on_safe_point()
            elif tracer.left <= 0:
                tracer.look(caller(1))
            return None

        def on_start(code: CodeType, offset: int) -> Any:
            return enter(caller(1))

        def on_yield(code: CodeType, offset: int, value: object) -> Any:
            tracer = local.tracer
            if tracer.thread.is_following:
                return tracer.write((now(), LEAVE))
            return leave_unusually(caller(1), ends_generator=False)

        def on_return(code: CodeType, offset: int, value: object) -> Any:
            tracer = local.tracer
            if tracer.thread.is_following:
                return tracer.write((now(), LEAVE))
            return leave_unusually(caller(1), ends_generator=bool(code.co_flags & CO_GENERATOR))

        def on_first_start(code: CodeType, offset: int) -> Any:
            if (watched := codes.of(caller(1))) and self.follow(code, watched):
                enter(caller(1))
            return never_again

        # These two events cannot be switched on or off for one piece of code.
        def on_throw(code: CodeType, offset: int, error: BaseException) -> None:
            if watched := codes.of(caller(1)):
                self.follow(code, watched)
                enter(caller(1))

        def on_unwind(code: CodeType, offset: int, error: BaseException) -> None:
            if id(code) not in self._followed:
                return
            if local.tracer.thread.is_following:
                local.tracer.write((now(), LEAVE))
            else:
                leave_unusually(caller(1), ends_generator=False)

        return {
            self._following: {
                events.PY_START: on_start,
                events.PY_RESUME: on_start,
                events.PY_RETURN: on_return,
                events.PY_YIELD: on_yield,
                events.LINE: on_line,
            },
            self._meeting: {
                events.PY_START: on_first_start,
                events.PY_RESUME: on_first_start,
                events.PY_THROW: on_throw,
                events.PY_UNWIND: on_unwind,
            },
        }


class _Thread(ThreadTracer):
    """In a hot loop each of its locations is switched off at its next event. An event anywhere else ends it."""

    def __init__(self, tracing: Tracing, thread: ThreadLog, tracer: MonitoringTracer) -> None:
        super().__init__(tracing, thread)
        self.write, self.left, self._tracer = thread.fresh.extend, BLOCK, tracer
        self.switched_off: set[int] = set()

    def look(self, frame: FrameType) -> None:
        self.left = BLOCK
        if not self.tracing.stopped:
            super().look(frame)

    def _sees_the_end_of(self, loop: Loop) -> bool:
        return True

    def _switch_off(self, loop: Loop) -> None:
        pass

    def _switch_on(self, stack: Stack) -> bool:
        switched_off, self.switched_off = self.switched_off, set()
        self._tracer.follow_again(switched_off)
        for frame, watched in stack:
            self._tracer.follow(frame.f_code, watched)
        return True
