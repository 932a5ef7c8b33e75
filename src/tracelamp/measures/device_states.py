"""Why a device ran nothing: its work was queued, lost or not recorded. Idle time that is none of those is starvation."""

from functools import cached_property

import numpy as np

from tracelamp.attribution.compiling import compiling
from tracelamp.model.arrays import NONE, Array, Interner, group, pick
from tracelamp.model.attributed import Attributed
from tracelamp.model.edges import EdgeKind
from tracelamp.model.intervals import Intervals
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind, is_device_work, paused

# A sync that blocks this long, with nothing recorded running, waits for something.
_LEAST_UNRECORDED_NS = 1_000_000
# Work with no launch that starts this soon after the work before it was queued.
_BACK_TO_BACK_NS = 20_000
_LEAST_WAIT_FOR_A_KERNEL_NS = 100_000_000
_LEAST_KERNELS_TO_SPARE_ONE = 5


def launch_times(attributed: Attributed, work: Array) -> Array:
    """When each was handed to the device: as its call returned, or sooner if it began sooner. NONE with no launch."""
    spans, launch = attributed.trace.spans, attributed.parent[work]
    start, end = spans.start[launch], spans.start[launch] + spans.duration[launch]
    calls, which = np.unique(launch, return_inverse=True)
    first = np.full(len(calls), 2**62)
    np.minimum.at(first, which, spans.start[work])
    waits = attributed.waits.take(
        (attributed.waits.kind == EdgeKind.SYNC) & (attributed.waits.source != NONE)
    )
    # A call that blocks until its own copy is done handed that over at once.
    own_launch = attributed.parent[waits.source]
    is_own = (own_launch == waits.target) | (pick(attributed.parent, own_launch) == waits.target)
    waits_for_it = np.isin(work, waits.source[is_own])
    return np.where(launch == NONE, NONE, np.where(waits_for_it, start, np.clip(first[which], start, end)))


class DeviceStates:
    def __init__(self, attributed: Attributed) -> None:
        self.attributed, spans = attributed, attributed.trace.spans
        self.work = work = np.flatnonzero(is_device_work(spans.kind))
        self.start, self.end = spans.start[work], spans.start[work] + spans.duration[work]
        self.launched = launch_times(attributed, work)
        device = Interner[str | None]().numbers(track.device for track in attributed.trace.tracks)[
            spans.track[work]
        ]
        # For each device, positions in `work`.
        self.devices = [
            np.flatnonzero(device == at) for at in np.flatnonzero(np.bincount(device, minlength=1)).tolist()
        ]
        self.busy = [Intervals.of(self.start[at], self.end[at]) for at in self.devices]
        launches = np.flatnonzero(spans.kind == Kind.LAUNCH)
        self.lost_launches: Array
        self.late_launches: Array
        self.lost_launches, self.late_launches = (
            _launches_without_kernels(attributed, launches, work) if len(work) else (work, work)
        )

    @cached_property
    def compiling(self) -> Intervals:
        return compiling(self.attributed.trace)

    @cached_property
    def any_busy(self) -> Intervals:
        return self.busy[0] if len(self.busy) == 1 else Intervals.of(self.start, self.end)

    @cached_property
    def queued(self) -> list[Intervals]:
        """For each device, when it had work that was launched and had not begun."""
        found = []
        for at, busy in zip(self.devices, self.busy, strict=True):
            since, start = self.launched[at].copy(), self.start[at]
            if len(alone := np.flatnonzero(since == NONE)):
                idle_since = _idle_since(busy, start[alone])
                since[alone] = np.where(
                    start[alone] - idle_since <= _BACK_TO_BACK_NS, idle_since, start[alone]
                )
            found.append(Intervals.of(since, start))
        return found

    @cached_property
    def unknown(self) -> list[Intervals]:
        """For each device, the time after launches whose kernels are missing, and before work whose launch is."""
        spans, found = self.attributed.trace.spans, []
        missing = np.append(self.lost_launches, self.late_launches)
        lost_at = spans.start[missing] + spans.duration[missing]
        for at, busy, queued in zip(self.devices, self.busy, self.queued, strict=True):
            launched = at[self.launched[at] != NONE]
            order = (
                launched[np.argsort(self.launched[launched], kind="stable")] if len(missing) else launched[:0]
            )
            following = np.append(self.start[order], 2**62)[np.searchsorted(self.launched[order], lost_at)]
            # Work with no id, such as a device's housekeeping, never had a launch. But then others do.
            alone = at[
                (self.launched[at] == NONE) & ((spans.correlation[self.work[at]] >= 0) | (not len(launched)))
            ]
            unlaunched = Intervals.of(_idle_since(busy, self.start[alone]), self.start[alone])
            found.append(Intervals.of(lost_at, following) | (unlaunched - queued))
        return found

    @cached_property
    def unrecorded(self) -> Intervals:
        """When a sync blocked, and no device ran anything that the trace has."""
        attributed, waits = self.attributed, self.attributed.waits
        trace = attributed.trace
        waits = waits.take((waits.kind == EdgeKind.SYNC) & (waits.end - waits.start >= _LEAST_UNRECORDED_NS))
        called, waited_for = (
            pick(trace.meanings, pick(trace.spans.name, at), 0) for at in (waits.target, waits.source)
        )
        blocks = Meaning.SYNC.among(called) | Meaning.TO_HOST.among(waited_for)
        if not blocks.any():
            return Intervals.of_pairs([])
        idle = (
            Intervals.of(waits.start[blocks], waits.end[blocks])
            - self.any_busy
            - paused(trace.pauses, "device")
        )
        for unknown in self.unknown:
            idle -= unknown
        long = idle.end - idle.start >= _LEAST_UNRECORDED_NS
        return Intervals(idle.start[long], idle.end[long])

    @cached_property
    def starved(self) -> list[Intervals]:
        """For each device, when it was idle and its next work had not been launched."""
        hidden = self.unrecorded | paused(self.attributed.trace.pauses, "device")
        states = zip(self.busy, self.queued, self.unknown, strict=True)
        return [~(busy | queued | unknown | hidden) for busy, queued, unknown in states]


