"""What the job itself, or a client, asks for."""

from dataclasses import replace

from tracelamp.capture.policy import events, orders
from tracelamp.capture.policy.plan import Plan
from tracelamp.capture.policy.state import Policy
from tracelamp.common.lifecycle import Reason, State, Trigger


def pause_asked(policy: Policy, event: events.PauseAsked) -> None:
    was_suspended, policy.paused = policy.is_suspended, policy.paused | event.activities
    if policy.is_suspended and not was_suspended:
        policy.suspended_ns = policy.now_ns


def resume_asked(policy: Policy, event: events.ResumeAsked) -> None:
    policy.paused -= event.activities
    policy.goal.open_if_resumed = True
    policy.interrupt(policy.opens_on)


def capture_asked(policy: Policy, event: events.CaptureAsked) -> None:
    first = event.first_step
    if policy.triggered is not None and policy.triggered.capture:
        policy.orders.append(orders.Refuse("capturing", "another capture is under way"))
    elif policy.window is not None and policy.window.plan.is_the_whole_block:
        policy.orders.append(orders.Refuse("capturing", "it is recording a whole tracelamp.profile() block"))
    elif policy.is_suspended:
        policy.orders.append(orders.Refuse("paused", "its recording is paused"))
    elif first is not None and first < policy.steps.finished + (policy.steps.open is not None):
        policy.orders.append(orders.Refuse("late", f"it has already begun step {first}"))
    else:
        plan = Plan(
            replace(event.request, memory=event.request.memory or policy.request.memory),
            Trigger.CAPTURE,
            policy.now_ns,
            capture=event.capture,
            first_step=first or 0,
            wait_seconds=event.wait_seconds,
        )
        policy.trigger(plan)
        policy.captures.append(plan)


def stop_asked(policy: Policy, event: events.StopAsked) -> None:
    reason, triggered = Reason.CANCEL if event.discard else Reason.STOP, policy.triggered
    if event.capture is None:
        policy.rules = []
        policy.initial.end(reason)
    elif triggered is None or triggered.capture != event.capture:
        return
    if triggered is not None:
        triggered.end(reason)
    close_if_plan_ended(policy)


def close_if_plan_ended(policy: Policy) -> None:
    window = policy.window
    if window is not None and (reason := window.plan.ended_by) is not None:
        window.close_for(reason if reason in (Reason.CANCEL, Reason.QUIET, Reason.BUDGET) else Reason.STOP)
    elif policy.state is State.WAITING and policy.initial.ended_by is not None:
        policy.between_windows = State.STANDBY
