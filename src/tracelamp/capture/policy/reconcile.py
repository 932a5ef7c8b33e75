"""Compares what the policy wants with the window that there is, and orders what brings them closer."""

from tracelamp.capture.policy import orders
from tracelamp.capture.policy.orders import Order
from tracelamp.capture.policy.plan import Plan
from tracelamp.capture.policy.state import Goal, Policy
from tracelamp.capture.policy.window import WindowState
from tracelamp.common.lifecycle import Reason, State, Trigger
from tracelamp.common.stages import UNLABELLED


def reconcile(policy: Policy) -> bool:
    """Gives one order, whose answer brings the policy back here. True if there was none left to give."""
    if policy.window is not None and policy.window.is_being_saved:
        return False
    policy.announce()
    order = _order_with_no_window(policy) if policy.window is None else _order_for(policy, policy.window)
    if order is None:
        _settle(policy)
    else:
        policy.orders.append(order)
    return order is None


def _order_for(policy: Policy, window: WindowState) -> Order | None:
    goal, is_here = policy.goal, window.thread == policy.thread
    pauses = window.pauses(policy.paused)
    is_behind = pauses.activities != window.paused or (window.has_pending_switch and is_here)
    if is_behind and not goal.tried_pauses and goal.force_close is None:
        goal.tried_pauses, window.paused = True, pauses.activities
        return pauses
    is_between_steps = goal.step is not None and not window.is_warm_up
    if is_between_steps and window.is_long_suspended(policy.now_ns, would_lose_a_step=False):
        window.close_for(Reason.PAUSE)
    if window.closing is not None and is_here and not goal.tried_to_close:
        goal.tried_to_close = True
        return orders.Close(window.steps, window.closing is Reason.STEPS, is_forced=False)
    if goal.force_close is not None:
        window.closing = goal.force_close
        return orders.Close(window.steps, at_last_step=False, is_forced=True)
    return None


def _order_with_no_window(policy: Policy) -> Order | None:
    goal = policy.goal
    if policy.is_helper or policy.is_stopped:
        return None
    if goal.flush:
        goal.flush = False
        return orders.Flush()
    if goal.stay_closed:
        return None
    if policy.is_suspended:
        policy.opens_on = policy.thread if goal.step_is_wanted else policy.opens_on
        return None
    plan, goal.open_for = goal.open_for, None
    # The window that has just closed may have used up the budget of the plan that wanted this step.
    if plan is not None and (
        goal.step is None or plan.wants(policy.steps.finished, goal.step.label, policy.now_ns)
    ):
        policy.opens_on = None
        return _open(policy, plan)
    if goal.open_warm_up and _may_warm_up(policy):
        goal.open_warm_up = False
        return _open(policy, policy.initial, is_warm_up=True)
    if goal.open_if_resumed and policy.opens_on == policy.thread:
        goal.open_if_resumed = False
        return _open_between_marks(policy)
    return None


def _may_warm_up(policy: Policy) -> bool:
    return (
        policy.between_windows is State.WAITING
        and policy.steps.finished == 0
        and policy.initial.ended_by is None
        # Not on a passing thread: if that then idled, the window could never be closed.
        and policy.thread == policy.starting_thread
    )


def _open_between_marks(policy: Policy) -> Order | None:
    """After a long pause, or for a timed capture of a job that has no steps."""
    policy.retire_triggered()
    plan, step = policy.triggered or policy.initial, policy.steps.open
    is_wanted = plan.wants(policy.steps.finished, step.label if step else UNLABELLED, policy.now_ns)
    if not is_wanted or (plan.request.steps is not None and step is None):
        policy.opens_on = None
        return None
    order = _open(policy, plan)
    # A step that has been suspended from its start has lost nothing, so it still counts.
    if step and plan.request.seconds is None and 0 < (policy.suspended_ns or 0) <= step.start_ns:
        order.paused_since_ns = step.start_ns
    return order


def _open(policy: Policy, plan: Plan, *, is_warm_up: bool = False) -> orders.Open:
    policy.window = WindowState(plan, policy.thread, began_as_warm_up=is_warm_up, is_warm_up=is_warm_up)
    # Triggers, captures and stages leave many windows, so compressing those is worth the job's time.
    piles_up = plan.trigger is not Trigger.START or plan.request.by_stage or bool(plan.request.every)
    return orders.Open(plan.request, policy.state, compress=piles_up)


def _settle(policy: Policy) -> None:
    goal, policy.goal, window = policy.goal, Goal(), policy.window
    policy.retire_triggered()
    if goal.step is not None:
        goal.step.start_ns = max(goal.step.start_ns, policy.ready_ns)
        policy.steps.open = goal.step
        policy.stage = goal.step.label.stage if goal.step_is_wanted else policy.stage
    if window is not None:
        if goal.open_if_resumed and policy.opens_on == policy.thread and not policy.is_suspended:
            policy.opens_on = None
        if window.awaits_safe_point != (window.closing is not None or window.has_pending_switch):
            window.awaits_safe_point = not window.awaits_safe_point
            policy.orders.append(orders.AwaitSafePoint(window.awaits_safe_point))
    elif (goal.end or policy.is_helper) and not policy.is_stopped:
        policy.stop()
        policy.orders.append(orders.Erase() if policy.is_helper else orders.Finish())
