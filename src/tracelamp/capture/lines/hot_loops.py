"""Stops tracing a thread while it runs a hot loop of plain Python, and starts again before its next operator.

An event costs many times what such a line does, so tracing would make the loop look like the job's bottleneck.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import sub
from time import perf_counter_ns
from types import FrameType

from tracelamp.capture.lines.codes import Stack, Watch
from tracelamp.capture.lines.framework_help import Operators
from tracelamp.capture.lines.log import LineLog
from tracelamp.capture.lines.sampler import Sampler
from tracelamp.capture.lines.thread_log import ThreadLog
from tracelamp.capture.runtime.uncompiled import uncompiled
from tracelamp.common.runfolder import LEAVE, LINE_BITS

BLOCK = 64  # Lines and calls between one look at a thread and the next.
# In costs of an event. Blocks with a lower mean are dense, and an operator seldom fits in a shorter gap.
_DENSE, _LONG_GAP = 7, 6
_WORTH_STOPPING_NS = 150_000
_WORTH_WIDENING_NS = 2_000_000
_MOST_BLOCKS_WAITED, _MOST_BLOCKS_AFTER_A_GAP = 64, 2
_MOST_BLOCKS_TO_WIDEN = 3
_INTEGERS_PER_BLOCK = 4 * BLOCK  # A time and a token for each event, and for each return.


@dataclass
class Tracing:
    """What the tracers of all threads share."""

    log: LineLog
    sampler: Sampler
    operators: Operators | None
    has_other_collectors: bool  # Of operators that `operators` does not hear of.
    # Whether a collector records what this thread, and other threads, run. If not, no line needs to be exact.
    owner_is_recorded: bool
    others_are_recorded: bool
    alert: list[bool]  # For the owner. See `WindowContext`.
    on_safe_point: Callable[[], None]
    stopped: list[bool] = field(default_factory=list)  # The other threads' alert.


@dataclass
class Loop:
    stack: Stack
    depth: int  # How much of that stack was there throughout.
    lines: set[int]
    called: set[int]  # Numbers of code.
    own_lines: set[int]  # The outermost of `lines`.
    is_driven_from_below: bool  # No line of the frame around it runs, as in `sum(x for x in xs)`.
    has_long_gap: bool
    is_widened: bool = False


class ThreadTracer(ABC):
    """Its methods are called on its own thread."""

    def __init__(self, tracing: Tracing, thread: ThreadLog) -> None:
        self.tracing, self.thread, self._log = tracing, thread, tracing.log
        is_owner = thread is tracing.log.owner
        self.alert = tracing.alert if is_owner else tracing.stopped
        self.loop: Loop | None = None
        self._is_recorded = tracing.owner_is_recorded if is_owner else tracing.others_are_recorded
        self._cancel: Callable[[], None] | None = None
        self._short_loop: Loop | None = None
        self._looked_at = self._resumed_at = self._suspended_at = self._dense_blocks = self._code = 0
        self._blocks_to_wait: dict[int, int] = {}

    @abstractmethod
    def _sees_the_end_of(self, loop: Loop) -> bool:
        """Whether tracing would be on again before any operator, with no help from the framework."""

    @abstractmethod
    def _switch_off(self, loop: Loop) -> None: ...

    @abstractmethod
    def _switch_on(self, stack: Stack) -> bool:
        """False if another tool has taken the thread."""

    def look(self, frame: FrameType) -> None:
        """Called after each block of events."""
        began, now = self._looked_at, perf_counter_ns()
        self._looked_at = now
        if now - began > BLOCK * _DENSE * self._log.event_ns:
            self._dense_blocks, self._short_loop = 0, None
            return
        self._dense_blocks += 1
        code, inner = id(frame.f_code), self._short_loop
        blocks = self._blocks_to_wait.get(code, 1)
        # The first block may hold what came before the loop.
        if self._dense_blocks <= (1 if inner else blocks):
            return
        stack, self._short_loop, self._code = self._log.codes.stack(frame), None, code
        if inner and self._dense_blocks <= _MOST_BLOCKS_TO_WIDEN:
            # A short loop was soon followed by another, so there is probably one around them.
            outer = _loop(stack, *self.thread.recent(self._resumed_at), self._log.event_ns)
            outer.lines |= inner.lines
            outer.called |= inner.called
            outer.has_long_gap |= inner.has_long_gap
            outer.is_widened = True
            if self._suspend(outer):
                return
        loop = _loop(stack, *self.thread.recent(began), self._log.event_ns)
        if self._suspend(loop):
            return
        most = _MOST_BLOCKS_WAITED
        if self._sees_the_end_of(loop):
            # A page fault leaves a gap like an operator's, so a loop refused for that alone is soon tried again.
            most = _MOST_BLOCKS_AFTER_A_GAP
            _prefault_records()
        self._dense_blocks, self._blocks_to_wait[code] = 1, min(2 * blocks, most)

    def resume(self, frame: FrameType | None, *, for_an_operator: bool = False) -> None:
        """Traces from that frame on, whether or not the thread was in a hot loop."""
        loop, log = self.loop, self._log
        if loop is not None:
            self._learn_from(loop, perf_counter_ns() - self._suspended_at, for_an_operator)
        self.leave_loop()
        stack = log.codes.stack(frame)
        if not self.tracing.stopped and self._switch_on(stack):
            self._looked_at = self._resumed_at = self.thread.follow(log.codes.places(stack))
            self._dense_blocks = 0
            if stack and stack[-1][1].watch is Watch.MUTE:
                self.thread.mute(stack[-1][0], is_compiling=log.codes.is_compiler(stack[-1][1]))

    def leave_loop(self) -> None:
        cancel, self._cancel, self.loop = self._cancel, None, None
        self.tracing.sampler.loop_ended(self.thread)
        if cancel is not None:
            cancel()

    def _learn_from(self, loop: Loop, lasted_ns: int, ran_an_operator: bool) -> None:
        blocks = self._blocks_to_wait.get(self._code, 1)
        blocks = 2 * blocks if lasted_ns < _WORTH_STOPPING_NS else blocks // 2
        self._blocks_to_wait[self._code] = min(max(blocks, 1), _MOST_BLOCKS_WAITED)
        self._short_loop = loop if lasted_ns < _WORTH_WIDENING_NS and not ran_an_operator else None

    def _suspend(self, loop: Loop) -> bool:
        log, operators = self._log, None if self.tracing.has_other_collectors else self.tracing.operators
        is_bounded = not loop.has_long_gap and self._sees_the_end_of(loop)
        # Gaps only suggest that a loop runs no operator, so the framework is asked wherever it can tell.
        self._cancel = operators.before_next(self._operator_comes) if operators else None
        if self._cancel is None and not is_bounded and self._is_recorded:
            return False
        places = log.codes.places(loop.stack)
        log.hot_lines |= loop.own_lines
        log.hot_lines.update(places[: loop.depth][-1:])
        log.called_when_hot |= loop.called
        self.loop = loop
        self._switch_off(loop)
        loop.stack = []  # Frames that are held on to keep the job's objects alive.
        # Each sample takes the GIL from the job, and the clock is enough for one line.
        is_one_line = is_bounded and len(loop.lines) == 1 and not loop.is_widened
        self.tracing.sampler.loop_began(self.thread, log.without_small_calls(places), is_one_line=is_one_line)
        self._suspended_at = perf_counter_ns()
        return True

    @uncompiled
    def _operator_comes(self) -> None:
        self.resume(sys._getframe(), for_an_operator=True)


def _prefault_records() -> None:
    """Leaves Python's allocator touched memory for the next blocks' integers, which else fault in every block."""
    list(range(1 << LINE_BITS, (1 << LINE_BITS) + _INTEGERS_PER_BLOCK * _MOST_BLOCKS_AFTER_A_GAP))


def _loop(stack: Stack, times: list[int], tokens: list[int], event_ns: int) -> Loop:
    """The loop that wrote those records, after which the thread has that stack."""
    depth = lowest = 0
    lines_at: dict[int, set[int]] = {}
    called = set()
    for token in tokens:
        if token < 0:
            depth += 1
            called.add(-token >> LINE_BITS)
        elif token == LEAVE:
            depth -= 1
            lowest = min(lowest, depth)
        elif token >> LINE_BITS:
            lines_at.setdefault(depth, set()).add(token)
    throughout = max(len(stack) - (depth - lowest), 0)
    # A recursion ends only with its outermost call.
    while throughout and stack[throughout - 1][1].place >> LINE_BITS in called - {0}:
        throughout -= 1
    return Loop(
        stack,
        depth=throughout,
        lines=set().union(*lines_at.values()),
        called=called - {0},  # A module's call is always logged.
        own_lines=lines_at[min(lines_at)] if lines_at else set(),
        is_driven_from_below=lowest not in lines_at,
        has_long_gap=max(map(sub, times[1:], times), default=0) > _LONG_GAP * event_ns,
    )
