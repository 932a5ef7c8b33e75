"""The state machine: an event and the time come in, and orders go out."""

from collections.abc import Callable
from typing import Any

from tracelamp.capture.policy import events
from tracelamp.capture.policy.events import Step
from tracelamp.capture.policy.orders import Order
from tracelamp.capture.policy.reconcile import reconcile
from tracelamp.capture.policy.state import Policy
from tracelamp.capture.policy.transitions import answers, frameworks, process, requests, steps, timers

TRANSITIONS: dict[type[events.Event], Callable[[Policy, Any], None]] = {
    events.Started: process.started,
    events.Ended: process.ended,
    events.ThreadEnded: process.thread_ended,
    events.Forked: process.forked,
    events.HelperFound: process.helper_found,
    events.SourceChanged: steps.source_changed,
    events.Step: steps.step,
    events.StepCancelled: steps.step_cancelled,
    events.MemoryGrew: steps.memory_grew,
    events.GraphCaptured: steps.graph_captured,
    events.ReplaysBegan: steps.replays_began,
    events.ModelReturned: steps.model_returned,
    events.WorkBegan: frameworks.work_began,
    events.BackendsChanging: frameworks.backends_changing,
    events.BackendsChanged: frameworks.backends_changed,
    events.DeviceAppeared: frameworks.device_appeared,
    events.CollectorFull: frameworks.collector_full,
    events.TensorsSwapping: frameworks.tensors_swapping,
    events.OtherProfilerStarting: frameworks.other_profiler_starting,
    events.PauseAsked: requests.pause_asked,
    events.ResumeAsked: requests.resume_asked,
    events.CaptureAsked: requests.capture_asked,
    events.StopAsked: requests.stop_asked,
    events.Tick: timers.tick,
    events.Measured: timers.measured,
    events.SafePoint: timers.safe_point,
    events.StepOnOtherThread: timers.step_on_other_thread,
    events.EndOnOtherThread: timers.end_on_other_thread,
    events.Opened: answers.opened,
    events.Unsafe: answers.unsafe,
    events.PausesSet: answers.pauses_set,
    events.Closed: answers.closed,
    events.Saved: answers.saved,
    events.Flushed: answers.flushed,
    events.Aborted: answers.aborted,
}
_HEARD_WHEN_STOPPED = frozenset({events.Started, events.Aborted})


def handle(policy: Policy, event: events.Event, now_ns: int, thread: int) -> list[Order]:
    """If the last order has an answer, that must be the next event, on the same thread."""
    policy.now_ns, policy.thread, policy.orders = now_ns, thread, []
    kind = type(event)
    if not policy.is_stopped or kind in _HEARD_WHEN_STOPPED:
        TRANSITIONS[kind](policy, event)
        # Most of a job's steps end with no window and no plan about, and must cost next to nothing.
        is_settled = kind is Step and policy.window is None and policy.triggered is None
        if (is_settled or reconcile(policy)) and policy.next_step is not None:
            steps.begin(policy, policy.next_step)
    return policy.orders
