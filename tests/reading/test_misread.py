"""Kinds of trace that are easy to misread: the shared cases with their right answers, and variants of them."""

import json
import subprocess
import sys

import pytest
from support import (
    cli,
    event,
    findings,
    frame,
    gpu_steps,
    kernel,
    launch,
    load,
    op,
    step,
    steps_of,
    times,
    write,
)

import tracelamp


def said(report):
    told = [f"{at['message']} {at['remedy']}" for at in report["advice"] + report["findings"]]
    return " ".join([report["verdict"], *told])


def test_every_shared_case(traces):
    folder = traces.parent / "misread-traces"
    cases = json.loads((folder / "expected.json").read_text())
    assert len(cases) >= 26
    checks = {
        "ranks": lambda wanted: len(report["ranks"]) == wanted,
        "sum_ns": lambda wanted: sum(rank["device"]["sum_ns"] for rank in report["ranks"]) == wanted,
        "communication_ns": lambda wanted: times(run, "category", "device")["communication"] == wanted,
        "steps": lambda wanted: len(steps_of(run)) == wanted,
        "op_ns": lambda wanted: wanted.items() <= times(run, "op", "device").items(),
        "mentions": lambda wanted: wanted in said(report),
        "warns": lambda wanted: bool(findings(run)) == wanted,
        "not_advice": lambda codes: not {at["code"] for at in report["advice"]} & set(codes),
        "not_healthy": lambda _: not report["healthy"] and not report["verdict"].startswith("Healthy"),
    }
    for name, expected in cases.items():
        why = expected.pop("why")
        run = tracelamp.load(folder / name)
        report = run.report()
        assert [key for key, wanted in expected.items() if not checks[key](wanted)] == [], (name, why)


def busy(count=12, *, shift=0, lost=(), call="cudaLaunchKernel", tid=1):
    """Each operator launches a kernel of 1 ms, and a sync ends it all."""
    events = []
    for n in range(count):
        at, ids = 10_000 + 1000 * n, {"External id": n + 1}
        events += [op(f"aten::op{n % 2}", at, 20, **ids)]
        events += [event("cuda_runtime", call, at + 5 + shift, 4, tid=tid, correlation=n + 1, **ids)]
        events += [kernel("k", n + 1, at + 60, 1000)] * (n not in lost)
    return [*events, event("cuda_runtime", "cudaDeviceSynchronize", at + 50, 1020, tid=tid)]


@pytest.mark.parametrize("how", [{"shift": -30}, {"shift": 25}, {"tid": 99}, {"tid": 99, "shift": 25}])
def test_a_launch_goes_to_the_operator_that_its_id_names(tmp_path, how):
    run = load(tmp_path, busy(**how))
    assert times(run, "op") == {"aten::op0": 6_000_000, "aten::op1": 6_000_000}
    assert findings(run, "info")["launches-relinked"] == 12
    assert findings(run) == {}


def test_ids_that_name_distant_operators_are_not_believed(tmp_path):
    events = busy()
    for call in (at for at in events if at["name"] == "cudaLaunchKernel"):
        call["args"]["External id"] = (call["args"]["External id"] + 4) % 12 + 1
    assert "launches-relinked" not in findings(load(tmp_path, events), "info")


def test_kernels_with_no_id_are_paired_by_order_where_launches_name_none(tmp_path):
    events = busy()
    for work in [at for at in events if at["cat"] == "kernel"][1::2]:
        work["args"]["correlation"] = 0
    run = load(tmp_path, events)
    assert (times(run, "op")["aten::op1"], findings(run)) == (6_000_000, {})


@pytest.mark.parametrize(("lost", "missing"), [({0}, 0), ({11}, 0), ({5}, 1), ({0, 1}, 2), ({9, 10, 11}, 3)])
def test_one_kernel_lost_at_an_edge_is_no_real_loss(tmp_path, lost, missing):
    run = load(tmp_path, busy(lost=lost))
    assert findings(run) == ({"kernels-missing": missing} if missing else {})
    assert ("ragged-edge" in findings(run, "info")) == (not missing)


def test_launches_that_go_on_long_after_the_last_kernel_lost_theirs(tmp_path):
    events = busy(400, lost=range(20, 400))[:-1]
    assert findings(load(tmp_path, events))["kernels-missing"] > 250


