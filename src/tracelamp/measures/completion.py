"""Each step's period: from the previous step's completion to its own. A host runs ahead of its device, so a step
completes only when its host interval and all the work that it launched have ended."""

from dataclasses import dataclass

import numpy as np

from tracelamp.common.stages import DECODE, DRAFT, IDLE, MIXED, SERVING_STAGES
from tracelamp.measures import overhead
from tracelamp.measures.device_states import DeviceStates
from tracelamp.model.arrays import NONE, Array, pick, sum_by
from tracelamp.model.attributed import Attributed
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Header, Kind, Trace

# The first work is late if it starts this long after its launch, and this share of the time since its step began.
_LATE_NS, _LATE_SHARE = 200_000, 0.05
_LATE_PAGEABLE_NS = 5_000_000  # Such a copy is staged on the host first.
_FIRST_WORK = 0.05  # Of the first step's device time.
_WAIT_FOR_REQUESTS_NS, _ANY_WAIT_FOR_REQUESTS_NS = 5_000_000, 1_000_000_000
_MOST_AFTER_THE_LAST_STEP = 0.1
_CUT_SHORT = 0.75  # Of the events, or of the device time, that every other step of its kind has.
_MOST_NEVER_RUN = 0.02


@dataclass
class Bounds:
    """Columns by step. The last row is the whole trace."""

    start: Array
    end: Array
    follows: Array  # It starts as the step before completes. Others start with their host interval at the earliest.
    is_whole: Array  # False for a step that the window cut short, or in which a server had no request.
    overhead: Array  # The profiler's own time on the host, estimated.
    backlog_end: int  # When the device finished work from before the first step, recorded or not.


def marked_on_device(header: Header) -> bool:
    return any(header.tracks[step.track].device is not None for step in header.steps)


def completing_steps(attributed: Attributed, work: Array) -> Array:
    """The step that each piece of device work is part of. A server samples after a step's marker has ended."""
    trace, step = attributed.trace, attributed.step[work]
    serves = np.array([at.stage in SERVING_STAGES for at in trace.steps], np.bool_)
    if not serves.any():
        return step
    launched = pick(trace.spans.start, attributed.parent[work])
    previous = np.searchsorted([at.start for at in trace.steps], launched, "right") - 1
    between = (step == NONE) & (launched != NONE) & pick(serves, previous, False)
    # After the last marker, much work is the beginning of a step that the trace lacks.
    last, duration = len(trace.steps) - 1, trace.spans.duration[work]
    trailing = between & (previous == last)
    usual = duration[between & ~trailing].sum() / max(last, 1)
    if duration[trailing].sum() > max(2 * usual, _MOST_AFTER_THE_LAST_STEP * duration[step == last].sum()):
        between &= ~trailing
    return np.where(between, previous, step)


def earlier_work(attributed: Attributed, work: Array, step: Array) -> Array:
    """Beside `work`: whether it was launched before the window, or before the first step, and is out of their way."""
    trace, spans, launch = attributed.trace, attributed.trace.spans, attributed.parent[work]
    start, has_launch = spans.start[work], launch != NONE
    own = has_launch & (step == 0 if trace.steps else True)
    if not own.any() or marked_on_device(trace):
        return np.zeros(len(work), np.bool_)
    correlation = spans.correlation[work]
    by_id = (correlation >= 0) & (correlation < correlation[has_launch].min())
    first_on_stream = np.full(len(trace.tracks), 2**62)
    np.minimum.at(first_on_stream, spans.track[work][has_launch], start[has_launch])
    ahead = first_on_stream[spans.track[work]]
    is_early = np.where(
        has_launch,
        spans.start[launch] < (trace.steps[0].start if trace.steps else 0),
        by_id | (start < np.where(ahead == 2**62, start[has_launch].min() * (correlation >= 0), ahead)),
    )
    earlier: Array = is_early & (start + spans.duration[work] <= start[own].max())
    return earlier


def bounds(states: DeviceStates) -> Bounds:
    attributed, trace = states.attributed, states.attributed.trace
    step, count = completing_steps(attributed, states.work), len(trace.steps)
    began = np.array([at.start for at in trace.steps], np.int64)
    end = began + np.array([at.duration for at in trace.steps], np.int64) * (not marked_on_device(trace))
    np.maximum.at(end, step[step != NONE], states.end[step != NONE])
    backlog_end = _backlog_end(states, step)
    end = np.maximum.accumulate(np.maximum(end, backlog_end))
    previous = np.append(backlog_end, end[:-1])[:count]
    follows = _follow(trace, began - previous)
    start = np.where(follows, previous, np.maximum(began, previous))
    last = max(_extent(attributed), backlog_end)
    return Bounds(
        np.append(start, backlog_end),
        np.append(end, last),
        np.append(follows, False),
        np.append(_are_whole(states, step, end > start), True),
        overhead.between(
            trace, np.append(began, 0), np.append(began + [at.duration for at in trace.steps], last)
        ),
        backlog_end,
    )


