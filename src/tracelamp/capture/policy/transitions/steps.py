"""What the beginning and the end of each step do to the plans and to the window."""

from dataclasses import replace

from tracelamp.capture.policy import events, orders
from tracelamp.capture.policy.budget import Usage
from tracelamp.capture.policy.orders import LogStep
from tracelamp.capture.policy.plan import Plan
from tracelamp.capture.policy.reconcile import reconcile
from tracelamp.capture.policy.state import Goal, Policy
from tracelamp.capture.policy.steps import OpenStep, Source
from tracelamp.capture.policy.triggers import displaces
from tracelamp.capture.policy.window import WindowState
from tracelamp.common.lifecycle import Reason, State
from tracelamp.common.runfolder import StepRecord
from tracelamp.common.stages import UNLABELLED, Label

WARM_UP_STEPS = 2


def source_changed(policy: Policy, event: events.SourceChanged) -> None:
    """The steps counted so far were not steps after all, so the plans start over."""
    source, window, is_block = event.source, policy.window, policy.request.is_whole_block
    if source <= policy.steps.source:
        return
    policy.steps.restart(source)
    policy.orders.append(orders.ForgetSteps())
    _restart_plans(policy, source)
    if window is not None:
        window.steps = []
    if not is_block:
        _demote_to_warm_up(policy)
    skip = policy.initial.request.skip
    policy.goal.open_warm_up = skip > (WARM_UP_STEPS if source.marks_updates else 0)
    if source.marks_updates:
        # The first step is already over. It is taken to have begun with the window, or with the work.
        opened_ns = (window.start_ns if window else policy.work_began_ns) or policy.now_ns
        start_ns = opened_ns if is_block else max(opened_ns, policy.work_began_ns or 0)
        policy.steps.open = OpenStep(start_ns, UNLABELLED, policy.thread)
        if window is not None and skip == 0:
            window.is_warm_up = False


def graph_captured(policy: Policy, event: events.GraphCaptured) -> None:
    """A step that began as an update ended has held only set-up so far."""
    step = policy.steps.open
    if step is not None and step.thread == policy.thread and policy.steps.source.marks_updates:
        step.start_ns = policy.now_ns


def replays_began(policy: Policy, event: events.ReplaysBegan) -> None:
    """Unless the user chose the steps, the profile is to show replays and not the warm-up before them."""
    request, initial = policy.request, policy.initial
    if not initial.recorded or request.is_whole_block or policy.steps.source >= Source.FRAMEWORK:
        return
    if request.has_default_steps and initial.ended_by is None and policy.triggered is None:
        initial.restart(by_stage=False)
        _demote_to_warm_up(policy)
    else:
        policy.orders.append(orders.NoteOnRun("steps-before-graph"))


def _demote_to_warm_up(policy: Policy) -> None:
    policy.saved.demote_to_warm_up()
    policy.orders.append(orders.ListWindows(policy.saved.entries))
    if policy.initial.ended_by is None and policy.triggered is None:
        policy.between_windows = State.WAITING
        if policy.window is not None:
            policy.window.is_warm_up = True


def _restart_plans(policy: Policy, source: Source) -> None:
    request, initial = policy.request, policy.initial
    was_over = initial.is_over((), policy.now_ns)
    # Left to its defaults, a run of a language model shows both of its stages.
    is_by_stage = source is Source.GENERATION and request.has_default_steps
    initial.request = replace(request, by_stage=True, skip=0) if is_by_stage else request
    initial.restart(by_stage=source is Source.FRAMEWORK)
    if was_over and request.is_whole_block:
        initial.finish_stage(None)
    if policy.triggered is not None:
        policy.triggered.restart(by_stage=False)
        policy.triggered.first_step = 0


def step(policy: Policy, event: events.Step) -> None:
    if event.source is not policy.steps.source:
        return
    if event.ends and policy.steps.open is not None:
        _end_step(policy, policy.steps.open, event.usage)
    if event.begins:
        policy.next_step = OpenStep(policy.now_ns, event.label, policy.thread)
    elif event.ends and policy.window is not None:
        _leave_no_window_on_a_worker(policy, policy.window)


