"""What a run folder's records say went wrong. Each test edits a copy of a real one."""

import json
import os
import shutil
import socket

import pytest
from support import ROOT, cli, findings

import tracelamp


@pytest.fixture
def process(tmp_path):
    source = next((ROOT / "tests/release/format-1/jax").iterdir())
    return shutil.copytree(source, tmp_path / source.name)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_live_process_is_running_and_a_dead_one_lost_its_window(process):
    edit(process / "manifest.json", state="recording", host=socket.gethostname(), pid=os.getpid())
    assert findings(tracelamp.load(process.parent), "info", "error")["job-running"] == 1
    edit(process / "manifest.json", pid=2**31 - 2)
    assert findings(tracelamp.load(process.parent), "info", "error").keys() & {
        "job-running",
        "window-lost",
    } == {"window-lost"}


def test_a_process_in_standby_has_step_times_and_no_window(process):
    edit(process / "manifest.json", windows=[], request={"standby": True})
    assert findings(tracelamp.load(process.parent), "info") == {"no-window": 1}
    assert "All steps" in cli("report", process.parent).stdout


@pytest.mark.parametrize("change", [lambda marks: marks[1:], lambda marks: [at * 2 for at in marks]])
def test_clock_marks_that_do_not_fit_are_a_finding(process, change):
    assert "clock-uncertain" not in findings(tracelamp.load(process.parent))
    (record,) = process.glob("*/window.json")
    backends = json.loads(record.read_text())["backends"]
    backends["jax"]["clock_marks_ns"] = change(backends["jax"]["clock_marks_ns"])
    edit(record, backends=backends)
    assert findings(tracelamp.load(process.parent))["clock-uncertain"] == 1
