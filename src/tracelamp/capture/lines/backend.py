"""Python lines and module calls, from our own tracer."""

import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from tracelamp.capture.lines import calibration
from tracelamp.capture.lines.codes import Codes
from tracelamp.capture.lines.framework_help import FrameworkHelp
from tracelamp.capture.lines.handoffs import watch_handoffs
from tracelamp.capture.lines.hot_loops import Tracing
from tracelamp.capture.lines.log import LineLog
from tracelamp.capture.lines.monitoring import MonitoringTracer
from tracelamp.capture.lines.sampler import Sampler
from tracelamp.capture.lines.setprofile import CallTracer
from tracelamp.capture.lines.settrace import SettraceTracer
from tracelamp.capture.runtime.backend import Backend, WindowContext
from tracelamp.capture.runtime.patches import Patches
from tracelamp.common import runfolder


class LinesBackend:
    name = collector = "lines"
    activities = frozenset({"python"})
    stops_from_any_thread = True

    def __init__(
        self,
        working_folder: str,
        framework: FrameworkHelp,
        beside: Sequence[Backend] = (),
        helper_threads: Collection[str] = (),
    ) -> None:
        self._working_folder, self._framework = working_folder, framework
        self._beside, self._helper_threads = beside, helper_threads
        self._tracer: MonitoringTracer | SettraceTracer | CallTracer | None = None
        self._patches = Patches()
        self._stayed_on = self._exact = True

    def start(self, context: WindowContext) -> bool:
        self._context, context.traces_lines = context, self._traces_lines
        context.on_step = self._step_marked
        codes = Codes(self._working_folder, self._framework, warm_up=context.warm_up)
        self._log = LineLog(codes, self._helper_threads)
        return self._start_tracer()

    def can_stop(self) -> bool:
        return not self._log.owner.is_compiling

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
        tracer = self._tracer
        if not self._stop_tracer():
            self._stayed_on = False
            self._context.note("line-tracer-yielded", "tracing was switched off during the window")
        if isinstance(tracer, SettraceTracer) and tracer.was_interrupted:
            self._context.note("line-tracer-interrupted", "")
        if tracer is not None and tracer.was_shared:
            self._context.note("line-tracer-shared", "")
        for thread in list(self._log.threads.values()):
            thread.read_cpu_clock()

    def abandon(self) -> None:
        self._stop_tracer()

    leave_in_forked_child = abandon

    def take(self) -> tuple[bytes, dict[str, Any]]:
        records, described = self._log.take()
        return records, {"exact": self._exact, "complete": self._stayed_on, **described}

    def save(self, folder: Path) -> dict[str, Any]:
        records, described = self.take()
        with runfolder.appearing_whole(folder / runfolder.LINE_LOG) as partial:
            partial.write_bytes(records)
        if self._framework.workers is not None:
            self._framework.workers.save(folder)
        return {"file": runfolder.LINE_LOG, **described}

    def estimated_bytes(self) -> int:
        return self._log.estimated_bytes(with_operators=self._exact)

    def exempt_ns(self) -> int:
        return self._log.owner.muted_ns()

    def _step_marked(self) -> None:
        if isinstance(self._tracer, SettraceTracer):
            self._tracer.step_marked()

    def _traces_lines(self) -> bool:
        return self._exact and self._tracer is not None and not self._tracer.was_replaced

    def _start_tracer(self) -> bool:
        context, log = self._context, self._log
        kind = next((kind for kind in (MonitoringTracer, SettraceTracer, CallTracer) if kind.is_free()), None)
        if kind is None:
            context.note("line-tracer-yielded", "no lines were recorded")
            return False
        if kind is CallTracer:
            self._exact = False
            context.note("line-tracer-yielded", "functions and modules were still recorded")
        self._sampler = Sampler(log, hot_lines_are_shared=kind.hot_lines_are_shared)
        self._tracer = tracer = kind(
            Tracing(
                log,
                self._sampler,
                self._framework.operators,
                has_other_collectors=any(at.collector != self._framework.collector for at in self._beside),
                owner_is_recorded=bool(self._beside),
                # Kernels and XLA's events are recorded whichever thread launches them.
                others_are_recorded=any("device" in backend.activities for backend in self._beside),
                alert=context.alert,
                on_safe_point=context.on_safe_point,
            )
        )
        self._record_workers(True)
        self._patches = watch_handoffs(log, tracer.join)
        tracer.start(sys._getframe())
        log.event_ns = log.event_ns or calibration.event_ns(log)
        self._sampler.watch_other_threads()
        return True

    def _stop_tracer(self) -> bool:
        """Whether it traced until now."""
        tracer, self._tracer = self._tracer, None
        if tracer is None:
            return True
        try:
            return tracer.stop()
        finally:
            self._patches.remove()
            self._sampler.stop()
            self._record_workers(False)

    def _record_workers(self, is_on: bool) -> None:
        if self._framework.workers is not None:
            self._framework.workers.record(is_on)
