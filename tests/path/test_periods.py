"""Periods, steps where none are marked, and idle time, in traces small enough to work out by hand."""

import pytest
from support import cli, cli_json, event, findings, frame, kernel, launch, load, op, step, times, write

import tracelamp


def mark(name, ts, dur):
    return event("user_annotation", name, ts, dur)


def matmul(correlation, ts, begins, dur, name="gemm"):
    return [op("aten::mm", ts, 5), launch(correlation, ts + 1), kernel(name, correlation, begins, dur)]


def periods(run):
    return [(at["period_ns"] // 1000, at["busy_ns"] // 1000) for at in run.report()["ranks"][0]["steps"]]


def parts(run):
    return {name: time // 1000 for name, time in run.report()["breakdown"]["parts"].items() if time}


def test_a_period_runs_from_completion_to_completion(tmp_path):
    events = [at for n in range(3) for at in (step(n, 20 * n, 20), *matmul(n, 20 * n, 10 + 100 * n, 100))]
    run = load(tmp_path, events)
    assert periods(run) == [(110, 100), (100, 100), (100, 100)]
    assert run.sql("SELECT duration_ns, period_ns FROM steps").rows()[1] == (20_000, 100_000)


def test_work_from_before_the_window_is_in_no_period(tmp_path):
    run = load(tmp_path, [step(0, 0, 20), *matmul(5, 0, 9000, 1000)])
    assert (periods(run), parts(run)) == ([(1000, 1000)], {"compute": 1000})
    assert findings(run, "info")["unrecorded-work"] == 1


@pytest.mark.parametrize(("begins", "period", "is_behind"), [(33_000, 34_000, False), (90_000, 1000, True)])
def test_loading_code_that_was_just_compiled_is_not_earlier_work(tmp_path, begins, period, is_behind):
    compiling = mark("_compile.compile_inner (dynamo_timed)", 10, 29_000)
    run = load(tmp_path, [step(0, 0, 30_020), compiling, *matmul(5, 30_000, begins, 1000)])
    assert periods(run) == [(period, 1000)]
    assert ("unrecorded-work" in findings(run, "info")) == is_behind


def test_starved_time_is_apart_from_queued_lost_and_unrecorded_time(tmp_path):
    events = [
        step(0, 0, 10_000),
        frame("a.py(1): f", 0, 10_000),
        *matmul(1, 0, 3, 997),
        *matmul(2, 10, 1100, 900),  # Queued for 100 µs with the device idle.
        op("aten::mm", 2990, 20),
        launch(3, 2998),  # Its kernel is lost.
        *matmul(4, 3900, 4000, 1000),
        event("cuda_runtime", "cudaDeviceSynchronize", 4100, 3900, correlation=5),
        *matmul(6, 8997, 9000, 1000),
    ]
    assert parts(load(tmp_path, events)) == {
        "compute": 3897,
        "idle_queued": 100,
        "idle_unknown": 1000,
        "unrecorded": 3000,
        "idle_launching": 16,
        "idle_python": 1987,
    }


def test_sampling_between_a_servers_steps_is_in_a_period_and_its_wait_for_requests_is_not(tmp_path):
    events = []
    for n, (at, stage) in enumerate([(0, "EXTEND"), (1000, "DECODE"), (2000, "DECODE"), (900_000, "EXTEND")]):
        events += [mark(f"step[{stage} bs=2]", at, 50), *matmul(2 * n, at, at + 10, 790)]
        events += matmul(2 * n + 1, at + 60, at + 800, 100, "sample")
    assert periods(load(tmp_path, events)) == [(900, 890), (1000, 890), (1000, 890), (900, 890)]


def test_a_step_that_the_window_cut_short_is_left_out_of_means(tmp_path):
    events = [at for n in range(3) for at in (step(n, 100 * n, 100), *matmul(n, 100 * n, 100 * n + 5, 90))]
    run = load(tmp_path, [*events, step(3, 300, 2)])
    assert (run.report()["breakdown"]["steps"], run.report()["breakdown"]["step_ns"]) == (3, 100_000)
    assert findings(run, "info")["step-cut-short"] == 1


def unmarked(each):
    events = []
    for n in range(5):
        at = 1000 * n
        events += [
            *each(at),
            *(
                e
                for k in range(4)
                for e in matmul(4 * n + k, at + 100 + 10 * k, at + 110 + 200 * k, 200, f"k{k}")
            ),
        ]
    return events


def test_steps_from_optimizer_ranges_however_many_follow_one_backward_pass(tmp_path):
    def each(at):
        return [
            op("MmBackward0", at + 200, 5),
            *(mark("Optimizer.step#Adam.step", at + ts, 10) for ts in (900, 990)),
        ]

    run = load(tmp_path, unmarked(each))
    assert periods(run)[1:] == [(1000, 800)] * 4
    (found,) = (at for at in run.findings if at["code"] == "steps-inferred")
    assert found["count"] == 5 and "Optimizer.step#Adam.step" in found["message"]


@pytest.mark.parametrize("has_host", [True, False])
def test_steps_from_kernels_that_repeat(tmp_path, has_host):
    events = [at for at in unmarked(lambda at: []) if has_host or at["cat"] == "kernel"]
    run = load(tmp_path, events)
    assert periods(run)[1:] == [(1000, 800)] * 4
    assert "a sequence of 4 kernels repeats" in str(run.findings)


def test_layers_with_names_of_their_own_are_not_steps(tmp_path):
    assert periods(load(tmp_path, unmarked(lambda at: [mark(f"block {at}", at + 90, 100)]))) == []


def test_step_range_names_the_steps_and_a_wrong_one_lists_near_misses(tmp_path):
    path = write(
        tmp_path,
        [step(7, 0, 5000), *unmarked(lambda at: [mark(f"iteration {at}", at, 500), mark("iterate", at, 9)])],
    )
    assert periods(tracelamp.load(path)) == [(5000, 4000)]
    assert periods(tracelamp.load(path, step_range="iteration *"))[1:] == [(1000, 800)] * 4
    assert cli_json("top", path, "--step-range", "iteration *", "--step", 2)["total_ns"] == 800_000
    assert "'iterate'" in cli("report", path, "--step-range", "itrate", status=2).stderr


def test_a_trace_with_no_steps_is_one_period(tmp_path):
    run = load(tmp_path, [frame("a.py(1): f", 0, 300), *matmul(1, 290, 300, 700)])
    assert times(run, "op", "critical") == {"[python]": 290_000, "aten::mm": 710_000}
    assert run.whatif("kernel=gemm", 2)["predicted_ns"] == 650_000


def test_each_long_gap_has_its_cause_and_the_kernel_that_came_next(tmp_path):
    events = [
        step(0, 0, 3000),
        *matmul(1, 0, 5, 95),
        frame("a.py(4): tidy", 50, 1940),
        op("aten::unique", 200, 1700),
    ]
    report = load(tmp_path, [*events, *matmul(2, 1997, 2000, 1000, "next")]).report()
    assert report["idle_gaps"] == [
        {"rank": 0, "step": 0, "start_ns": 100_000, "duration_ns": 1_900_000}
        | {"op": "aten::unique", "call": None, "line": "a.py:4", "next_kernel": "next", "range": None}
    ]
    assert report["verdict"].startswith("slow-host, in aten::unique at a.py:4.")


@pytest.mark.parametrize(
    "events", [[event("app", "render", 0, 90_000)], [op("aten::mm", 0, 90_000), launch(1, 5)]]
)
def test_a_trace_that_was_not_understood_is_never_healthy(tmp_path, events):
    report = load(tmp_path, events).report()
    assert (report["healthy"], report["bottleneck"]["kind"]) == (False, "unknown")


def test_frames_under_process_0_are_no_second_rank(tmp_path):
    assert (
        len(load(tmp_path, [*matmul(1, 0, 5, 9), frame("a.py(1): f", 0, 20, pid=0, tid=0)]).report()["ranks"])
        == 1
    )


def test_traces_of_different_days_are_different_jobs(tmp_path):
    for day in (0, 1):
        events = [op("aten::mm", 0, 5 + day, pid=day + 1)]
        write(tmp_path, events, f"{day}.json", baseTimeNanoseconds=(1_700_000_000 + 86_400 * day) * 10**9)
    run = tracelamp.load(tmp_path)
    assert (times(run, "op"), findings(run)) == ({"aten::mm": 6000}, {"several-jobs": 2})
