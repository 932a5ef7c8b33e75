"""A job with a fake clock and fake threads, and a runtime that checks each order as it obeys it."""

from dataclasses import dataclass, field

from tracelamp.capture.policy import events, orders
from tracelamp.capture.policy.activities import EVERYTHING, NOTHING, TIMED
from tracelamp.capture.policy.budget import Usage
from tracelamp.capture.policy.machine import handle
from tracelamp.capture.policy.request import Request
from tracelamp.capture.policy.state import Policy
from tracelamp.capture.policy.steps import Source
from tracelamp.common.lifecycle import Reason, State
from tracelamp.common.runfolder import Note, WindowEntry
from tracelamp.common.stages import Label

MAIN, WORKER, OURS = 1, 2, 3  # The last stands for the watchdog's thread and the control socket's.
MS = 10**6
OWN_WORK_NS = 3 * MS  # To open, close or save a window.
MOST_ANSWERS = 12


@dataclass
class Window:
    thread: int
    start_ns: int
    steps: list = field(default_factory=list)
    notes: list = field(default_factory=list)
    paused: frozenset = NOTHING
    suspended_since_ns: int | None = None
    suspended_ns: int = 0
    size_bytes: int = 0
    awaits_safe_point: bool = False


class Job:
    def __init__(self, *, whole_block=False, record_now=True, **request):
        self.policy = Policy(Request.checked(whole_block=whole_block, **request))
        self.now_ns = 10**12
        self.is_safe = True  # False stands for a point inside backward.
        self.is_helper = self.disk_is_full = False
        self.ctrl_c_at = None  # A kind of order.
        self.blocked = set()  # Threads that run no more code.
        self.state, self.window, self.closed = State.IDLE, None, None
        self.listed, self.files, self.notes, self.log, self.slow = [], {}, [], [], []
        self.history, self.given, self.captures = [], [], 0
        self._is_interrupted = False
        self.send(events.Started(MAIN, record_now))

    # What the job and its clients do.

    def mark(self, source=Source.EXPLICIT, *, begin=True, label=None, thread=MAIN):
        """Ends the open step, and begins the next."""
        if source < self.policy.steps.source:
            return
        self._hand_over(events.StepOnOtherThread(source), thread)
        if source is not self.policy.steps.source:
            self.send(events.SourceChanged(source), thread)
        self.send(events.Step(source, True, begin, label or Label(), self.usage()), thread)

    def step(self, stage=None, batch_size=None, *, ms=10, mb=0, thread=MAIN):
        self.mark(label=Label(stage, batch_size), thread=thread)
        self.wait(ms, mb)
        self.mark(begin=False, thread=thread)

    def steps(self, count, *label, **how):
        for _ in range(count):
            self.step(*label, **how)

    def updates(self, count, source=Source.OPTIMIZER, *, ms=10, mb=0, thread=MAIN):
        for _ in range(count):
            self.wait(ms, mb)
            self.mark(source, thread=thread)

    def wait(self, ms, mb=0):
        """Our threads get their turn every 50 ms, or in a long wait 50 times."""
        turns = min(ms // 50, 50)
        for _ in range(turns):
            self._pass(ms * MS // turns, mb / turns)
            if self.window is not None:
                self.send(events.Measured(self.usage()), OURS)
            self.send(events.Tick(), OURS)
            self.reach_safe_points()
        if not turns:
            self._pass(ms * MS, mb)

    def pause(self, activities=EVERYTHING, thread=MAIN):
        self.send(events.PauseAsked(frozenset(activities)), thread)
        self.reach_safe_points()

    def resume(self, activities=EVERYTHING, thread=MAIN):
        self.send(events.ResumeAsked(frozenset(activities)), thread)
        self.reach_safe_points()

    def capture(self, *, first_step=None, wait_seconds=60, **request):
        """Its plan, or the code with which it was refused."""
        self.captures += 1
        asked = Request.checked(whole_block=False, skip=0, **request)
        given = self.send(events.CaptureAsked(str(self.captures), asked, first_step, wait_seconds), OURS)
        return next(
            (order.code for order in given if isinstance(order, orders.Refuse)), self.policy.triggered
        )

    def end(self, reason=Reason.END, thread=MAIN):
        self._hand_over(events.EndOnOtherThread(reason), thread)
        self.send(events.Ended(reason, self.usage()), thread)

    def reach_safe_points(self):
        if self._is_interrupted and MAIN not in self.blocked:
            self._is_interrupted = False
            self.send(events.SafePoint(), MAIN)
        if self.window and self.window.awaits_safe_point and self.window.thread not in self.blocked:
            self.send(events.SafePoint(), self.window.thread)

    # What came of it.

    @property
    def recorded(self):
        """The steps of each saved window, but for warm-up windows."""
        return [entry.steps for entry in self.listed if not entry.warm_up]

    @property
    def findings(self):
        return [*self.notes, *(note.code for entry in self.listed for note in self.files[entry.folder].notes)]

    def orders(self, kind):
        return [order for order in self.given if isinstance(order, kind)]

    def usage(self):
        window = self.window
        if window is None:
            return None
        counted_to_ns = window.suspended_since_ns or self.now_ns
        return Usage(counted_to_ns - window.start_ns - window.suspended_ns, window.size_bytes)

    # The runtime.

    def send(self, event, thread=MAIN):
        first = len(self.given)
        for _ in range(MOST_ANSWERS):
            self.history.append((event, self.now_ns, thread))
            batch, event = handle(self.policy, *self.history[-1]), None
            self.given += batch
            for order in batch:
                assert event is None, "an order that has an answer is the last of its batch"
                if type(order) is self.ctrl_c_at:
                    self.ctrl_c_at, self.closed, event = None, None, events.Aborted(self.window is not None)
                    break
                event = self._obey(order, thread)
            if event is None:
                assert self.closed is None, "a closed window is saved or discarded"
                return self.given[first:]
        raise AssertionError("the policy does not come to rest")

    def _pass(self, time_ns, mb):
        self.now_ns += time_ns
        if self.window and not self.window.suspended_since_ns:
            self.window.size_bytes += round(mb * 1e6)

    def _hand_over(self, event, thread):
        window = self.window
        if window and window.thread != thread and orders.AwaitClose in map(type, self.send(event, thread)):
            self.reach_safe_points()
            self.now_ns += 2000 * MS * (self.window is window)

    def _obey(self, order, thread):
        match order:
            case orders.Open():
                return self._open(order, thread)
            case orders.SetPauses():
                return self._set_pauses(order, thread)
            case orders.Close():
                return self._close(order, thread)
            case orders.Save():
                return self._save(order)
            case orders.Flush():
                self.now_ns += OWN_WORK_NS
                return events.Flushed()
            case orders.Discard() | orders.Abandon():
                self.window = self.closed = None
            case orders.Enter():
                self.state = order.state
            case orders.LogStep():
                assert order.duration_ns >= 0 and (self.window or not order.recorded)
                self.log.append(order)
            case orders.LogSlowStep():
                self.slow.append(order.number)
            case orders.ForgetSteps():
                self.log.clear()
            case orders.ListWindows():
                self.listed = list(order.entries)
            case orders.NoteOnWindow():
                (self.window or self.closed).notes.append(Note(order.code, 1, order.detail))
            case orders.NoteOnRun():
                self.notes.append(order.code)
            case orders.AwaitSafePoint():
                self.window.awaits_safe_point = order.is_on
            case orders.Interrupt():
                self._is_interrupted = True
            case orders.Erase():
                self.listed = []
        return None

    def _open(self, order, thread):
        assert self.window is None and self.closed is None and self.state is not State.STOPPED
        assert thread != OURS and not self.policy.paused >= TIMED
        if self.is_helper or not self.is_safe:
            return events.HelperFound() if self.is_helper else events.Unsafe()
        self.now_ns += OWN_WORK_NS
        self.state, self.window = order.state, Window(thread, order.paused_since_ns or self.now_ns)
        self.window.suspended_ns = self.now_ns - self.window.start_ns
        return events.Opened(self.window.start_ns)

    def _set_pauses(self, order, thread):
        """As with real collectors, a pause begins at once, and ends only at a safe point on the window's thread."""
        window = self.window
        is_complete = window.thread != MAIN or (thread == MAIN and self.is_safe)
        window.paused = order.activities if is_complete else window.paused | order.activities
        if window.paused >= TIMED:
            window.suspended_since_ns = window.suspended_since_ns or self.now_ns
        elif window.suspended_since_ns:
            window.suspended_ns += self.now_ns - window.suspended_since_ns
            window.suspended_since_ns = None
        return events.PausesSet(window.suspended_since_ns, is_complete)

    def _close(self, order, thread):
        assert order.is_forced or thread == self.window.thread
        if not (order.is_forced or self.is_safe):
            return events.Unsafe()
        usage, self.closed, self.window = self.usage(), self.window, None
        self.closed.steps = list(order.steps)
        assert all(self.closed.start_ns <= step.start_ns <= step.end_ns for step in order.steps)
        if thread != self.closed.thread:
            assert self.policy.goal.end, "only the end of the recording is worth losing a window's operators"
            self.closed.notes.append(Note("window-lost"))
        self.now_ns += OWN_WORK_NS
        return events.Closed(usage, tuple(self.closed.notes), self.is_helper)

    def _save(self, order):
        window, self.closed = self.closed, None
        self.now_ns += OWN_WORK_NS
        if self.disk_is_full:
            return events.Saved(None, [Note("profiler-fault", 1, "disk full")])
        folder, steps = f"window-{len(self.files)}", [step.step for step in window.steps]
        self.files[folder] = window
        entry = WindowEntry(
            folder,
            order.is_warm_up,
            order.reason.value,
            steps,
            order.trigger.value,
            order.capture,
            window.size_bytes or 1,
        )
        return events.Saved(entry, tuple(window.notes))