def changed(events, nth, **values):
    [at for at in events if at["cat"] == "kernel"][nth].update(values)
    return events


@pytest.mark.parametrize(
    ("events", "code"),
    [
        (changed(busy(), 2, dur=6000), "stream-overlap"),
        (changed(busy()[:-1], -1, dur=90_000), "beyond-trace"),
        (changed(busy(), -1, dur=3000), "clocks-disagree"),
        (changed(busy(), 5, ts=2000), "clocks-disagree"),
    ],
)
def test_what_cannot_be_so_is_a_finding_and_no_health(tmp_path, events, code):
    report = (run := load(tmp_path, events)).report()
    assert code in findings(run)
    assert not report["healthy"] and report["verdict"].startswith(f"The trace is not plausible ({code}")


def test_a_rank_with_no_work_is_named(tmp_path):
    write(tmp_path, gpu_steps(), "a.json", distributedInfo={"rank": 0, "world_size": 2})
    write(
        tmp_path, [frame("a.py(1): wait", 1000, 200)], "b.json", distributedInfo={"rank": 1, "world_size": 2}
    )
    assert findings(tracelamp.load(tmp_path))["rank-without-work"] == 1


def test_a_span_that_was_truly_open_at_the_end_keeps_its_work(tmp_path):
    run = load(tmp_path, [event("user_annotation", "epoch", 999, 300, finished=False), *gpu_steps()])
    assert times(run, "range") == {"epoch": 74_000}


def test_an_unclosed_operator_that_outlasts_its_step_owns_nothing(tmp_path):
    loose = [launch(50, 1170), kernel("fused", 50, 1175, 9)]
    run = load(tmp_path, [op("ext::start", 1070, 130, finished=False), *gpu_steps(), *loose])
    assert times(run, "op")["[no op]"] == 9000


def test_intels_syncs_and_collectives_are_neither_a_rank_nor_operators(tmp_path):
    more = [
        event("xpu_sync", "Queue Sync", 1090, 5, -1, -1),
        event("collective_comm", "xccl::allreduce", 1007, 5),
    ]
    run = load(tmp_path, gpu_steps() + more)
    assert (len(run.report()["ranks"]), times(run, "op")) == (1, {"aten::mm": 60_000, "aten::add": 14_000})


def test_a_capture_with_kernels_is_not_added_to_its_replays(tmp_path):
    def replay(correlation, at):
        return [launch(correlation, at, "cudaGraphLaunch"), kernel("gemm", correlation, at + 5, 30)]

    capture = [
        *[op("aten::mm", 0, 10), launch(1, 2), kernel("gemm", 1, 5, 700)],
        *[launch(2, 800, "cudaStreamBeginCapture"), op("aten::mm", 810, 10), launch(3, 812)],
        *[launch(4, 830, "cudaStreamEndCapture"), *replay(5, 900)],
    ]
    write(tmp_path, capture, "capture.json")
    write(tmp_path, [*replay(6, 5000), *replay(7, 5100)], "run.json")
    assert times(tracelamp.load(tmp_path), "op") == {"aten::mm": 60_000}


@pytest.mark.parametrize("is_linked", [True, False])
def test_a_range_around_backward_owns_the_autograd_threads_work(tmp_path, is_linked):
    number = {"Sequence number": 4}
    events = [
        event("user_annotation", "fwd", 0, 30),
        *[op("aten::mm", 5, 10, **(number if is_linked else {})), launch(1, 6), kernel("gemm", 1, 10, 3)],
        event("user_annotation", "bwd", 40, 60),
        *[op("MmBackward0", 50, 20, tid=2, **number), launch(2, 52, tid=2), kernel("gemm", 2, 60, 7)],
    ]
    assert times(load(tmp_path, events), "range,phase") == {
        ("fwd", "forward" if is_linked else "other"): 3000,
        ("bwd", "backward"): 7000,
    }


@pytest.mark.parametrize(("size", "more"), [(64, [launch(1, 2)]), (8192, [])])
def test_an_operator_with_no_kernels_has_no_rate(tmp_path, size, more):
    inputs = {"Input Dims": [[size, size]] * 2, "Input type": ["float"] * 2}
    assert load(tmp_path, [op("aten::mm", 0, 30, **inputs), *more]).report()["rates"] == []


