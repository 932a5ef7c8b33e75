"""Each export, opened by the real program that it is for."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import duckdb
import pytest
from support import (
    ROOT,
    TOOLS,
    cli,
    frame,
    gpu_steps,
    kernel,
    launch,
    load,
    op,
    require,
    serving,
    times,
    write,
)

import tracelamp

AWKWARD = ["a;b", "two\nlines", "layer 3", "layer 3.5 ", "tab\t7", "", "<b>&]]>", "é\u00a01", "=1+1"]


@pytest.fixture(params=["awkward", "resnet"])
def run(request, tmp_path):
    if request.param == "resnet":
        return tracelamp.load(request.getfixturevalue("traces") / "kineto-rocm/tracelens-mi300-ddp-resnet18")
    events = []
    for at, name in enumerate(AWKWARD):
        start = 100 * at
        events += [frame(f"a.py(1): {name}", start, 50), op(name, start + 5, 20), launch(at, start + 9)]
        events.append(kernel(name, at, start + 20, 130 + at))
    return load(tmp_path, events)


def total(run, metric=None):
    return sum(times(run, "op", metric).values())


@pytest.mark.parametrize("metric", ["device", "host"])
def test_flamegraph_pl(run, tmp_path, metric):
    program = shutil.which("flamegraph.pl") or "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"
    require(Path(program).exists(), "apt-get install libdevel-nytprof-perl")
    done = subprocess.run(
        ["perl", program, run.export(tmp_path / "a.folded", metric=metric)], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert f"<title>all ({total(run, metric):,} samples, 100%)" in done.stdout
    assert not re.search(r"%; [-+]?\d", done.stdout), "a line was taken for a differential one"


def test_pprof(run, tmp_path):
    require(shutil.which("go"), "apt-get install golang-go")
    command = [
        "go",
        "tool",
        "pprof",
        "-top",
        "-unit=ns",
        "-nodefraction=0",
        "-symbolize=none",
        run.export(tmp_path / "a.pb.gz"),
    ]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert f"100% of {total(run)}ns total" in listing
    assert re.search(rf"^ *{max(times(run, 'kernel').values())}ns ", listing, re.MULTILINE)


def test_parquet(run, tmp_path):
    path = run.export(tmp_path / "a.parquet")
    query = "SELECT op, sum(self_ns) FROM read_parquet(?) WHERE kind IN ('kernel', 'memcpy', 'memset') GROUP BY op"
    assert dict(duckdb.execute(query, [str(path)]).fetchall()) == times(run, "op")


def test_speedscope(run, tmp_path, browser):
    release = TOOLS / "speedscope/node_modules/speedscope/dist/release"
    require(release.exists(), "make tools, with npm installed")
    with serving(release) as address:
        page = browser.open(f"{address}/index.html")
        page.set_input_files("#file", run.export(tmp_path / "a.speedscope.json"))
        page.wait_for_function(
            "document.title.includes('device time') || document.title.includes('a.speedscope')"
        )
        page.keyboard.press("3")
        first = page.locator("tr", has_text="%").first.inner_text()
        # Saving gives back what it imported.
        with page.expect_download() as saved:
            page.get_by_text("Export").click()
        (profile,) = json.loads(Path(saved.value.path()).read_text())["profiles"]
    assert (profile["unit"], profile["endValue"] - profile["startValue"]) == ("nanoseconds", total(run))
    assert re.search(r"\d(µs|ms)", first)


DEVICE_WORK = "category IN ('kernel', 'memcpy', 'memset')"


@pytest.mark.slow
def test_perfetto(run, tmp_path, perfetto):
    query = perfetto(run.export(tmp_path / "a.pftrace"))
    assert query("SELECT name FROM stats WHERE severity IN ('error', 'data_loss') AND value > 0") == []
    events = run.report()["ranks"][0]["device"]["events"]
    assert query(f"SELECT sum(dur), count(*), max(depth) FROM slice WHERE {DEVICE_WORK}") == [
        [total(run), events, 0]
    ]
    assert query(f"SELECT count(*) FROM flow JOIN slice ON slice.id = slice_in WHERE {DEVICE_WORK}") == [
        [events]
    ]
    for key in ("line", "module"):
        rows = query(
            f"SELECT extract_arg(arg_set_id, 'debug.{key}') k, sum(dur) FROM slice WHERE {DEVICE_WORK} GROUP BY k"
        )
        assert {name or f"[no {key}]": time for name, time in rows} == times(run, key)
    slices = query("SELECT category, count(*), sum(dur) FROM slice GROUP BY category ORDER BY category")
    spans = run.sql("SELECT kind, count(*), sum(duration_ns) FROM spans GROUP BY kind ORDER BY kind")
    assert [tuple(row) for row in slices if row[0] not in (None, "step")] == spans.rows()


@pytest.mark.slow
def test_perfetto_has_the_critical_path_as_a_track(run, tmp_path, perfetto):
    query = perfetto(run.export(tmp_path / "a.pftrace", metric="critical"))
    ((time, deepest),) = query("SELECT sum(dur), max(depth) FROM slice WHERE category = 'critical'")
    assert (time, deepest) == (run.top("op", metric="critical")["time_ns"].sum(), 0)


@pytest.mark.slow
def test_perfetto_with_a_step_filter_is_that_step_alone(tmp_path, perfetto):
    path = write(tmp_path, gpu_steps(500))
    cli("export", path, "-o", tmp_path / "all.pftrace")
    cli("export", path, "-o", tmp_path / "one.pftrace", "--step", "7")
    assert (tmp_path / "one.pftrace").stat().st_size < (tmp_path / "all.pftrace").stat().st_size / 50
    query = perfetto(tmp_path / "one.pftrace")
    assert query("SELECT name, dur FROM slice WHERE category IN ('step', 'kernel') ORDER BY ts") == [
        ["step 7", 100_000],
        ["gemm", 30_000],
        ["add", 7000],
    ]


@pytest.mark.slow
def test_perfetto_has_the_python_of_our_own_recordings(tmp_path, perfetto):
    run = tracelamp.load(ROOT / "tests/release/format-1/torch", rank=0, step=2)
    query = perfetto(run.export(tmp_path / "a.pftrace"))
    assert query("SELECT name FROM stats WHERE severity IN ('error', 'data_loss') AND value > 0") == []
    frames = "FROM slice JOIN track ON track.id = track_id WHERE category = 'python' AND track.name GLOB '* Python'"
    ((around_addmm,),) = query(
        f"SELECT count(*) FROM slice op WHERE name = 'aten::addmm' AND EXISTS (SELECT 1 {frames} "
        "AND slice.name GLOB 'train.py(27):*' AND slice.ts <= op.ts AND slice.ts + slice.dur >= op.ts + op.dur)"
    )
    assert around_addmm == run.sql("SELECT count(*) FROM spans WHERE name = 'aten::addmm'").item() > 0
    ((shown,),) = query(f"SELECT sum(dur) {frames} AND depth = 0")
    assert shown <= run.report()["ranks"][0]["steps"][0]["duration_ns"]
