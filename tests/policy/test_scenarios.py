"""Each deadline, budget and trigger, to the millisecond of a fake clock."""

import pytest
from policy.simulation import MAIN, OURS, WORKER, Job

from tracelamp.capture.policy import events, orders
from tracelamp.capture.policy.steps import Source
from tracelamp.common.lifecycle import Reason, State
from tracelamp.common.stages import Label


def endings(job):
    return [entry.ended_by for entry in job.listed]


# Warm-up.


def test_the_warm_up_window_covers_two_steps_and_goes_when_the_real_one_is_saved():
    job = Job()
    job.updates(4)
    assert [(entry.warm_up, entry.steps) for entry in job.listed] == [(True, [0, 1])]
    job.updates(6)
    assert [(entry.warm_up, entry.steps) for entry in job.listed] == [(False, [3, 4, 5, 6, 7])]
    assert job.state is State.STANDBY


def test_a_better_source_of_steps_starts_the_request_over():
    job = Job(skip=1, steps=2)
    job.updates(6, Source.MODULE)
    assert job.recorded == [[1, 2]]
    job.updates(1)
    assert job.recorded == []
    job.updates(4)
    job.mark(Source.MODULE)
    assert ([entry.steps for entry in job.listed], len(job.log)) == ([[1, 2]], 5)


def test_replays_start_the_default_request_over_and_no_other():
    default, asked = Job(), Job(skip=1, steps=2)
    for job in (default, asked):
        job.updates(11)
        job.send(events.ReplaysBegan())
        job.updates(9)
    assert (default.recorded, default.findings) == ([[14, 15, 16, 17, 18]], [])
    assert (asked.recorded, asked.findings) == ([[1, 2]], ["steps-before-graph"])


def test_a_graphs_capture_is_in_no_step():
    job = Job(skip=5, steps=1)
    job.updates(3)
    job.wait(40)
    job.send(events.GraphCaptured())
    job.updates(1, ms=10)
    assert job.log[-1].duration_ns == 10 * 10**6


@pytest.mark.parametrize(("ms", "kept"), [(99, []), (100, ["renew"])])
def test_the_warm_up_window_is_closed_over_an_import_and_kept_only_if_it_saw_work(ms, kept):
    job = Job()
    job.wait(ms)
    job.send(events.BackendsChanging())
    assert (job.window, endings(job)) == (None, kept)
    job.send(events.BackendsChanged())
    assert job.state is State.WARM_UP


@pytest.mark.parametrize(
    ("request_", "event", "thread"),
    [({}, events.DeviceAppeared(), WORKER), ({"whole_block": True}, events.BackendsChanged(), MAIN)],
)
def test_a_window_is_renewed_for_a_new_device_or_framework(request_, event, thread):
    job = Job(**request_)
    first, state = job.window, job.state
    job.send(event, thread)
    job.reach_safe_points()
    assert job.window is not first and (job.window.thread, job.state) == (MAIN, state)


def test_a_warm_up_window_never_opens_on_a_passing_thread():
    job = Job(record_now=False)
    job.send(events.WorkBegan(window_lacks_backend=True), WORKER)
    assert job.window is None


# Budgets.


@pytest.mark.parametrize(("mb", "budget"), [(0, "20 s"), (256, "about 256 MB")])
def test_a_window_with_no_steps_ends_at_its_budget(mb, budget):
    job = Job(whole_block=True)
    job.wait(19_900)
    assert job.window is not None
    job.wait(50, mb)
    job.wait(50)
    assert [(note.code, note.detail) for note in job.files["window-0"].notes] == [("budget-reached", budget)]
    job.steps(3)
    assert job.window is None


@pytest.mark.parametrize("is_in_a_step", [True, False])
def test_a_worker_that_runs_no_traced_line_closes_its_window_at_its_next_step(is_in_a_step):
    job = Job(skip=0, steps=100, max_mb=10)
    job.step(thread=WORKER)
    if is_in_a_step:
        job.mark(thread=WORKER)
    job.blocked.add(WORKER)
    job.wait(100, mb=11)
    assert job.window is not None
    job.mark(thread=WORKER)
    assert (job.window, endings(job), job.findings) == (None, ["budget"], ["budget-reached"])


