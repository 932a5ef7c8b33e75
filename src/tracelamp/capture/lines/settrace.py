"""The tracer for Python before 3.12. Its callbacks run for every call, so they are written for speed."""

import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from inspect import CO_GENERATOR
from time import perf_counter_ns
from types import FrameType, FunctionType
from typing import Any

from tracelamp.capture.lines.codes import Stack, Watch, Watched
from tracelamp.capture.lines.hot_loops import BLOCK, Loop, ThreadTracer, Tracing
from tracelamp.capture.lines.thread_log import ThreadLog
from tracelamp.capture.runtime.uncompiled import uncompiled
from tracelamp.common import roles
from tracelamp.common.runfolder import LEAVE

_Callback = Callable[[FrameType, str, Any], Any]
_COMPREHENSIONS = frozenset({"<listcomp>", "<setcomp>", "<dictcomp>"})


def _is_ours(callback: object) -> bool:
    return getattr(callback, "__module__", None) == __name__


class SettraceTracer:
    """Exact lines, through sys.settrace. A thread can only switch that on and off for itself."""

    hot_lines_are_shared = was_shared = False

    @staticmethod
    def is_free() -> bool:
        # An earlier window's stays on a thread until that thread runs a line.
        return sys.gettrace() is None or _is_ours(sys.gettrace())

    def __init__(self, tracing: Tracing) -> None:
        self._tracing, self._local = tracing, threading.local()
        self.was_interrupted = False
        self._owner = self._local.tracer = _Thread(tracing, tracing.log.owner, self.join)

    def start(self, frame: FrameType) -> None:
        if threading.gettrace() is None:
            threading.settrace(self._thread_started)
        self._owner.resume(frame)

    @uncompiled
    def join(self) -> None:
        """Traces the calling thread too."""
        if not hasattr(self._local, "tracer") and not self._tracing.stopped:
            thread = self._tracing.log.this_thread()
            self._local.tracer = None
            if thread is not None:
                self._local.tracer = _Thread(self._tracing, thread, self.join)
                self._local.tracer.resume(sys._getframe())

    def step_marked(self) -> None:
        """A hot loop's end is missed if something, such as a traceback, keeps its frame alive."""
        if self._owner.loop is not None or self._notice_interruption():
            self._owner.resume(sys._getframe())

    def _notice_interruption(self) -> bool:
        """Python drops a hook that raises, as ours must at the recursion limit. A debugger also takes the frames."""
        if (
            not self.was_replaced
            or sys.gettrace() is not None
            or threading.get_ident() != self._owner.thread.ident
        ):
            return False
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        if "bdb" in sys.modules and not any(_is_ours(frame.f_trace) for frame in frames):
            return False
        self._owner.thread.forget_stack()
        self.was_interrupted = True
        return True

    @property
    def was_replaced(self) -> bool:
        return self._owner.was_replaced

    def stop(self) -> bool:
        """Returns whether it traced until now."""
        self._tracing.stopped.append(True)
        if threading.gettrace() == self._thread_started:
            threading.settrace(None)
        if threading.get_ident() != self._owner.thread.ident:
            self._tracing.alert.append(True)
            return True
        # An exception in a callback removes the hook, and Ctrl-C often lands in one.
        by_ctrl_c = sys.gettrace() is None and _is_interrupted()
        stayed_on = not self.was_replaced or by_ctrl_c or self._notice_interruption()
        self._owner.remove()
        return stayed_on

    @uncompiled
    def _thread_started(self, frame: FrameType, event: str, argument: Any) -> None:
        sys.settrace(None)
        self.join()


class _Sentinel:
    """In place of a frame's trace function. It is dropped when that frame ends."""

    def __init__(self, tracer: ThreadTracer, loop: Loop) -> None:
        self._tracer, self._loop = tracer, loop

    def __call__(self, *event: object) -> None:
        """For when another tool starts tracing."""

    @uncompiled
    def __del__(self, this_thread: Callable[[], int] = threading.get_ident) -> None:
        tracer = self._tracer
        if tracer.loop is self._loop and this_thread() == tracer.thread.ident:
            tracer.resume(sys._getframe())


