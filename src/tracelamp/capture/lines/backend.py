"""Python lines and module calls, from our own tracer."""

import sys
from pathlib import Path
from typing import Any

from tracelamp.capture.lines.log import LineLog, ModuleCalls
from tracelamp.capture.lines.monitoring import MonitoringTracer
from tracelamp.capture.lines.settrace import CallTracer, SettraceTracer
from tracelamp.capture.runtime.backend import WindowContext
from tracelamp.common import runfolder


class LinesBackend:
    name = collector = "lines"
    activities = frozenset({"python"})
    stops_from_any_thread = True

    def __init__(self, working_folder: str, modules: ModuleCalls | None) -> None:
        self._working_folder, self._modules = working_folder, modules
        self._tracer: MonitoringTracer | SettraceTracer | CallTracer | None = None
        self._stayed_on = self._exact = True

    def start(self, context: WindowContext) -> bool:
        self._context, context.traces_lines = context, self._traces_lines
        self._log = LineLog(context, self._working_folder, self._modules)
        return self._start_tracer()

    def can_stop(self) -> bool:
        return not self._log.is_compiling

    def finish_dispatched_work(self) -> None:
        pass

    def switch_off(self, activities: frozenset[str]) -> frozenset[str]:
        if activities and self._tracer is not None:
            self.stop()
            self._log.leave_all()
        elif not activities and self._tracer is None:
            self._start_tracer()
        return activities

    def stop(self) -> None:
        tracer, self._tracer = self._tracer, None
        if tracer is not None and not tracer.stop():
            self._stayed_on = False
            self._context.note("line-tracer-yielded", "tracing was switched off during the window")
        if isinstance(tracer, MonitoringTracer) and tracer.was_shared:
            self._context.note("line-tracer-shared", "")

    def abandon(self) -> None:
        if self._tracer is not None:
            self._tracer.stop()

    leave_in_forked_child = abandon

    def save(self, folder: Path) -> dict[str, Any]:
        with runfolder.appearing_whole(folder / runfolder.LINE_LOG) as partial:
            described = self._log.save(partial)
        return {"file": runfolder.LINE_LOG, "exact": self._exact, "complete": self._stayed_on, **described}

    def estimated_bytes(self) -> int:
        return self._log.estimated_bytes(with_operators=self._exact)

    def exempt_ns(self) -> int:
        return self._log.muted_ns()

    def _traces_lines(self) -> bool:
        tracer = self._tracer
        return (
            self._exact
            and tracer is not None
            and not (isinstance(tracer, SettraceTracer) and tracer.was_replaced)
        )

    def _start_tracer(self) -> bool:
        kind = next((kind for kind in (MonitoringTracer, SettraceTracer, CallTracer) if kind.is_free()), None)
        if kind is None:
            self._context.note("line-tracer-yielded", "no lines were recorded")
            return False
        if kind is CallTracer:
            self._exact = False
            self._context.note("line-tracer-yielded", "functions and modules were still recorded")
        self._tracer = kind(self._log)
        self._tracer.start(sys._getframe())
        return True
