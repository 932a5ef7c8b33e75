"""One window: the backends that collect together, on one thread, between a start and a stop."""

import gzip
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tracelamp.capture.policy.activities import Activities
from tracelamp.capture.policy.budget import Usage
from tracelamp.capture.runtime import spans
from tracelamp.capture.runtime.backend import Backend, WindowContext
from tracelamp.capture.runtime.pauses import Pauses
from tracelamp.capture.runtime.processor import page_faults
from tracelamp.capture.runtime.store import describe
from tracelamp.capture.runtime.threads import ThreadWatch
from tracelamp.common import runfolder
from tracelamp.common.debug import log_fault
from tracelamp.common.runfolder import SpanRecord, StepRecord, WindowRecord, add_note
from tracelamp.common.stages import label_text
from tracelamp.common.text import encodable

_MOST_EXEMPT_NS = 600 * 10**9


class Window:
    def __init__(
        self,
        backends: list[Backend],
        helper_threads: Collection[str],
        *,
        warm_up: bool,
        compress: bool,
        on_safe_point: Callable[[], None],
    ) -> None:
        self.owner = threading.get_ident()
        self.record = WindowRecord(threading.get_native_id(), 0, 0, time.time_ns() - time.perf_counter_ns())
        self._compress = compress
        self.context = WindowContext(warm_up, self.note, [], on_safe_point)
        self.pauses = Pauses(self.record.pauses, self._containing)
        self._resumed_late = False
        self.start_wait_ns = self._faults_before = 0
        self._waiting = backends
        self._backends: list[Backend] = []
        self._spans = spans.start_log()
        self.threads = ThreadWatch(helper_threads)

    @property
    def is_on_this_thread(self) -> bool:
        return self.owner == threading.get_ident()

    def has(self, backend_name: str) -> bool:
        return any(backend.name == backend_name for backend in self._backends)

    def note(self, code: str, detail: str = "") -> None:
        add_note(self.record.findings, code, detail)

    def start(self) -> None:
        began_ns = time.perf_counter_ns()
        for backend in self._waiting:
            with self._containing(backend, "start", abandon=True):
                if backend.start(self.context):
                    self._backends.append(backend)
        for backend in self._backends:  # Some estimate from a growth, which needs a first reading.
            with self._containing(backend, "be measured"):
                backend.estimated_bytes()
        self._faults_before, self.record.start_ns = page_faults(), time.perf_counter_ns()
        self.start_wait_ns = self.record.start_ns - began_ns

    def pause(self, wanted: Activities, asked: Activities, *, may_switch: bool) -> bool:
        """Pauses these activities and no others. False if it must be called again, at a safe point."""
        is_safe = self.is_on_this_thread and self.can_stop()
        self.pauses.follow(self._backends, wanted, asked, is_safe=is_safe, may_switch=may_switch)
        self._resumed_late |= self.is_on_this_thread and not is_safe and not self.pauses.is_at(wanted)
        return is_safe or not may_switch

    def began_paused(self, since_ns: int) -> None:
        """Reaches back to the start of a step in the middle of which a pause has ended."""
        self.pauses.add_earlier(since_ns, self.record.start_ns)
        self.record.start_ns = since_ns

    def usage(self) -> Usage:
        """From any thread."""
        exempt_ns = min(sum(backend.exempt_ns() for backend in self._backends), _MOST_EXEMPT_NS)
        busy_ns = time.perf_counter_ns() - self.record.start_ns - exempt_ns - self.pauses.suspended_ns()
        return Usage(busy_ns, sum(backend.estimated_bytes() for backend in self._backends))

    def can_stop(self) -> bool:
        return all(backend.can_stop() for backend in self._backends)

    def stop(self, steps: Sequence[StepRecord], *, at_last_step: bool) -> None:
        record = self.record
        record.steps = list(steps)
        record.end_ns = record.steps[-1].end_ns if at_last_step and record.steps else time.perf_counter_ns()
        record.page_faults = page_faults() - self._faults_before
        spans.finish_log(self._spans, record.end_ns)
        self.pauses.finish(record.end_ns)
        for method in self.pauses.methods:
            self.note("paused", method)
        if self._resumed_late:
            self.note("resumed-late")
        for missed in self.threads.finish(record.end_ns - record.start_ns):
            self.note("other-thread-missed", missed)
        running, self._backends = self._backends, []
        for backend in reversed(running):
            if not (self.is_on_this_thread or backend.stops_from_any_thread):
                self.note("window-lost", f"{backend.name}'s part can only be stopped by its own thread")
                continue
            with self._containing(backend, "stop", abandon=True):
                backend.stop()
                self._backends.append(backend)

    def save(self, folder: Path) -> None:
        record = self.record
        for backend in self._backends:
            with self._containing(backend, "save"):
                entry = record.backends[backend.name] = backend.save(folder)
                if self._compress and "file" in entry:
                    entry["file"] = _compressed(folder / entry["file"]).name
        for label, start_ns, end_ns, thread in self._spans:
            if thread == self.owner:
                name = label_text(label)
                if name is None:
                    self.note("bad-label", f"a span named by a {type(label).__name__}")
                start_ns = max(start_ns, record.start_ns)
                record.spans.append(SpanRecord(encodable(name or "span"), start_ns, end_ns, record.thread))
        runfolder.write_record(folder / runfolder.WINDOW_RECORD, record)

    def leave_in_forked_child(self) -> None:
        spans.finish_log(self._spans, 0)
        self.threads.finish(0)
        for backend in reversed(self._backends):
            with self._containing(backend, "leave"):
                backend.leave_in_forked_child()

    @contextmanager
    def _containing(self, backend: Backend, action: str, *, abandon: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log_fault(f"{backend.name} could not {action}")
            self.note("profiler-fault", f"{backend.name} could not {action}: {describe(error)}")
            if abandon:
                with self._containing(backend, "be abandoned"):
                    backend.abandon()


def _compressed(path: Path) -> Path:
    packed = path.with_name(f"{path.name}.gz")
    with (
        runfolder.appearing_whole(packed) as partial,
        path.open("rb") as plain,
        gzip.open(partial, "wb", 1) as out,
    ):
        shutil.copyfileobj(plain, out, 1 << 20)
    path.unlink()
    return packed