class _Thread(ThreadTracer):
    def __init__(self, tracing: Tracing, thread: ThreadLog, join: Callable[[], None]) -> None:
        super().__init__(tracing, thread)
        self._join = join
        self._on_call, self._callback_for = self._callbacks()
        self._installed: Callable[[], object] = lambda: None
        self._frame: FrameType | None = None

    @property
    def was_replaced(self) -> bool:
        return self._installed() is None and self.loop is None

    def look(self, frame: FrameType) -> None:
        if self.tracing.stopped:
            self.remove()
            return
        self._frame = frame
        super().look(frame)
        self._frame = None

    def remove(self) -> None:
        self.leave_loop()
        if sys.gettrace() is self._installed():
            sys.settrace(None)
        frame: FrameType | None = sys._getframe()
        while frame is not None and sys.gettrace() is None:
            if _is_ours(frame.f_trace):
                frame.f_trace, frame.f_trace_lines = None, True
            frame = frame.f_back

    def _frame_of(self, loop: Loop) -> FrameType | None:
        """The one that ends with the loop, or else after it."""
        around = loop.stack[loop.depth - 1][0] if loop.depth else None
        if not loop.is_driven_from_below or loop.is_widened:
            return around
        frame = self._frame
        while frame is not None and frame.f_back is not around:
            frame = frame.f_back
        # A plain function, such as a sort's key, ends in each turn of the loop.
        lasts = frame and (frame.f_code.co_flags & CO_GENERATOR or frame.f_code.co_name in _COMPREHENSIONS)
        return frame if lasts else around

    def _sees_the_end_of(self, loop: Loop) -> bool:
        frame = self._frame_of(loop)
        if frame is None or frame.f_back is None:
            return False
        code, caller = frame.f_code, frame.f_back
        is_used_up = code.co_firstlineno == caller.f_lineno and code.co_filename == caller.f_code.co_filename
        return code.co_name in _COMPREHENSIONS or (code.co_name == "<genexpr>" and is_used_up)

    def _switch_off(self, loop: Loop) -> None:
        sys.settrace(None)
        if frame := self._frame_of(loop):
            frame.f_trace = _Sentinel(self, loop)

    def _switch_on(self, stack: Stack) -> bool:
        if not SettraceTracer.is_free():
            return False
        for frame, watched in stack:
            frame.f_trace, frame.f_trace_lines = self._callback_for(watched), watched.watch is Watch.LINES
        # A copy that only the interpreter holds, so that any thread can tell when another tool has replaced it.
        installed = FunctionType(self._on_call.__code__, globals(), closure=self._on_call.__closure__)
        self._installed = weakref.ref(installed)
        sys.settrace(installed)
        return True

    @uncompiled
    def _callbacks(self) -> tuple[_Callback, Callable[[Watched], _Callback]]:
        tracing, thread, codes = self.tracing, self.thread, self.tracing.log.codes
        write, now, alert, look = thread.fresh.extend, perf_counter_ns, self.alert, self.look
        module_number = codes.modules.number
        # None for a framework's code. False for other code that is not logged, but counts towards a hot loop.
        shortcuts: dict[int, tuple[int, _Callback] | bool | None] = {}
        by_place: dict[int, _Callback] = {}
        left = BLOCK

        def following_lines(place: int) -> _Callback:
            def on_event(frame: FrameType, event: str, argument: Any) -> None:
                nonlocal left
                if event == "line":
                    write((now(), place + (frame.f_lineno or 0)))
                    left -= 1
                    if alert:
                        self.remove() if tracing.stopped else tracing.on_safe_point()
                    elif left <= 0:
                        left = BLOCK
                        look(frame)
                elif event == "return":
                    write((now(), LEAVE))

            return on_event

        def on_return(frame: FrameType, event: str, argument: Any) -> None:
            if event == "return":
                if frame is thread.muted_by:
                    thread.unmute()
                write((now(), LEAVE))

        def callback_for(watched: Watched) -> _Callback:
            if watched.watch is not Watch.LINES:
                return on_return
            return by_place.get(watched.place) or by_place.setdefault(
                watched.place, following_lines(watched.place)
            )

        def on_other_call(frame: FrameType) -> _Callback | None:
            code, watched = id(frame.f_code), codes.of(frame)
            if watched is None:
                package = str(frame.f_globals.get("__name__")).partition(".")[0]
                shortcuts[code] = None if roles.is_framework(package) else False
                return None
            watch, place = watched
            if watch in (Watch.LINES, Watch.MODULE):
                shortcuts[code] = (-place, callback_for(watched))
                return on_call(frame, "call", None)
            frame.f_trace_lines = False
            write((now(), -place - (frame.f_lineno or 0)))
            if watch is Watch.MUTE:
                thread.mute(frame, is_compiling=codes.is_compiler(watched))
            elif watch is Watch.BACKWARD and tracing.operators is not None:
                tracing.operators.on_backward_threads(frame, self._join)
            return on_return

        def on_call(frame: FrameType, event: str, argument: Any) -> _Callback | None:
            nonlocal left
            if thread.muted_by is not None:
                return None
            try:
                shortcut: Any = shortcuts[id(frame.f_code)]
            except KeyError:
                return on_other_call(frame)
            if shortcut is None:
                return None
            left -= 1
            if not shortcut:
                if left <= 0:
                    left = BLOCK
                    look(frame)
                return None
            entered, callback = shortcut
            if entered:
                write((now(), entered - (frame.f_lineno or 0)))
            else:
                frame.f_trace_lines = False
                write((now(), -module_number(frame)))
            return callback  # type: ignore[no-any-return]

        return on_call, callback_for


def _is_interrupted() -> bool:
    errors = (sys.exc_info()[1], getattr(sys, "last_value", None))
    return any(isinstance(error, KeyboardInterrupt) for error in errors)