def _extent(attributed: Attributed) -> int:
    trace = attributed.trace
    ends = [int(line.time[-1]) for line in trace.timelines.values() if len(line.time)]
    ends += [step.start + step.duration for step in trace.steps]
    counted = slice(None) if attributed.main_track != NONE else trace.spans.kind <= Kind.MEMSET
    return max([int((trace.spans.start + trace.spans.duration)[counted].max(initial=0)), *ends])


def _follow(trace: Trace, gap: Array) -> Array:
    """Not across steps that went unrecorded, nor across a server's wait for requests."""
    steps = trace.steps
    follows = np.diff([step.number for step in steps], prepend=-2) == 1
    serves = np.array([step.stage in SERVING_STAGES for step in steps], np.bool_)
    # With requests running there is no such wait, so the gaps before those steps are the server's own.
    has_requests = np.array([step.stage in (DECODE, MIXED, DRAFT) for step in steps], np.bool_)
    own = gap[follows & has_requests]
    longest = max(_WAIT_FOR_REQUESTS_NS, 3 * np.median(own) if len(own) else 0)
    waited = serves & (gap > np.where(has_requests, _ANY_WAIT_FOR_REQUESTS_NS, longest))
    is_idle = np.array([step.stage == IDLE for step in steps], np.bool_)
    found: Array = follows & ~waited & ~is_idle & (np.arange(len(steps)) > 0)
    return found


def _backlog_end(states: DeviceStates, step: Array) -> int:
    attributed, trace, work = states.attributed, states.attributed.trace, states.work
    own = np.flatnonzero((states.launched != NONE) & (step == 0 if trace.steps else True))
    if not len(own) or marked_on_device(trace):
        return 0
    recorded = int(states.end[earlier_work(attributed, work, step)].max(initial=0))
    own = own[np.argsort(states.start[own], kind="stable")]
    done = np.cumsum(states.end[own] - states.start[own])
    own = own[: np.searchsorted(done, done[-1] * _FIRST_WORK, "right") + 1]
    began, busy = trace.steps[0].start if trace.steps else 0, states.any_busy

    start = states.start[own]
    ready = np.maximum(states.launched[own], pick(busy.end, np.searchsorted(busy.start, start) - 1, 0))
    meaning = trace.meanings[trace.spans.name[work[own]]]
    is_staged = Meaning.PAGEABLE.among(meaning) & ~Meaning.TO_HOST.among(meaning)
    least = np.maximum(np.where(is_staged, _LATE_PAGEABLE_NS, _LATE_NS), _LATE_SHARE * (ready - began))
    # Code that was just compiled must be loaded before it runs, which is no wait for earlier work.
    least = np.maximum(least, states.compiling.within(np.minimum(began, ready), ready))
    late = start[start - ready >= least]
    syncs = states.unrecorded
    blocked = syncs.end[
        (syncs.end <= start[-1]) & (syncs.end - syncs.start >= _LATE_SHARE * (syncs.start - began))
    ]
    return max(recorded, int(late.max(initial=0)), int(blocked.max(initial=0)))


def _are_whole(states: DeviceStates, step: Array, lasts: Array) -> Array:
    attributed, trace = states.attributed, states.attributed.trace
    steps, spans = trace.steps, trace.spans
    is_whole: Array = lasts & np.array([at.stage != IDLE for at in steps], np.bool_)
    if len(steps) > 1:
        counted = step if len(step) else attributed.step[spans.kind == Kind.OP]
        events = np.bincount(counted + 1, minlength=len(steps) + 1)[1:]
        time = sum_by(step + 1, states.end - states.start, len(steps) + 1)[1:]
        for edge in (0, len(steps) - 1):
            like = [at for at, other in enumerate(steps) if at != edge and other.stage == steps[edge].stage]
            like = like[1:] if edge and len(like) > 1 else like  # The first may be cut short itself.
            if len(like) > 1:
                lacks_time = events[edge] < events[like].min() and time[edge] < _CUT_SHORT * time[like].min()
                is_whole[edge] &= not (lacks_time or events[edge] < _CUT_SHORT * events[like].min())
            elif like:
                is_whole[edge] &= events[edge] >= (1 - _CUT_SHORT) * events[like[0]]
        never_ran = np.count_nonzero(attributed.step[states.late_launches] == len(steps) - 1)
        is_whole[-1] &= never_ran <= _MOST_NEVER_RUN * events[-1]
    return is_whole if is_whole.any() else np.ones_like(is_whole)
