"""Periods and critical paths of traces from real hardware."""

import json

import pytest
from support import cli, cli_json, findings, times

import tracelamp
from tracelamp.analysis.replay.choosing import whole_replay
from tracelamp.analysis.replay.subject import Change
from tracelamp.measures.periods import whole_steps

RESNET = "kineto-nvidia/tb-resnet50-2021-06-workers0"


def test_every_known_period(traces):
    expected = json.loads((traces / "periods.json").read_text())
    assert len(expected) >= 12
    for name, known in expected.items():
        report = tracelamp.load(traces / name).report()
        breakdown, (rank,) = report["breakdown"], report["ranks"]
        busy = sum(breakdown["parts"][part] for part in ("compute", "communication", "copies"))
        assert breakdown["step_ns"] / 1e6 == pytest.approx(known["period_ms"], rel=0.04), name
        assert busy / breakdown["step_ns"] == pytest.approx(known["busy"], abs=0.03), name
        busy, periods = (sum(step[key] for step in rank["steps"]) for key in ("busy_ns", "period_ns"))
        assert busy / periods == pytest.approx(known["busy"], abs=0.03), name
        assert report["bottleneck"]["kind"] == known.get("bottleneck", report["bottleneck"]["kind"]), name


@pytest.mark.parametrize(
    ("name", "rate"),
    [
        ("sglang-qwen3-8b-decode", 3080),
        ("vllm-decode-full-graph", 2980),
        ("vllm-prefilldecode-piecewise", 52_400),
    ],
)
def test_tokens_a_second_go_by_the_period(traces, name, rate):
    report = tracelamp.load(traces / "serving" / name).report()
    assert report["stages"][0]["tokens_per_second"] == pytest.approx(rate, rel=0.01)
    assert [item["code"] for item in report["advice"]] == ["memory-bound-decode"] * ("-decode" in name)


def test_a_driver_call_that_starves_the_device_is_named(traces):
    run = tracelamp.load(traces / "kineto-rocm/tracelens-mi300-ddp-resnet18")
    report = run.report()
    assert findings(run, "info")["steps-inferred"] == report["breakdown"]["steps"] == 5
    assert times(run, "call", "critical")["hipFree"] == pytest.approx(3.0e9, rel=0.01)
    assert "hipFree" in report["verdict"] and "allocator" in report["advice"][0]["remedy"]
    causes = {(gap["call"], gap["line"].rpartition(":")[0]) for gap in report["idle_gaps"]}
    assert causes == {("hipFree", "torchvision/models/resnet.py")}


def test_an_unchanged_replay_gives_the_measured_period_and_the_path_sums_to_it(traces):
    checked = 0
    for folder in sorted(path for path in traces.glob("*/*") if path.is_dir()):
        try:
            run = tracelamp.load(folder)
        except tracelamp.TracelampError:
            continue
        view = run._view
        if not view.has("device"):
            continue
        counted = {
            id(window): rows for window, rows in zip(view.windows, whole_steps(view.selected), strict=True)
        }
        replay = whole_replay(view, counted)
        replayed = replay.run(lambda subject: Change())
        for subject, time in zip(replay.subjects, replayed.times, strict=True):
            assert (time == subject.graph.time).all(), folder
        assert replayed.period_ns == pytest.approx(replay.measured_ns, rel=1e-9), folder
        report = run.report()
        periods = [sum(step["period_ns"] for step in rank["steps"]) for rank in report["ranks"]]
        total = sum(times(run, "line,op", "critical").values())
        if any(periods):
            assert total in (max(periods), sum(periods)), folder
        elif len(periods) == 1:
            assert total == report["breakdown"]["step_ns"], folder
        checked += 1
    assert checked > 35


def test_free_data_loading_predicts_the_run_with_workers(traces):
    found = cli_json(
        "whatif", traces / RESNET, "--where", "phase=data", "--metric", "host", "--speedup", "inf"
    )
    assert 100e6 <= found["predicted_ns"] <= 135e6
    assert found["gain_ns"] == found["measured_ns"] - found["predicted_ns"]
    assert list(found) == ["schema", "measured_ns", "predicted_ns", "gain_ns", "bottleneck", "findings"]


def test_two_jobs_in_one_folder_are_not_one(traces):
    folder = traces / "kineto-nvidia/hta-trace-diff"
    run = tracelamp.load(folder)
    assert len(run.report()["ranks"]) == 1 and findings(run)["several-jobs"] == 2
    assert times(run, "op") == times(tracelamp.load(folder / "test.json.gz"), "op")
    assert "left out: control.json.gz" in " ".join(cli("report", folder).stdout.split())
    assert findings(tracelamp.load(*folder.iterdir()))["several-jobs"] == 2


def test_a_straggler_in_one_step_says_that_it_has_one(traces):
    report = tracelamp.load(traces / "kineto-nvidia/param-dlrm-8rank").report()
    assert report["stragglers"][0]["steps"] == 1 and "in the one step recorded" in report["verdict"]


def test_the_layers_of_one_step_are_not_taken_for_steps(traces):
    assert "no-steps" in findings(tracelamp.load(traces / "nsys/nsys-ai-mfu-2gpu-before"), "info")


def test_xla_steps_that_the_window_cut_are_left_out(traces):
    run = tracelamp.load(traces / "xplane/torch-xla-tpu-torchprime")
    assert run.report()["breakdown"]["step_ns"] == pytest.approx(20.6e6, rel=0.01)
    assert findings(run, "info")["step-cut-short"] == 2