@pytest.mark.parametrize(
    ("asked", "recorded", "found"), [({}, [3, 4], []), ({"steps": 5}, [3, 4], ["budget-reached"])]
)
def test_only_a_default_count_shrinks_quietly_to_fit_the_budget(asked, recorded, found):
    job = Job(max_seconds=20, **asked)
    job.updates(10, ms=7000)
    assert (job.recorded, job.findings) == ([recorded], found)


def test_windows_on_both_sides_of_a_long_pause_share_one_budget():
    job = Job(whole_block=True, max_seconds=10)
    job.wait(6000)
    job.pause()
    job.wait(31_000)
    job.resume()
    job.wait(3900)
    assert job.window is not None
    job.wait(100)
    assert endings(job) == ["pause", "budget"]


def test_nothing_opens_or_closes_inside_backward():
    job = Job(skip=0, steps=1)
    job.mark()
    job.is_safe = False
    job.updates(3, Source.EXPLICIT)
    assert job.window is not None
    job.is_safe = True
    job.reach_safe_points()
    assert job.recorded == [[0]] and job.orders(orders.Close)[-1].at_last_step


# Pauses.


def test_steps_that_are_paused_throughout_are_passed_over():
    job = Job(skip=1, steps=3)
    for number in range(9):
        (job.pause if number in (2, 3) else job.resume)()
        job.step()
    assert job.recorded == [[1, 4, 5]]


@pytest.mark.parametrize(("ms", "recorded"), [(1900, [[0, 2]]), (2100, [[0], [2]])])
def test_a_pause_of_two_seconds_closes_the_window_at_the_next_step(ms, recorded):
    job = Job(whole_block=True)
    job.step()
    job.pause()
    job.wait(ms)
    job.mark(begin=True)
    job.mark(begin=True)
    job.wait(5)
    job.resume()
    job.wait(5)
    job.mark(begin=False)
    job.end()
    assert job.recorded == recorded


def test_inside_a_step_a_pause_may_last_thirty_seconds():
    job = Job(whole_block=True)
    job.mark()
    job.pause(thread=OURS)
    job.wait(29_900)
    assert job.window is not None
    job.wait(200)
    assert (job.window, job.findings) == (None, ["paused"])
    job.resume(thread=OURS)
    assert job.window.thread == MAIN


def test_a_resume_inside_backward_waits_for_a_safe_point():
    job = Job(whole_block=True)
    job.pause()
    job.is_safe = False
    job.resume()
    assert job.window.paused
    job.is_safe = True
    job.mark()
    assert not job.window.paused


def test_an_idle_server_is_paused_and_a_quiet_one_saves_its_window():
    job = Job(by_stage=True, steps=3)
    job.step("prefill")
    job.step("decode")
    job.wait(50)
    assert not job.window.paused
    job.wait(50)
    assert job.window.suspended_since_ns and not job.orders(orders.SetPauses)[-1].asked
    job.wait(2050)
    assert job.recorded == [[0, 1]] and job.orders(orders.Interrupt)[-1].wake
    job.step("decode")
    job.end()
    assert (job.recorded, job.findings) == ([[0, 1], [2]], [])


# Triggers.


@pytest.mark.parametrize(
    ("limit", "kept"),
    [({}, [[21, 22], [31, 32], [41, 42]]), ({"keep": 1}, [[41, 42]]), ({"keep_mb": 0.5}, [[41, 42]])],
)
def test_every_keeps_the_last_windows(limit, kept):
    job = Job(every=10, skip=1, steps=2, **limit)
    job.steps(48, mb=1)
    assert (job.recorded, job.findings) == (kept, ["windows-rotated"] * (5 - len(kept)))


