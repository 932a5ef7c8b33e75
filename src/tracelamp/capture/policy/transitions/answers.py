"""What came of an order."""

from collections.abc import Sequence

from tracelamp.capture.policy import events, orders
from tracelamp.capture.policy.budget import Usage
from tracelamp.capture.policy.retention import LOSSES
from tracelamp.capture.policy.state import Goal, Policy
from tracelamp.capture.policy.window import WindowState
from tracelamp.common.lifecycle import Reason, State
from tracelamp.common.runfolder import Note, add_note


def opened(policy: Policy, event: events.Opened) -> None:
    window = policy.window
    assert window is not None
    window.start_ns = event.start_ns
    policy.ready_ns = max(policy.ready_ns, event.start_ns)
    policy.entered = orders.Enter(policy.state, policy.steps.source)
    policy.goal.tried_pauses = False
    if not window.is_warm_up:
        policy.opens_on = None
        window.plan.window_opened(policy.now_ns)


def unsafe(policy: Policy, event: events.Unsafe) -> None:
    if policy.window is not None and policy.window.start_ns is None:
        policy.window = None


def pauses_set(policy: Policy, event: events.PausesSet) -> None:
    window = policy.window
    assert window is not None
    window.suspended_since_ns, window.has_pending_switch = event.suspended_since_ns, not event.is_complete
    policy.ready_ns = policy.now_ns
    if window.has_pending_switch:
        policy.interrupt(window.thread)


def closed(policy: Policy, event: events.Closed) -> None:
    window = policy.window
    assert window is not None and window.closing is not None
    plan, reason = window.plan, window.closing
    policy.is_helper |= event.is_helper
    note = _charge(policy, window, reason, event.usage)
    is_worth_saving = (window.steps or note or event.findings) or policy.saved.keeps_one_with_no_steps(
        reason, event.usage.busy_ns, is_warm_up=window.is_warm_up
    )
    if is_worth_saving and reason is not Reason.CANCEL and not policy.is_helper:
        window.is_being_saved = True
        policy.orders += [note] if note else []
        policy.orders.append(orders.Save(window.is_warm_up, reason, plan.trigger, plan.capture))
    else:
        policy.orders.append(orders.Discard())
        _window_is_gone(policy, window, event.findings)


def _charge(policy: Policy, window: WindowState, reason: Reason, usage: Usage) -> orders.NoteOnWindow | None:
    """Charges a closed window to its plan. Returns the finding that explains an early end."""
    plan, stage = window.plan, policy.stage
    if not window.is_warm_up:
        # The window that follows one of these goes on with the same budget.
        plan.spend(stage, usage.share(plan.request) if reason in (Reason.PAUSE, Reason.THREAD) else 0)
        if reason in (Reason.BUDGET, Reason.OVERFLOW, Reason.OTHER_PROFILER) or plan.budget_used(stage) >= 1:
            plan.finish_stage(stage)
    if reason is Reason.BUDGET or plan.budget_used(stage) >= 1:
        return orders.NoteOnWindow("budget-reached", usage.nearer_budget(plan.request))
    if reason is Reason.OTHER_PROFILER:
        return orders.NoteOnWindow("other-profiler-active")
    if reason is Reason.PAUSE and policy.is_suspended:
        return orders.NoteOnWindow("paused", "the window was closed for a long pause")
    return None


def saved(policy: Policy, event: events.Saved) -> None:
    window = policy.window
    assert window is not None
    if event.entry is not None:
        window.plan.windows.append(event.entry.folder)
        is_whole = not any(note.code in LOSSES for note in event.findings)
        rotated = policy.saved.add(event.entry, is_whole=is_whole)
        policy.orders += [orders.NoteOnRun("windows-rotated")] * rotated
        policy.orders.append(orders.ListWindows(policy.saved.entries))
    _window_is_gone(policy, window, event.findings)


def _window_is_gone(policy: Policy, window: WindowState, findings: Sequence[Note]) -> None:
    goal = policy.goal
    for note in findings:
        if note.code in LOSSES:
            add_note(window.plan.faults, note.code, note.detail)
    policy.between_windows = State.WAITING if window.is_warm_up else State.STANDBY
    policy.window, goal.force_close, goal.flush = None, None, True
    if window.closing is Reason.RENEW and window.is_warm_up:
        goal.open_warm_up = True
    elif window.closing is Reason.RENEW:
        goal.open_for = goal.open_for or window.plan
    elif window.closing is Reason.PAUSE and policy.is_suspended:
        policy.opens_on = window.thread


def flushed(policy: Policy, event: events.Flushed) -> None:
    policy.ready_ns = policy.now_ns


def aborted(policy: Policy, event: events.Aborted) -> None:
    window = policy.window
    policy.goal, policy.next_step, policy.entered = Goal(stay_closed=True), None, None
    if window is not None and event.window_is_open:
        window.start_ns = window.start_ns or policy.now_ns
    elif window is not None and window.start_ns is not None:
        _window_is_gone(policy, window, ())
    else:
        policy.window = None