def begin(policy: Policy, step: OpenStep) -> None:
    steps, now_ns, label = policy.steps, policy.now_ns, step.label
    policy.next_step = None
    for rule in policy.rules:
        is_free = policy.triggered is None or displaces(rule.trigger, policy.triggered.trigger)
        if is_free and rule.fires(steps, now_ns, policy.window is not None):
            policy.trigger(Plan(replace(policy.request, skip=0), rule.trigger, now_ns))
    if step.start_ns < policy.ready_ns:
        step.start_ns = policy.ready_ns
    plan, window = policy.triggered or policy.initial, policy.window
    is_wanted = not plan.is_spent and plan.wants(steps.finished, label, now_ns)
    if window is None and not is_wanted:
        steps.open = step
        return
    policy.goal = Goal(open_for=plan if is_wanted else None, step=step, step_is_wanted=is_wanted)
    if window is not None and window.is_warm_up:
        if is_wanted:
            window.close_for(Reason.STEPS)
    elif window is not None:
        # A server's stages interleave, so its window stays open for those that are yet to come.
        stays_open = is_wanted or (plan.is_serving and not plan.is_over(steps.stages, now_ns))
        if window.plan is plan and stays_open:
            window.is_skipping = not is_wanted
        else:
            window.close_for(Reason.STEPS)
    reconcile(policy)


def _end_step(policy: Policy, opened: OpenStep, usage: Usage | None) -> None:
    steps, window = policy.steps, policy.window
    number, recorded = steps.finished, False
    steps.end(opened, policy.now_ns, window is not None)
    if window is not None and window.thread != opened.thread:
        policy.orders.append(orders.NoteOnWindow("other-thread-missed", "some steps ran on it"))
    elif window is not None:
        recorded = window.add(StepRecord(number, opened.start_ns, policy.now_ns, *opened.label))
    policy.orders.append(LogStep(number, steps.last_ns, opened.label.stage, recorded))
    if steps.last_exceeded_ns is not None:
        policy.orders.append(orders.LogSlowStep(opened, number, steps.last_ns, steps.last_exceeded_ns))
    if window is not None or policy.triggered is not None or not policy.initial.is_spent:
        counts_for = window.plan if window is not None and recorded and not window.is_warm_up else None
        policy.initial.count(opened.label, policy.now_ns, recorded=counts_for is policy.initial)
        if policy.triggered is not None:
            policy.triggered.count(opened.label, policy.now_ns, recorded=counts_for is policy.triggered)
        if window is not None and _is_complete(policy, window, opened.label, usage):
            window.close_for(Reason.STEPS)


def _is_complete(policy: Policy, window: WindowState, label: Label, usage: Usage | None) -> bool:
    plan, finished = window.plan, policy.steps.finished
    if window.is_warm_up:
        # Where the skip allows, one step runs unrecorded, to recover from saving this window.
        return finished >= min(WARM_UP_STEPS, plan.request.skip - 1)
    if plan.request.flexible and usage is not None and not window.has_room_for_a_step(usage):
        plan.finish_stage(label.stage)
    is_over = plan.is_over(policy.steps.stages, policy.now_ns)
    return is_over or not (plan.is_serving or plan.wants(finished, label, policy.now_ns))


def _leave_no_window_on_a_worker(policy: Policy, window: WindowState) -> None:
    """Only its own thread can close a window, and a server's worker may now wait for good."""
    plan, is_on_a_worker = window.plan, window.thread == policy.thread != policy.main_thread
    if (
        is_on_a_worker
        and (plan.is_serving or plan.capture)
        and not (window.is_warm_up or plan.is_the_whole_block)
    ):
        window.close_for(Reason.THREAD)


def end_last_call(policy: Policy, usage: Usage | None) -> None:
    """A module's call or a graph's replay is a step until the next one, which will not come."""
    if policy.steps.source in (Source.GRAPH, Source.MODULE) and policy.steps.open is not None:
        _end_step(policy, policy.steps.open, usage)


def memory_grew(policy: Policy, event: events.MemoryGrew) -> None:
    """The steps that the job asked for go first."""
    policy.steps.memory_grows = policy.initial.is_over(policy.steps.stages, policy.now_ns)


def step_cancelled(policy: Policy, event: events.StepCancelled) -> None:
    if policy.steps.source is Source.FRAMEWORK:
        policy.steps.open = None


def model_returned(policy: Policy, event: events.ModelReturned) -> None:
    """A client that waits for a capture must not have to wait for the worker's next call."""
    window = policy.window
    if window and window.plan.capture and policy.has_window_here() and policy.steps.source is Source.MODULE:
        end_last_call(policy, event.usage)
        _leave_no_window_on_a_worker(policy, window)
