"""What holds for any request, and any order of events on any thread."""

import subprocess
import sys

from hypothesis import given, settings
from hypothesis import strategies as st
from policy.simulation import MAIN, OURS, WORKER, Job

from tracelamp.capture.policy import events, orders
from tracelamp.capture.policy.machine import TRANSITIONS, handle
from tracelamp.capture.policy.state import Policy
from tracelamp.capture.policy.steps import Source
from tracelamp.common.lifecycle import Reason, State, Trigger
from tracelamp.common.stages import Label

REQUESTS = [
    {},
    {"whole_block": True},
    {"whole_block": True, "max_seconds": 1},
    {"skip": 0, "steps": 2},
    {"skip": 3, "steps": 1},
    {"standby": True},
    {"standby": True, "on_slow": 2, "steps": 2},
    {"skip": 1, "steps": 1, "every": 2, "keep": 2},
    {"by_stage": True, "steps": 2},
    {"record_now": False},
]
CAPTURES = [{"steps": 1}, {"steps": 3}, {"by_stage": True, "steps": 1}, {"seconds": 1}]
SIGNALS = [
    events.BackendsChanging(),
    events.BackendsChanged(),
    events.DeviceAppeared(),
    events.CollectorFull(),
    events.GraphCaptured(),
    events.ReplaysBegan(),
    events.TensorsSwapping(),
    events.OtherProfilerStarting(),
    events.StepCancelled(),
    events.ModelReturned(),
    events.ThreadEnded(),
    events.WorkBegan(window_lacks_backend=True),
]


def _set(job, name, value):
    setattr(job, name, value)


def _mark(job, source, stage, begin, thread):
    job.wait(1, mb=20)
    job.mark(source, begin=begin, label=Label(stage), thread=thread)


def _capture(job, request):
    job.capture(**request)


def _stop(job, is_only_the_capture, discard):
    job.send(events.StopAsked(str(job.captures) if is_only_the_capture else None, discard), OURS)


