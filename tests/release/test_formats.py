"""Run folders that releases stored. They must always open, whole, so none of their files may ever change."""

import hashlib
from pathlib import Path

import pytest
from support import cli, cli_json, findings, steps_of, times

import tracelamp
from tracelamp.common.runfolder import FORMAT
from tracelamp.render.exports import FORMATS

HERE = Path(__file__).parent
FIRST = HERE / "format-1"


def test_there_is_a_folder_of_every_format():
    assert {path.name for path in HERE.glob("format-*")} == {f"format-{at + 1}" for at in range(FORMAT)}


@pytest.mark.parametrize(("number", "digest"), [(1, "36c0a87bd7ab3000"), (2, "a816a8262b4aa1b7")])
def test_it_is_as_it_was_stored(number, digest):
    files = sorted(path for path in (HERE / f"format-{number}").rglob("*") if path.is_file())
    assert hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16] == digest


def test_two_torch_ranks_of_format_1():
    run = tracelamp.load(FIRST / "torch")
    report = run.report()
    assert steps_of(run, 0) == steps_of(run, 1) == [1, 2, 3, 15]
    assert findings(run, "error", "warning", "info").keys() == {"slow-step", "paused"}
    assert run.top("line,op").row(0)[:2] == ("train.py:16", "[python]")
    calls = {
        (line, module, op): count for line, module, op, _, count in run.top("line,module,op").iter_rows()
    }
    assert calls["train.py:27", "0", "aten::addmm"] == calls["train.py:27", "0", "AddmmBackward0"] == 8
    assert "aten::erf" not in times(run, "op")  # It ran in a pause.
    assert run.sql("SELECT count(*) FROM spans WHERE name = 'loss'").item() == 8
    assert run.sql("SELECT DISTINCT stage, batch_size, tokens FROM steps").rows() == [("train", 1, 16)]
    (late,) = report["stragglers"]
    assert (late["rank"], late["causes"][0]["source"][:10]) == (1, "time.sleep")
    assert (report["memory"][0]["growth_bytes"], report["memory"][0]["growth_line"]) == (16384, "train.py:30")
    assert [(log["steps"], log["slow_steps"][0]["step"]) for log in report["step_log"]] == [(16, 14)] * 2


def test_a_jax_job_of_format_1():
    run = tracelamp.load(FIRST / "jax")
    assert steps_of(run) == [2, 3, 4]
    assert [(line, count) for line, _, count in run.top("line").iter_rows()] == [
        ("fit.py:8", 9),
        ("fit.py:11", 3),
    ]
    assert [made["function"] for made in run.report()["compilations"]] == ["step"]


def test_a_compiled_job_of_format_2_with_a_worker_and_a_pool():
    run = tracelamp.load(HERE / "format-2/compiled")
    report = run.report()
    assert steps_of(run) == [8, 9, 10]
    assert [(given["code"], given["line"]) for given in report["advice"]] == [
        ("input-bound", "train.py:12"),
        ("graph-break", "train.py:23"),
    ]
    assert ("train.py:29", "ThreadPoolExecutor-1_0") in times(run, "line,thread")
    assert ("train.py:25", "cpp_fused_cos_mean_0") in times(run, "line,kernel")
    assert ("train.py:39", "inferred") in times(run, "line,link")


def test_a_job_of_format_2_that_evaluates_leaks_and_fails():
    report = tracelamp.load(HERE / "format-2/failed").report()
    assert {(given["code"], given["line"]) for given in report["advice"]} == {
        ("out-of-memory", "train.py:20"),
        ("evaluation-heavy", "train.py:8"),
        ("memory-growth", "train.py:20"),
    }
    assert (report["failure"]["step"], report["failure"]["status"]) == (40, 1)
    assert report["memory"][0]["by_kind"][0] == {"owner": "parameters", "bytes": 80}
    assert report["recomputation"]["time_ns"] > 0 and report["memory_growth"]["memory"] == "host"


@pytest.mark.parametrize(
    "folder", sorted(HERE.glob("format-*/*")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_every_reading_command_takes_it(folder, tmp_path):
    assert cli_json("check", folder)["passed"]
    assert cli("report", folder, "--html", tmp_path / "page.html").stdout.startswith("Verdict")
    total = cli_json("top", folder, "--metric", "host")["total_ns"]
    assert cli_json("sql", folder, "-q", "SELECT sum(time_ns) AS ns FROM work WHERE metric = 'host'")[
        "rows"
    ] == [{"ns": total}]
    assert cli_json("diff", folder, folder, "--fail-over", "1%")["passed"]
    for name in FORMATS:
        cli("export", folder, "-o", tmp_path / name, "--format", name)
        assert (tmp_path / name).stat().st_size > 100