def _idle_since(busy: Intervals, times: Array) -> Array:
    """The end of the last work that began before each time."""
    return np.minimum(pick(busy.end, np.searchsorted(busy.start, times) - 1, 0), times)


def _launches_without_kernels(attributed: Attributed, launches: Array, work: Array) -> tuple[Array, Array]:
    """The launches whose kernels were lost, and those whose kernels only fell outside the window."""
    spans, parent = attributed.trace.spans, attributed.parent
    delivered = np.zeros(len(spans) + 1, np.bool_)
    launchers = parent[work]
    delivered[launchers] = True
    # A runtime call that launches through a driver call, or the reverse, is one launch.
    delivered[pick(parent, launchers)] = True
    delivered[NONE] = False
    has_kernel = delivered[launches] | np.isin(parent[launches], launchers[launchers >= 0])
    if not (spans.kind[work] == Kind.KERNEL).any():
        return launches[~has_kernel], launches[:0]

    track, step = spans.track[launches], attributed.step[launches]
    last_delivered = np.full(len(attributed.trace.tracks), NONE)
    np.maximum.at(last_delivered, track[has_kernel], launches[has_kernel])
    steps, _ = group(step)
    step_is_empty = (np.bincount(steps, has_kernel)[steps] == 0) & (step != NONE)
    is_trailing = ~has_kernel & (launches > last_delivered[track])
    lost = ~has_kernel & (~is_trailing | step_is_empty | _had_time_to_run(attributed, launches, work))
    # Collectors often miss the one kernel on either side of which they start and stop.
    began = spans.start[launches]
    is_graph = Meaning.GRAPH_LAUNCH.among(attributed.trace.meanings[spans.name[launches]])
    first, last = began[has_kernel].min(initial=2**62), began[has_kernel].max(initial=0)
    is_first = (began < first) & (has_kernel.sum() >= _LEAST_KERNELS_TO_SPARE_ONE)
    for at_an_edge in (is_first, began > last) if has_kernel.any() else ():
        if at_an_edge.sum() == 1:
            lost &= ~at_an_edge | is_graph | step_is_empty
    return launches[lost], launches[~has_kernel & ~lost]


def _had_time_to_run(attributed: Attributed, launches: Array, work: Array) -> Array:
    """Whether a sync returned after each launch, or the host went on for long beside an idle device."""
    spans, meaning = attributed.trace.spans, attributed.trace.meanings
    end = spans.start + spans.duration
    is_sync = (Meaning.SYNC.among(meaning) & ~Meaning.EVENT_SYNC.among(meaning))[spans.name]
    last_sync = spans.start[is_sync & (spans.kind == Kind.RUNTIME)].max(initial=NONE)
    idle_from = np.maximum(end[launches], end[work].max())
    long = max(_LEAST_WAIT_FOR_A_KERNEL_NS, 10 * int(spans.duration[work].max()))
    found: Array = (end[launches] <= last_sync) | (spans.start[launches].max(initial=0) - idle_from > long)
    return found