def test_a_slow_step_is_followed_by_a_window_and_a_cool_down_that_a_worse_one_ends():
    job, slow = (
        Job(standby=True, on_slow=3, steps=2, cool_down=10),
        {20: 300, 25: 300, 30: 599, 35: 600, 90: 300},
    )
    for number in range(95):
        job.step(ms=slow.get(number, 2))
        job.wait(10_000 * (number == 80))
    assert (job.slow, job.recorded) == (list(slow), [[21, 22], [36, 37], [91, 92]])


@pytest.mark.parametrize(
    ("usual_ms", "ms", "slow"), [(1, 21, []), (1, 22, [10]), (100, 300, []), (100, 301, [10])]
)
def test_slow_is_a_multiple_of_the_stages_usual_time_and_20_ms_more(usual_ms, ms, slow):
    job = Job(standby=True, on_slow=3)
    job.steps(5, "decode", ms=usual_ms)
    job.steps(5, "prefill", ms=1000)
    job.step("decode", ms=ms)
    assert job.slow == slow


def test_a_capture_displaces_a_trigger_and_is_never_rotated():
    job = Job(standby=True, every=4, steps=3, keep=1)
    job.steps(5)
    job.capture(steps=2)
    job.steps(20)
    assert [(entry.trigger, entry.steps) for entry in job.listed] == [
        ("capture", [5, 6]),
        ("every", [20, 21, 22]),
    ]


def test_stop_ends_the_request_and_the_triggers():
    job = Job(skip=0, steps=3, every=4)
    job.steps(2)
    job.send(events.StopAsked(None), OURS)
    job.wait(50)
    job.steps(20)
    assert (job.recorded, endings(job), job.state) == ([[0, 1]], ["stop"], State.STANDBY)


# Captures.


def test_refusals():
    assert Job(whole_block=True).capture(steps=1) == "capturing"
    job = Job(standby=True)
    job.pause()
    assert job.capture(steps=1) == "paused"
    job.resume()
    job.updates(3)
    assert job.capture(steps=1, first_step=3) == "late"
    plan = job.capture(steps=2, first_step=5)
    assert job.capture(steps=1) == "capturing"
    job.updates(9)
    assert (job.recorded, plan.ended_by, plan.windows) == ([[5, 6]], Reason.STEPS, ["window-0"])


def test_a_capture_lapses_if_no_step_begins():
    job = Job(standby=True)
    plan = job.capture(steps=1, wait_seconds=3)
    job.wait(3000)
    assert plan.ended_by is None
    job.wait(50)
    assert (plan.ended_by, job.policy.triggered, job.listed) == (Reason.NO_STEPS, None, [])


def test_a_capture_of_a_server_gives_up_after_ten_quiet_seconds():
    job = Job(standby=True)
    plan = job.capture(steps=5, by_stage=True)
    job.step("decode")
    job.wait(9950)
    assert plan.ended_by is None
    job.wait(50)
    assert (plan.ended_by, job.recorded, job.policy.triggered) == (Reason.QUIET, [[0]], None)


def test_a_timed_capture_of_a_job_with_no_steps_opens_on_the_main_thread():
    job = Job(standby=True)
    job.capture(seconds=2)
    job.wait(500)
    assert job.window is None
    job.wait(50)
    assert job.window.thread == MAIN
    job.wait(2050)
    assert (endings(job), job.policy.triggered) == (["seconds"], None)


@pytest.mark.parametrize(("ms", "recorded", "ending"), [(1500, [0], "steps"), (2500, [], "seconds")])
def test_a_timed_capture_waits_a_second_for_its_last_step(ms, recorded, ending):
    job = Job(standby=True)
    job.capture(seconds=1)
    job.step(ms=ms)
    assert (job.recorded, endings(job)) == ([recorded], [ending])


@pytest.mark.parametrize(("discard", "recorded"), [(False, [[0]]), (True, [])])
def test_a_client_ends_only_its_own_capture(discard, recorded):
    job = Job(standby=True)
    job.capture(steps=9)
    job.step()
    job.send(events.StopAsked("another", discard), OURS)
    job.wait(50)
    assert job.window is not None
    job.send(events.StopAsked("1", discard), OURS)
    job.wait(50)
    assert (job.recorded, job.policy.triggered) == (recorded, None)


