"""Deadlines, and getting the attention of the thread that must act on one."""

from tracelamp.capture.policy import events, orders
from tracelamp.capture.policy.state import Policy
from tracelamp.capture.policy.steps import Source
from tracelamp.capture.policy.transitions.requests import close_if_plan_ended
from tracelamp.capture.policy.window import WindowState
from tracelamp.common.lifecycle import Reason

# A timed capture waits this long for a step to begin it.
_FIRST_STEP_GRACE_NS = 500_000_000
# A server that starts no step for this long is idling, and its polling is not worth recording.
_IDLE_AFTER_NS = 50_000_000
# The main thread may be waiting for work that never comes, so for these reasons its wait is interrupted.
_WAKING = frozenset({Reason.PAUSE, Reason.SECONDS, Reason.STOP, Reason.CANCEL, Reason.QUIET})
_BETWEEN_WAKES_NS = 500_000_000


def tick(policy: Policy, event: events.Tick) -> None:
    plan, window, step = policy.triggered, policy.window, policy.steps.open
    if plan is None:
        return
    if not (step and window and window.plan is plan and window.suspended_since_ns is None):
        plan.expire(policy.now_ns)
    if plan.ended_by not in (None, Reason.STEPS):
        close_if_plan_ended(policy)
    is_late = plan.began_ns is None and policy.now_ns > plan.made_ns + _FIRST_STEP_GRACE_NS
    is_timed = plan.request.seconds is not None and plan.ended_by is None
    if is_timed and is_late and (step is None or step.thread == policy.main_thread):
        plan.first_step, policy.opens_on = 0, policy.main_thread
        if window is not None:
            window.close_for(Reason.STEPS)
        policy.orders.append(orders.Interrupt(wake=True))


def measured(policy: Policy, event: events.Measured) -> None:
    window, now_ns = policy.window, policy.now_ns
    if window is None:
        return
    if reason := window.limit_reached(event.usage, policy.stage, policy.steps.open is not None, now_ns):
        window.close_for(reason)
    window.is_skipping = window.is_skipping or _is_idling(policy, window)
    if window.closing is not None or window.has_pending_switch:
        is_rested = policy.woken_ns is None or now_ns > policy.woken_ns + _BETWEEN_WAKES_NS
        wake = window.closing in _WAKING and is_rested
        policy.woken_ns = now_ns if wake else policy.woken_ns
        policy.interrupt(window.thread, wake=wake)


def _is_idling(policy: Policy, window: WindowState) -> bool:
    last_end_ns = policy.steps.last_end_ns
    return (
        window.plan.is_serving
        and not window.plan.is_the_whole_block
        and not window.began_as_warm_up
        and policy.steps.open is None
        and last_end_ns is not None
        and policy.now_ns - max(last_end_ns, policy.ready_ns) > _IDLE_AFTER_NS
    )


def safe_point(policy: Policy, event: events.SafePoint) -> None:
    policy.goal.open_if_resumed = True


def step_on_other_thread(policy: Policy, event: events.StepOnOtherThread) -> None:
    """If the next window must open on this thread, the one that is open on another must close."""
    window, is_generation = policy.window, event.source is Source.GENERATION
    if window is None:
        return
    if window.is_warm_up:
        if is_generation or policy.steps.finished + 1 >= policy.initial.request.skip:
            _await_close(policy, window, Reason.STEPS)
        return
    # A timed capture that found no step opened on the main thread, and now one comes.
    missed_steps = window.plan.capture and not window.steps and policy.thread != policy.main_thread
    if window.closing is None and (is_generation or missed_steps):
        _await_close(policy, window, Reason.THREAD)


def end_on_other_thread(policy: Policy, event: events.EndOnOtherThread) -> None:
    if policy.window is not None:
        _await_close(policy, policy.window, event.reason)


def _await_close(policy: Policy, window: WindowState, reason: Reason) -> None:
    if window.thread != policy.thread and reason not in window.awaited_for:
        window.awaited_for.add(reason)
        window.close_for(reason)
        policy.interrupt(window.thread, wake=True)
        policy.orders.append(orders.AwaitClose())
