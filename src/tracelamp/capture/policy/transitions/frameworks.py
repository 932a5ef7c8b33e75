"""What the job's frameworks do that a window cannot stay open through."""

from tracelamp.capture.policy import events, orders
from tracelamp.capture.policy.state import Goal, Policy
from tracelamp.capture.policy.steps import Source
from tracelamp.common.lifecycle import Reason, State


def work_began(policy: Policy, event: events.WorkBegan) -> None:
    if policy.work_began_ns is None:
        policy.work_began_ns, policy.goal.open_warm_up = policy.now_ns, True
        if event.window_lacks_backend and policy.has_window_here():
            _close_warm_up(policy)


def backends_changing(policy: Policy, event: events.BackendsChanging) -> None:
    _close_warm_up(policy)
    policy.goal.stay_closed = True


def backends_changed(policy: Policy, event: events.BackendsChanged) -> None:
    if policy.state is State.RECORDING and policy.has_window_here():
        policy.goal.force_close = Reason.RENEW
    _close_warm_up(policy)
    policy.goal.open_warm_up = True


def device_appeared(policy: Policy, event: events.DeviceAppeared) -> None:
    """Any other window traces the device from its start, whether or not that is in use yet."""
    if policy.window is not None and policy.window.is_warm_up:
        policy.window.close_for(Reason.RENEW)
        policy.interrupt(policy.window.thread)


def collector_full(policy: Policy, event: events.CollectorFull) -> None:
    """Later steps would have no kernels, and older CUPTI releases can crash while they are full."""
    if policy.window is not None:
        policy.window.close_for(Reason.OVERFLOW)


def tensors_swapping(policy: Policy, event: events.TensorsSwapping) -> None:
    if policy.window is not None:
        policy.orders.append(orders.NoteOnRun("window-cut"))
        policy.window.close_for(Reason.SWAP)


def other_profiler_starting(policy: Policy, event: events.OtherProfilerStarting) -> None:
    if policy.has_window_here():
        policy.goal = Goal(force_close=Reason.OTHER_PROFILER, stay_closed=True)


def _close_warm_up(policy: Policy) -> None:
    if policy.window is not None and policy.window.is_warm_up:
        policy.window.close_for(Reason.RENEW if policy.steps.source is Source.NONE else Reason.STEPS)
