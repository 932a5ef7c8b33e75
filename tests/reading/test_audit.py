"""What `check` calls a loss, and what it does not."""

import subprocess
import sys

import pytest
from support import (
    ROOT,
    cli,
    cli_json,
    event,
    findings,
    frame,
    gpu_steps,
    kernel,
    launch,
    load,
    op,
    times,
    write,
)

import tracelamp


def without_kernels(*correlations):
    return [
        at for at in gpu_steps(3) if not (at["cat"] == "kernel" and at["args"]["correlation"] in correlations)
    ]


@pytest.mark.parametrize(
    ("events", "errors", "ragged"),
    [
        (gpu_steps(3), {}, None),
        (without_kernels(1, 2, 3, 4, 5, 6), {"no-device-events": 1}, None),
        (without_kernels(3), {"kernels-missing": 1}, None),
        (without_kernels(5, 6), {"kernels-missing": 2}, None),
        (without_kernels(6), {}, 1),
        ([op("a", 0, 9), launch(1, 1), kernel("k", 1, 5, 0)], {"impossible-duration": 1}, None),
        ([*gpu_steps(3), launch(9, 1003, tid=2)], {}, 1),
        ([*gpu_steps(3), kernel("before", 0, 1030, 1)], {}, 1),
        ([*gpu_steps(3), launch(9, 1003, "cudaMemcpyAsync")], {}, None),
        (
            [op("a", 0, 9), launch(1, 1), event("gpu_memcpy", "copy", 5, 1, 0, 7, correlation=0)],
            {"kernels-missing": 1},
            None,
        ),
    ],
)
def test_launches_and_kernels(tmp_path, events, errors, ragged):
    run = load(tmp_path, events)
    assert findings(run, "error") == errors
    assert findings(run, "info").get("ragged-edge") == ragged


def test_a_kernel_whose_launch_is_missing_mid_window_is_counted_and_said(tmp_path):
    run = load(tmp_path, [at for at in gpu_steps(3) if at != launch(4, 1142)])
    assert findings(run) == {"launches-missing": 1}
    assert times(run, "op")["[no launch]"] == 7000


def test_launches_that_need_no_kernel(tmp_path):
    captured = [
        launch(90, 1020, "hipStreamBeginCapture"),
        launch(91, 1024, tid=2),
        launch(92, 1028),
        launch(93, 1032, "hipStreamEndCapture"),
    ]
    assert findings(load(tmp_path, gpu_steps() + captured)) == {}
    through_driver = event("cuda_driver", "cuLaunchKernel", 1008.5, 1, correlation=77)
    assert findings(load(tmp_path, [*gpu_steps(), through_driver])) == {}
    counters = load(
        tmp_path, [*without_kernels(*range(7)), event("cuda_profiler_range", "gemm", 1010, 5, 0, 0)]
    )
    assert findings(counters, "error") == {}
    assert findings(counters, "info")["counter-ranges"] == 1


@pytest.mark.parametrize(
    ("log", "found"),
    [
        ({"WARNING": ["Exceeded max GPU buffer count (33 > 32) - terminating tracing"]}, {"event-cap": 1}),
        ({"INFO": ["Record counts: Out-of-range = 0, CUPTI stopped early? = 1"]}, {"event-cap": 1}),
        ({"INFO": ["Record counts: Out-of-range = 0, CUPTI stopped early? = 0"]}, {}),
    ],
)
def test_the_collectors_cap(tmp_path, log, found):
    assert findings(load(tmp_path, gpu_steps(), **log)) == found


def test_unfinished_spans_and_low_coverage(tmp_path):
    run = load(tmp_path, [op("a", 0, 5, finished=False), launch(1, 10), kernel("k", 1, 20, 5)])
    assert findings(run) == {"unfinished-spans": 1, "low-coverage": 1}


