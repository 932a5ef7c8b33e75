"""`--where`, the keys that came with it, the metric `critical` in every output, and the command `whatif`."""

import gzip
import json

import pytest
from support import cli, cli_json, event, folded, gpu_steps, kernel, launch, op, times, write

import tracelamp


@pytest.fixture
def path(tmp_path):
    more = [
        event("user_annotation", "attention [0]", 1003, 20),
        op("c10d::allreduce_", 1070, 9),
        launch(90, 1071, "cuLaunchKernelEx"),
        kernel("ncclDevKernel_AllReduce", 90, 1075, 11, stream=20),
        launch(91, 1082, "cudaMemcpyAsync"),
        event("gpu_memcpy", "Memcpy DtoD", 1087, 3, 0, 7, correlation=91),
    ]
    return write(tmp_path, [*gpu_steps(4), *more])


def test_the_keys(path):
    run = tracelamp.load(path, step=0)
    assert times(run, "category,stream,call,range,thread") == {
        ("matmul", "7", "cudaLaunchKernel", "attention [0]", "[no thread]"): 30_000,
        ("elementwise", "7", "cudaLaunchKernel", "[no range]", "[no thread]"): 7000,
        ("communication", "20", "cuLaunchKernelEx", "[no range]", "[no thread]"): 11_000,
        ("copy", "7", "cudaMemcpyAsync", "[no range]", "[no thread]"): 3000,
    }
    assert times(run, "thread,stream", "host") == {("thread 1", "[no stream]"): 100_000}
    assert times(run, "call", "host")["cudaLaunchKernel"] == 4000


@pytest.mark.parametrize(
    ("where", "total"),
    [
        (["op=aten::*"], 148),
        (["op=aten::*", "step=1"], 37),
        (["range=attention [0]"], 30),
        (["op=[no op]"], 3),
        (["category=co*"], 14),
    ],
)
def test_every_command_takes_the_same_filter(path, tmp_path, where, total):
    flags = [part for condition in where for part in ("--where", condition)]
    run = tracelamp.load(path)
    assert cli_json("top", path, *flags)["total_ns"] == run.top(where=where)["time_ns"].sum() == total * 1000
    assert sum(folded(run, tmp_path, where=where).values()) == total * 1000
    exported = json.loads(gzip.decompress(run.export(tmp_path / "a.trace.json.gz", where=where).read_bytes()))
    assert sum(at["dur"] for at in exported["traceEvents"] if at["cat"] in ("kernel", "gpu_memcpy")) == total


def test_diff_and_export_take_it_on_the_command_line(path, tmp_path):
    assert [
        row["kernel"] for row in cli_json("diff", path, path, "--by", "kernel", "--where", "op=*add")["rows"]
    ] == ["add"]
    cli("export", path, "-o", tmp_path / "a.folded", "--where", "kernel=add")
    assert (tmp_path / "a.folded").read_text().split()[-1] == "28000"


@pytest.mark.parametrize("command", [["top"], ["whatif", "--speedup", "2"], ["export", "-o", "a.svg"]])
@pytest.mark.parametrize(
    ("where", "hint"),
    [
        (["kernel=gem"], "The nearest under kernel are 'gemm'"),
        (["op=gemm"], "It does match under the key kernel"),
        (["op=[python]"], "add --metric host"),
        (["kernel=gemm", "op=aten::add"], "all must hold together"),
    ],
)
def test_a_filter_that_matches_nothing_is_an_error_with_near_misses(path, command, where, hint):
    flags = [part for condition in where for part in ("--where", condition)]
    assert hint in cli(command[0], path, *command[1:], *flags, status=1, cwd=path.parent).stderr


@pytest.mark.parametrize(
    ("where", "speedup", "metric", "said"),
    [
        ("gemm", 2, None, "takes KEY=GLOB"),
        ("colour=red", 2, None, "The keys are"),
        ([], 2, None, "Say which work"),
        ("kernel=gemm", 0, None, "takes a factor"),
        ("kernel=gemm", "nan", None, "takes a factor"),
        ("kernel=gemm", "twice", None, "takes a factor"),
        ("kernel=gemm", 2, "memory", "device or host"),
    ],
)
def test_wrong_usage_of_whatif(path, where, speedup, metric, said):
    with pytest.raises(tracelamp.TracelampError, match=said):
        tracelamp.load(path).whatif(where, speedup, metric=metric)


def test_whatif_prints_now_predicted_and_what_binds_next(path):
    arguments = ("whatif", path, "--where", "line=net.py:5", "--metric", "host", "--speedup", "2x")
    said = " ".join(cli(*arguments).stdout.split())
    assert "Now 100.0 µs a step" in said and "Predicted 70.0 µs a step: a gain of 30.0 µs" in said
    assert "Then bound by the host" in said
    assert cli_json(*arguments) == tracelamp.load(path).whatif({"line": "net.py:5"}, 2, metric="host")


def test_critical_is_the_same_in_every_output(path, tmp_path):
    run = tracelamp.load(path)
    assert sum(times(run, "line,op", "critical").values()) == 400_000
    assert sum(folded(run, tmp_path, metric="critical").values()) == 400_000
    assert run.sql("SELECT sum(time_ns) FROM work WHERE metric = 'critical'").item() == 400_000
    assert cli_json("top", path, "--metric", "critical", "--step", "1-2")["total_ns"] == 200_000
    assert (
        sum(row["after_ns"] for row in cli_json("diff", path, path, "--metric", "critical")["rows"])
        == 100_000
    )


def test_the_page_has_the_path_and_the_gaps(path, tmp_path, browser):
    cli("report", path, "--html", tmp_path / "page.html")
    page = browser.open((tmp_path / "page.html").as_uri())
    assert "gemm" in page.locator("#gaps").inner_text()
    page.locator("#selection").get_by_role("button", name="critical", exact=True).click()
    assert (
        "net.py:5" in page.locator("#tables").inner_text() and "240" in page.locator("#tables").inner_text()
    )
    assert not page.problems
