"""The tracer for when another tool owns sys.settrace: one thread's functions and modules, through sys.setprofile."""

import sys
from threading import get_ident
from time import perf_counter_ns
from types import FrameType
from typing import Any

from tracelamp.capture.lines.codes import Watch
from tracelamp.capture.lines.hot_loops import Tracing
from tracelamp.capture.runtime.uncompiled import uncompiled
from tracelamp.common.runfolder import LEAVE


class CallTracer:
    hot_lines_are_shared = was_shared = was_replaced = False

    @staticmethod
    def is_free() -> bool:
        return sys.getprofile() is None

    def __init__(self, tracing: Tracing) -> None:
        self._tracing, self._thread, self._codes = tracing, tracing.log.owner, tracing.log.codes

    def start(self, frame: FrameType) -> None:
        self._thread.follow([])
        for running, _ in self._codes.stack(frame):
            self._on_event(running, "call", None)
        sys.setprofile(self._on_event)

    def join(self) -> None:
        """Other threads are left to the sampler."""

    def stop(self) -> bool:
        self._tracing.stopped.append(True)
        if get_ident() != self._thread.ident:
            return True
        stayed_on = sys.getprofile() == self._on_event
        if stayed_on:
            sys.setprofile(None)
        return stayed_on

    @uncompiled
    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        thread = self._thread
        if event not in ("call", "return") or thread.muted_by not in (None, frame):
            return
        watched = self._codes.of(frame)
        if watched is None:
            return
        if event == "return":
            token = LEAVE
            thread.unmute()
        elif watched.watch is Watch.MODULE:
            token = -self._codes.modules.number(frame)
        else:
            token = -watched.place - frame.f_code.co_firstlineno
            if watched.watch is Watch.MUTE:
                thread.mute(frame, is_compiling=self._codes.is_compiler(watched))
        thread.fresh.extend((perf_counter_ns(), token))
        if self._tracing.stopped:
            sys.setprofile(None)
        elif self._tracing.alert:
            self._tracing.on_safe_point()
