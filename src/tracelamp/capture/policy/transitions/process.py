"""The start and the end of the process, and of its threads."""

from tracelamp.capture.policy import events, orders
from tracelamp.capture.policy.activities import NOTHING
from tracelamp.capture.policy.state import Goal, Policy
from tracelamp.capture.policy.transitions.steps import end_last_call
from tracelamp.common.lifecycle import Reason, State


def started(policy: Policy, event: events.Started) -> None:
    if policy.is_stopped:
        policy.is_stopped, policy.paused = False, NOTHING
        policy.opens_on = policy.stage = policy.work_began_ns = None
    policy.main_thread, policy.starting_thread = event.main_thread, policy.thread
    policy.between_windows = State.STANDBY if policy.request.standby else State.WAITING
    if policy.request.is_whole_block:
        policy.goal.open_for = policy.initial
    elif event.record_now:
        # Nobody knows yet whether the job has steps, so a warm-up window records it from the start.
        policy.goal.flush, policy.goal.open_warm_up = policy.request.standby, True


def ended(policy: Policy, event: events.Ended) -> None:
    end_last_call(policy, event.usage)
    policy.retire_triggered()
    if policy.triggered is not None:
        policy.triggered.end(event.reason)
    policy.goal = Goal(force_close=event.reason, stay_closed=True, end=True)


def thread_ended(policy: Policy, event: events.ThreadEnded) -> None:
    if policy.has_window_here():
        end_last_call(policy, event.usage)
        policy.goal = Goal(force_close=Reason.END, stay_closed=True)


def forked(policy: Policy, event: events.Forked) -> None:
    policy.window, policy.goal, policy.next_step = None, Goal(), None
    policy.orders.append(orders.Abandon())
    policy.stop()


def helper_found(policy: Policy, event: events.HelperFound) -> None:
    policy.is_helper = True
    if policy.window is not None and policy.window.start_ns is None:
        policy.window = None
    elif policy.window is not None:
        policy.window.close_for(Reason.HELPER)
