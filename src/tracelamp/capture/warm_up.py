"""The window for a job that turns out to have no steps, or too few.

Nobody knows that in advance, so recording starts at once. This window is dropped when the one that was
asked for has a step in it.
"""

import threading
import time

from tracelamp.capture.agenda import Agenda
from tracelamp.capture.shutter import Frameworks, Shutter, State
from tracelamp.capture.steps import Source, StepClock

WARM_UP_STEPS = 2


class WarmUp:
    """Its methods need the guard."""

    def __init__(self, clock: StepClock, agenda: Agenda, shutter: Shutter, frameworks: Frameworks) -> None:
        self.work_began_ns: int | None = None
        self._clock, self._agenda, self._shutter, self._frameworks = clock, agenda, shutter, frameworks
        self._home_thread = threading.get_ident()

    def open(self) -> None:
        # Not on a passing thread: if that then idled, the window could never be closed.
        if (
            self._shutter.state is State.WAITING
            and self._clock.finished == 0
            and self._agenda.standing.ended_by is None
            and threading.get_ident() == self._home_thread
        ):
            self._shutter.open(self._agenda.standing, State.WARM_UP)

    def close(self) -> None:
        if self._shutter.state is State.WARM_UP:
            self._shutter.close_soon("renew" if self._clock.source is Source.NONE else "steps")

    def work_began(self) -> None:
        window = self._shutter.window
        lacks_operators = window is not None and window.is_on_this_thread and not window.has("torch")
        if lacks_operators or self._frameworks.is_helper_process():
            self.close()
        self.open()
        self.work_began_ns = time.perf_counter_ns()
