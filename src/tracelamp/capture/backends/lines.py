"""Python lines and module calls, from our own tracer."""

import sys
from pathlib import Path
from typing import Any

from tracelamp.capture.backends.base import WindowContext
from tracelamp.capture.lines.log import LineLog
from tracelamp.capture.lines.monitoring import MonitoringTracer
from tracelamp.capture.lines.settrace import CallTracer, SettraceTracer
from tracelamp.common import runfolder


class LinesBackend:
    name = "lines"
    stops_from_any_thread = True

    def __init__(self, working_folder: str) -> None:
        self._working_folder = working_folder

    def start(self, context: WindowContext) -> bool:
        self._context = context
        self._log = LineLog(context, self._working_folder)
        for kind in (MonitoringTracer, SettraceTracer, CallTracer):
            if kind.is_free():
                self._tracer = kind(self._log)
                break
        else:
            context.note("line-tracer-yielded", "no lines were recorded")
            return False
        if isinstance(self._tracer, CallTracer):
            context.note("line-tracer-yielded", "functions and modules were still recorded")
        self._tracer.start(sys._getframe())
        return True

    def can_stop(self) -> bool:
        return not self._log.is_compiling

    def stop(self) -> None:
        self._stayed_on = self._tracer.stop()
        if isinstance(self._tracer, MonitoringTracer) and self._tracer.had_company:
            self._context.note("line-tracer-shared", "")
        if not self._stayed_on:
            self._context.note("line-tracer-yielded", "tracing was switched off during the window")

    def save(self, folder: Path) -> dict[str, Any]:
        with runfolder.appearing_whole(folder / runfolder.LINE_LOG) as partial:
            described = self._log.save(partial)
        exact = not isinstance(self._tracer, CallTracer)
        return {"file": runfolder.LINE_LOG, "exact": exact, "complete": self._stayed_on, **described}

    def leave_in_forked_child(self) -> None:
        self._tracer.stop()

    def estimated_bytes(self) -> int:
        return self._log.estimated_bytes()

    def exempt_ns(self) -> int:
        return self._log.muted_ns()