def test_ranks_missing_and_duplicated(tmp_path):
    for name, rank, pid in (("a", 0, 1), ("b", 3, 2), ("c", 3, 3)):
        write(tmp_path, gpu_steps(pid=pid), name, distributedInfo={"rank": rank, "world_size": 5})
    run = tracelamp.load(tmp_path)
    assert findings(run) == {"rank-missing": 3, "rank-duplicate": 1}
    assert "rank 1-2, 4 of 5" in str(run.findings)
    assert times(run, "rank") == dict.fromkeys("035", 74_000)
    cli("check", tmp_path)


def test_check_gates_on_errors_and_coverage(tmp_path):
    path = write(tmp_path, gpu_steps())
    assert cli("check", path, "--min-coverage", "line=0.9", "--min-coverage", "op=100%").stdout.startswith(
        "Passed"
    )
    failed = cli_json("check", path, "--min-coverage", "module=0.1", status=1)
    assert (failed["passed"], failed["findings"][0]["code"]) == (False, "coverage-below-minimum")
    assert "line=0.9" in cli("check", path, "--min-coverage", "line=90", status=2).stderr


def test_every_output_shows_the_findings(tmp_path):
    path = write(tmp_path, without_kernels(3))
    for arguments in (
        ["report"],
        ["top"],
        ["top", "--csv"],
        ["sql", "-q", "SELECT 1"],
        ["export", "-o", tmp_path / "a.svg"],
    ):
        done = cli(arguments[0], path, *arguments[1:])
        assert "kernels-missing" in done.stdout + done.stderr
        if "--csv" not in arguments:
            assert cli_json(arguments[0], path, *arguments[1:])["findings"][0]["code"] == "kernels-missing"
    cli("report", path, "--html", tmp_path / "a.html")
    assert all("kernels-missing" in (tmp_path / name).read_text() for name in ("a.svg", "a.html"))


def test_the_findings_page_is_the_catalogue():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts/findings_page.py"], text=True)
    assert (ROOT / "docs/findings.md").read_text() == generated, "run make docs"


def _said(run, code):
    (found,) = (at for at in run.findings if at["code"] == code)
    return found["count"], found["message"].partition(" (")[2].removesuffix(")")


def test_async_events_and_counters_are_not_dropped_silently(tmp_path):
    where = {"pid": 1, "tid": 1, "ts": 1000, "name": "request"}
    others = [{"ph": ph, **where, "id": 1, "args": {"depth": 3}} for ph in "beSFCCC"]
    assert _said(load(tmp_path, [*gpu_steps(), *others]), "events-not-read") == (
        5,
        "2 async spans, 3 counter values",
    )
    assert "events-not-read" not in findings(load(tmp_path, gpu_steps()), "info")


def test_threads_whose_spans_are_in_no_total_are_named(tmp_path):
    others = [
        frame("logger.py(3): poll", 1000, 50, tid=5),
        event("user_annotation", "prefetch", 1000, 50, tid=6),
        event("user_annotation", "gloo:all_reduce", 1000, 50, tid=7),
    ]
    assert _said(load(tmp_path, [*gpu_steps(), *others]), "threads-left-out") == (2, "thread 5, thread 6")
    assert "threads-left-out" not in findings(load(tmp_path, gpu_steps()), "info")


def test_every_output_has_the_same_findings(tmp_path):
    for rank in range(2):
        collectives = [kernel("ncclKernel_AllReduce", 50 + at, 1060 + at, 1) for at in range(rank + 1)]
        launches = [launch(50 + at, 1055) for at in range(rank + 1)]
        write(
            tmp_path, [*gpu_steps(), *collectives, *launches], f"{rank}.json", distributedInfo={"rank": rank}
        )
    run = tracelamp.load(tmp_path)
    assert "collectives-unmatched" in findings(run, "info")
    assert run.findings == run.report()["findings"] == run.sql("SELECT * FROM findings").to_dicts()
    assert run.findings == cli_json("top", tmp_path)["findings"] == cli_json("check", tmp_path)["findings"]


def test_a_trace_with_no_work_says_what_it_has(tmp_path):
    run = load(tmp_path, [event("cuda_runtime", "cudaDeviceSynchronize", 0, 5)])
    assert _said(run, "nothing-recorded") == (1, "rank 0 has only cudaDeviceSynchronize")
    cli("check", tmp_path, status=1)
