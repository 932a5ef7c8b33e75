"""Folders, globs, windows, and our own run folders when they are damaged."""

import gzip
import json

import pytest
from support import Script, cli, findings, gpu_steps, times, write

import tracelamp
from tracelamp.common.runfolder import FORMAT


def later(events, by):
    return [{**event, "ts": event["ts"] + by} for event in events]


def test_a_folder_may_mix_ranks_windows_and_other_files(tmp_path):
    write(tmp_path, later(gpu_steps(1), 5000), "a", distributedInfo={"rank": 1})
    write(tmp_path, gpu_steps(2), "deeper/b", distributedInfo={"rank": 1})
    write(tmp_path, gpu_steps(1, pid=10), "c")
    write(tmp_path, gpu_steps(3, pid=9), "d")
    for name, content in {
        "notes.txt": b"hello",
        "config.json": b'{"lr": 1}',
        "list.json": b'[{"a": 1}]',
        "log": b"",
    }.items():
        write(tmp_path, content, name)
    run = tracelamp.load(tmp_path)
    ranks = {rank["rank"]: rank for rank in run.report()["ranks"]}
    assert [(step["window"], step["step"]) for step in ranks[1]["steps"]] == [(0, 0), (0, 1), (1, 0)]
    assert ranks[1]["device"]["span_ns"] == 145_000 + 45_000
    assert [len(ranks[rank]["steps"]) for rank in (0, 2)] == [3, 1]
    assert findings(run, "info")["file-skipped"] == 4
    assert findings(run) == {}
    assert times(tracelamp.load(tmp_path / "[cd]", tmp_path / "c"), "rank") == {"0": 111_000, "1": 37_000}


@pytest.mark.parametrize(
    "content", [b"", b'{"schemaVersion": 1, "deviceProp', gzip.compress(b"{}", mtime=0)[:12]]
)
def test_a_trace_that_cannot_be_read_is_an_error_alone_and_a_finding_among_others(tmp_path, content):
    bad = write(tmp_path, content, "rank-1.pt.trace.json")
    assert str(bad) in cli("report", bad, status=2).stderr
    write(tmp_path, gpu_steps())
    assert findings(tracelamp.load(tmp_path)) == {"file-unreadable": 1}


def test_paths_with_nothing_to_read(tmp_path):
    assert "matches no file" in cli("report", tmp_path / "absent*", status=2).stderr
    assert "holds no files" in cli("report", tmp_path, status=2).stderr
    report = write(tmp_path, b"NVIDIA Tegra Profiler Report 3.1", "my run.bin")
    assert f"nsys export --type sqlite '{report}'" in cli("report", report, status=2).stderr


def test_a_path_may_hold_any_character(tmp_path):
    path = write(tmp_path, gpu_steps(), "we[i]rd *'\udcff\n?/t#%.json")
    assert cli("top", path).stdout == cli("top", path.parent).stdout


@pytest.fixture
def own(tmp_path):
    script = Script(tmp_path, "for _ in range(1000):\n    sum(range(1000))\n")
    script.record()
    return next(script.out.glob("*/manifest.json"))


def test_a_later_format_asks_for_an_upgrade(own):
    own.write_text(json.dumps({"tracelamp_format": FORMAT + 1}))
    assert "Upgrade tracelamp" in cli("report", own.parent.parent, status=2).stderr


def test_a_cut_off_line_log_is_an_error_and_its_start_is_kept(own):
    log = own.parent / "window-0/lines.bin"
    log.write_bytes(log.read_bytes()[:20_005])
    run = tracelamp.load(own.parent.parent)
    assert findings(run) == {"truncated": 1}
    assert "job.py:2" in times(run, "line")


@pytest.mark.parametrize("name", ["manifest.json", "window-0/window.json"])
def test_a_damaged_record_is_named(own, name):
    (own.parent / name).write_text("{")
    assert "is damaged" in cli("report", own.parent.parent, status=2).stderr
