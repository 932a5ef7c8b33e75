"""Real jobs with one planted fault each, and their fixed twins."""

import statistics
from pathlib import Path

import pytest
import torch
from support import Script

import tracelamp
from tracelamp.measures.allocations import Allocations

FAULTS = ["input-bound", "launch-bound", "memory-growth", "recompile-torch", "recompile-jax"]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    script = Script(
        tmp_path_factory.mktemp("planted"), Path(__file__).with_name("planted_faults.py").read_text()
    )
    done = script.bare(arguments=["11"])
    assert done.returncode == 0, done.stderr
    return script


@pytest.mark.parametrize("fault", FAULTS)
def test_the_fault_comes_first_with_its_line_and_its_twin_is_healthy(jobs, fault):
    code = "recompile" if "recompile" in fault else fault
    faulty, fixed = (
        tracelamp.load(jobs.folder / f"{fault}-{is_fixed}").report() for is_fixed in (False, True)
    )
    first = faulty["advice"][0]
    assert (first["code"], first["line"]) == (code, jobs.line(code))
    assert code in faulty["verdict"] and not faulty["healthy"]
    assert fixed["advice"] == []
    assert first["ceiling_ns"] <= statistics.mean(step["duration_ns"] for step in faulty["ranks"][0]["steps"])


def test_the_profilers_overhead_is_not_in_the_ceiling(jobs):
    report = tracelamp.load(jobs.folder / "launch-bound-False").report()
    (cost,) = report["step_log"][0]["windows"]
    assert (
        report["advice"][0]["ceiling_ns"]
        < (max(cost["before_ns"], cost["after_ns"]) + report["breakdown"]["step_ns"]) / 2
    )


def test_a_cpu_step_is_split_by_phase_and_its_matmuls_have_rates(jobs):
    report = tracelamp.load(jobs.folder / "input-bound-False").report()
    for step in report["ranks"][0]["steps"]:
        assert sum(step["breakdown"].values()) == step["period_ns"]
        assert step["breakdown"]["data"] >= 40e6
        assert min(step["breakdown"][phase] for phase in ("forward", "backward", "optimizer")) > 0
    (rate,) = (
        at for at in report["rates"] if at["op"] == "aten::addmm" and at["shape"].startswith("[512,256]")
    )
    assert rate["flops_per_second"] * rate["time_ns"] / 1e9 == pytest.approx(4 * 2 * 512 * 256 * 1024)
    assert (rate["count"], rate["dtype"], rate["peak_flops_share"]) == (4, "float32", None)


def test_memory_growth_and_what_is_alive_at_the_peak(jobs):
    run, leaked = tracelamp.load(jobs.folder / "memory-growth-False"), 2 * 256 * 256 * 4
    (use,) = run.report()["memory"]
    assert use["growth_bytes"] == leaked
    assert (
        sum(held["bytes"] for held in use["by_line"])
        == use["peak_bytes"]
        == max(level for _, level in Allocations.merge(run._view.selected)[0].curve)
    )
    assert {held["owner"]: held["bytes"] for held in use["by_line"]}[jobs.line("memory-growth")] == 4 * leaked
    assert {"0", "1", "2"} & {held["owner"] for held in use["by_module"]}
    rows = {row["line"]: row for row in run.top("line", metric="memory").to_dicts()}
    assert (rows[jobs.line("memory-growth")]["bytes"], rows[jobs.line("memory-growth")]["freed_bytes"]) == (
        4 * leaked,
        0,
    )


@pytest.mark.parametrize(
    ("emulated", "rows", "is_named"), [(["bfloat16"], 256, True), (["bfloat16"], 1, False), ([], 256, False)]
)
def test_large_matmuls_in_a_type_that_the_cpu_lacks_are_named(
    tmp_path, monkeypatch, emulated, rows, is_named
):
    monkeypatch.setattr("tracelamp.capture.runtime.store.this_processor", lambda: ("a CPU", emulated))
    left, right = (torch.ones(size, 1024, dtype=torch.bfloat16) for size in (rows, 1024))
    with tracelamp.profile(tmp_path, skip=1, steps=3) as recorder:
        for _ in range(4):
            with recorder.step():
                [left @ right.T for _ in range(10)]
    assert (
        "emulated-matmul" in [advice["code"] for advice in tracelamp.load(tmp_path).report()["advice"]]
    ) is is_named