def test_a_viztracer_trace_has_python_stacks(tmp_path):
    (tmp_path / "job.py").write_text("import time\n\ndef nap():\n    time.sleep(0.05)\n\nnap()\n")
    subprocess.run(
        [sys.executable, "-m", "viztracer", "--quiet", "-o", "v.json", "job.py"], cwd=tmp_path, check=True
    )
    by_function = times(tracelamp.load(tmp_path / "v.json"), "function")
    assert by_function[f"nap ({tmp_path / 'job.py'})"] >= 50_000_000


def test_an_unknown_tools_trace_gets_self_times_and_no_verdict(tmp_path):
    path = write(tmp_path, [event("build", "app-start", 0, 90_000), event("build", "link", 10, 60_000)])
    run, shown = tracelamp.load(path), cli("report", path).stdout
    assert times(run, "op") == {"link": 60_000_000, "app-start": 30_000_000}
    assert shown.startswith("Verdict   Cannot judge") and "critical path" not in shown
    assert run.export(tmp_path / "a.folded").read_text().splitlines()[-1] == "app-start;link 60000000"


def test_a_last_step_with_work_is_a_step(tmp_path):
    assert steps_of(load(tmp_path, [*gpu_steps(), step(2, 1200, 9), op("aten::add", 1201, 2)])) == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("a.hatchet", b'\n[\n {\n  "children": [], "frame": {"name": "ROOT"}}]', "proton-viewer"),
        ("a.json", b'{"$schema":"https://www.speedscope.app/file-format-schema.json"}', "speedscope profile"),
        ("a.json", b'{"profiles": [{"type": "sampled", "name": "x"}]}', "speedscope profile"),
        ("a.nsys-rep", b"NVIDIA Tegra Profiler Report 2024", "nsys export --type sqlite"),
        ("a.bin", b"NVR\0\x02\0\0\0", "Nsight Compute"),
        ("a.json", b'```json\n{"traceEvents": []}\n```', "code fence"),
        ("a.csv", b'"Kind","Agent_Id","Start_Timestamp"\n', "--output-format json"),
    ],
)
def test_known_files_of_other_kinds_are_named(tmp_path, name, content, named):
    with pytest.raises(tracelamp.TracelampError, match=named):
        tracelamp.load(write(tmp_path, content, name))


def test_kernels_with_no_correlation_go_by_their_external_id_across_streams(tmp_path):
    events = []
    for number, (name, begins, lasts, stream) in enumerate(
        [("late", 500, 400, 7), ("early", 200, 100, 8)], 1
    ):
        ids = {"External id": number}
        events += [
            op(f"aten::{name}", 50 * number, 20, **ids),
            event("cuda_runtime", "hipLaunchKernel", 50 * number + 5, 4, correlation=number, **ids),
            event("kernel", f"kernel{number}", begins, lasts, 0, stream, correlation=0, **ids),
        ]
    assert times(load(tmp_path, events), "op") == {"aten::late": 400_000, "aten::early": 100_000}


def test_launches_on_another_threads_id_go_to_their_operators_though_that_thread_has_one(tmp_path):
    run = load(tmp_path, [*busy(tid=77), op("aten::empty", 9000, 1, tid=77)])
    assert times(run, "op").keys() == {"aten::op0", "aten::op1"}


def test_spans_that_another_tool_calls_kernels_get_no_verdict(tmp_path):
    report = load(tmp_path, [event("kernel", "build kernel.o", 1000 * n, 990) for n in range(4)]).report()
    assert not report["healthy"] and report["verdict"].startswith("Cannot judge")


def test_a_stall_in_one_step_is_not_worded_as_every_steps(tmp_path):
    events, now = [], 0
    for number in range(8):
        stall = 90_000 * (number == 3)
        events += [event("cuda_runtime", "hipMalloc", now + 1, stall)] * bool(stall)
        at = now + stall + 5
        events += [
            op("aten::mm", at, 10),
            launch(number + 1, at + 2),
            kernel("gemm", number + 1, at + 8, 500),
        ]
        events += [
            event("cuda_runtime", "hipDeviceSynchronize", at + 12, 500),
            step(number, now, stall + 520),
        ]
        now += stall + 520
    assert "came in step 3 alone" in said(load(tmp_path, events).report())