def test_a_capture_hears_that_its_window_could_not_be_saved():
    job = Job(standby=True)
    plan, job.disk_is_full = job.capture(steps=1), True
    job.step()
    assert (plan.windows, [fault.detail for fault in plan.faults]) == ([], ["disk full"])


# Threads, signals and processes.


@pytest.mark.parametrize("threads", [[WORKER] * 3, [WORKER, 4, 5]])
def test_no_window_is_left_on_a_servers_worker(threads):
    job = Job(by_stage=True, steps=3)
    for stage, thread in zip(["prefill", "decode", "decode"], threads, strict=True):
        job.step(stage, thread=thread)
        assert job.window is None
    assert (job.recorded, job.findings) == ([[0], [1], [2]], [])


def test_a_workers_model_call_ends_its_step_for_a_capture():
    job = Job(standby=True)
    plan = job.capture(steps=1)
    job.mark(Source.MODULE, thread=WORKER)
    job.wait(5)
    job.send(events.ModelReturned(), WORKER)
    assert (job.recorded, plan.ended_by) == ([[0]], Reason.STEPS)


def test_a_job_waits_only_once_for_a_thread_that_never_answers():
    job = Job(skip=1, steps=5)
    job.blocked.add(MAIN)
    for _ in range(4):
        job.mark(Source.GENERATION, label=Label("decode"), thread=WORKER)
    assert len(job.orders(orders.AwaitClose)) == 1


@pytest.mark.parametrize(("blocked", "found"), [((), []), ([WORKER], ["window-lost"])])
def test_sigterm_has_a_workers_window_saved(blocked, found):
    job = Job(skip=0, steps=9)
    job.steps(2, thread=WORKER)
    job.blocked.update(blocked)
    job.end(Reason.SIGTERM)
    assert (job.recorded, endings(job)[-1], job.findings) == ([[0, 1]], "SIGTERM", found)


def test_the_jobs_own_profiler_wins_for_good():
    job = Job(skip=0, steps=9)
    job.steps(2)
    job.is_safe = False
    job.send(events.OtherProfilerStarting())
    job.is_safe = True
    job.steps(2)
    assert (job.recorded, job.findings, job.window) == ([[0, 1]], ["other-profiler-active"], None)


def test_a_swap_cuts_the_window_and_the_next_step_opens_another():
    job = Job(skip=0, steps=2)
    job.step()
    job.send(events.TensorsSwapping())
    job.steps(3)
    assert (job.recorded, job.findings) == ([[0], [1]], ["window-cut"])


def test_a_forked_child_saves_nothing():
    job = Job(whole_block=True)
    given = job.send(events.Forked())
    job.step()
    job.end()
    assert [type(order) for order in given] == [orders.Abandon, orders.Enter]
    assert (job.state, job.files, job.orders(orders.Finish)) == (State.STOPPED, {}, [])


@pytest.mark.parametrize(
    "found_by", [events.HelperFound(), events.BackendsChanging(), events.Ended(Reason.END)]
)
def test_a_helper_process_leaves_nothing(found_by):
    job = Job()
    job.wait(200)
    job.is_helper = True
    job.send(found_by)
    assert (job.state, job.files, len(job.orders(orders.Erase))) == (State.STOPPED, {}, 1)


def test_after_ctrl_c_in_a_save_the_next_window_works():
    job = Job(standby=True, every=2, steps=1)
    job.ctrl_c_at = orders.Save
    job.steps(5)
    assert (job.recorded, job.state) == ([[4]], State.STANDBY)


def test_a_second_loop_goes_on_with_the_counts_of_the_first():
    job = Job(skip=1, steps=1)
    for stage in ("train", "test"):
        for _ in range(3):
            job.mark(Source.FRAMEWORK, label=Label(stage))
            job.wait(5)
        job.mark(Source.FRAMEWORK, begin=False)
        job.end()
        job.send(events.Started(MAIN, record_now=True))
    assert job.recorded == [[1], [4]]