THREADS, FLAGS = (MAIN, MAIN, WORKER), (True, False)
# By kind, so that each kind comes about as often as it is listed. One draw a move keeps the search quick.
KINDS = [
    *[
        [(_mark, source, stage, begin, thread) for stage in stages for begin in FLAGS for thread in THREADS]
        for source, stages in [
            (Source.MODULE, [None]),
            (Source.GENERATION, ["prefill", "decode", "idle"]),
            (Source.OPTIMIZER, [None]),
            (Source.FRAMEWORK, ["train", "validation"]),
        ]
    ],
    [(Job.updates, count) for count in (1, 3, 8)],
    [(Job.wait, ms) for ms in (60, 700, 2500, 31_000)],
    [
        (change, activities, thread)
        for change in (Job.pause, Job.resume, Job.resume)
        for activities in (["ops"], ["ops", "device", "python"])
        for thread in (MAIN, OURS)
    ],
    [(_capture, request) for request in CAPTURES]
    + [(_stop, only, discard) for only in FLAGS for discard in FLAGS],
    [(Job.send, signal, thread) for signal in SIGNALS for thread in THREADS],
    [(_set, "is_safe", value) for value in (False, True, True)]
    + [(_set, "disk_is_full", value) for value in FLAGS]
    + [(_set, "ctrl_c_at", kind) for kind in (orders.Open, orders.Close, orders.Save, orders.Enter)],
]
MOVES = [move for kind in KINDS for move in kind * (120 // len(kind))]
scripts = st.lists(st.sampled_from(MOVES), min_size=10, max_size=40)


def play(request, script):
    job = Job(**request)
    for move, *arguments in script:
        move(job, *arguments)
        job.reach_safe_points()
        yield job


@settings(max_examples=200)
@given(st.sampled_from(REQUESTS), scripts)
def test_the_runtime_is_never_misused_and_the_end_leaves_nothing_open(request_, script):
    for job in play(request_, script):
        policy, window = job.policy, job.window
        assert job.state is policy.state
        assert (window is not None) == (job.state in (State.WARM_UP, State.RECORDING))
        assert window is None or window.paused >= policy.paused
        if window is not None and job.is_safe:
            assert policy.window.closing is None and not policy.window.has_pending_switch
        assert [step.number for step in job.log] == list(range(policy.steps.finished))
        for plan in (policy.initial, *policy.captures):
            assert plan.request.steps is None or max(plan.recorded.values(), default=0) <= plan.request.steps
    job.ctrl_c_at = None
    job.end()
    assert (job.state, job.window, policy.triggered) == (State.STOPPED, None, None)
    assert len(job.orders(orders.Finish)) == 1
    assert all(plan.ended_by for plan in policy.captures)
    assert all(entry.ended_by != Reason.CANCEL for entry in job.listed)
    assert not any(
        job.send(event)
        for event in (*SIGNALS, events.Step(policy.steps.source, True, True), events.Ended(Reason.END))
    )


@settings(max_examples=40)
@given(st.sampled_from(REQUESTS), scripts)
def test_no_window_outlives_its_time_budget(request_, script):
    *_, job = play(request_, script)
    job.is_safe, job.ctrl_c_at = True, None
    for _ in range(2):  # A timed capture may open its own window only now.
        job.wait(400_000)
    assert job.window is None


@settings(max_examples=30)
@given(st.sampled_from(REQUESTS), scripts)
def test_the_same_events_give_the_same_orders(request_, script):
    *_, job = play(request_, script)
    again = Policy(job.policy.request)
    replayed = [order for entry in job.history for order in handle(again, *entry)]
    assert [order if hasattr(order, "__dataclass_fields__") else type(order) for order in replayed] == [
        order if hasattr(order, "__dataclass_fields__") else type(order) for order in job.given
    ]


@given(
    st.integers(0, 6), st.integers(1, 4), st.integers(1, 12), st.sampled_from([MAIN, WORKER]), st.booleans()
)
def test_skip_and_steps_choose_exactly_those_steps(skip, steps, total, thread, explicit):
    job = Job(skip=skip, steps=steps)
    job.steps(total, thread=thread) if explicit else job.updates(total)
    job.end()
    wanted = list(range(total))[skip : skip + steps]
    assert [step for window in job.recorded for step in window] == wanted
    assert not wanted or not any(entry.warm_up for entry in job.listed)


@settings(max_examples=50)
@given(st.lists(st.sampled_from(["prefill", "decode", "idle"]), max_size=15), st.integers(1, 3))
def test_by_stage_takes_the_first_steps_of_each_in_one_window(stages, steps):
    job = Job(by_stage=True, steps=steps)
    for stage in stages:
        job.step(stage)
    job.end()
    wanted = [at for at, stage in enumerate(stages) if stage != "idle" and stages[:at].count(stage) < steps]
    assert list(filter(None, job.recorded)) == ([wanted] if wanted else [])


def test_our_own_work_is_in_no_step():
    job = Job(skip=1, steps=1, every=2)
    job.updates(9, ms=10)
    assert {step.duration_ns for step in job.log} == {10 * 10**6}


def test_every_event_has_a_transition():
    assert {kind.__name__ for kind in events.Event.__subclasses__()} == {
        kind.__name__ for kind in TRANSITIONS
    }


def test_stored_values_are_the_released_ones():
    assert {state.value for state in State} == {
        "idle",
        "warm-up",
        "waiting",
        "recording",
        "standby",
        "stopped",
    }
    assert {trigger.value for trigger in Trigger} >= {"start", "every", "slow", "capture"}
    assert {reason.value for reason in Reason} >= {
        *"steps seconds budget pause thread renew swap stop cancel quiet end exception SIGTERM".split(),
        *("other profiler", "no steps"),
    }


def test_the_policy_loads_no_framework_and_none_of_the_runtime():
    listing = "import sys, tracelamp.capture.policy.machine; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    assert not {"torch", "jax", "numpy", "tracelamp.capture.runtime"} & set(loaded)
