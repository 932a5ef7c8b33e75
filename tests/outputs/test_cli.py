"""The command line's contract, and users' text staying text."""

import csv
import io
import re
import subprocess
import sys

import pytest
from support import ROOT, TRACELAMP, cli, cli_json, gpu_steps, kernel, launch, load, op, write

import tracelamp
from tracelamp.analysis.tables import TABLES
from tracelamp.render.names import short_kernel


@pytest.fixture
def path(tmp_path):
    return write(tmp_path, gpu_steps(3), secret="hunter2")


def test_top_json(path):
    shown = cli_json("top", path, "--by", "op,step", "--step", "1-2", "--limit", "1")
    assert (shown["schema"], shown["metric"], shown["total_ns"]) == (1, "device", 74_000)
    assert shown["rows"] == [{"op": "aten::mm", "step": "1", "time_ns": 30_000, "count": 1}]
    assert shown["rows_left_out"] == 3


def test_report_json_follows_the_filters(path):
    report = cli_json("report", path, "--step", "2", "--rank", "0")
    assert report == tracelamp.load(path, step=2, rank="0").report()
    assert report["coverage"] == {"op": 1.0, "module": 0.0, "line": 1.0}
    assert sum(report["ranks"][0]["steps"][0].pop("breakdown").values()) == 100_000
    assert report["ranks"] == [
        {
            "rank": 0,
            "steps": [
                {
                    "step": 2,
                    "stage": None,
                    "duration_ns": 100_000,
                    "window": 0,
                    "batch_size": None,
                    "tokens": None,
                    "paused_ns": 0,
                    "period_ns": 100_000,
                    "busy_ns": 37_000,
                }
            ],
            "device": {"events": 2, "sum_ns": 37_000, "busy_ns": 37_000, "span_ns": 45_000},
        }
    ]
    assert all(
        set(found) == {"code", "severity", "count", "message", "remedy"} for found in report["findings"]
    )


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["top", "--by", "colour"], 2, "The keys are"),
        (["top", "--metric", "joy"], 2, "device, host"),
        (["top", "--step", "3-1"], 2, "such as 2-5"),
        (["top", "--json", "--csv"], 2, "not both"),
        (["top", "--step", "9"], 1, "step 0-2"),
        (["report", "--rank", "4"], 1, "rank 0"),
        (["report", "--stage", "decode"], 1, "no stage"),
        (["export", "-o", "out.bmp"], 2, ".speedscope.json"),
        (["export", "-o", "trace.json", "--format", "svg"], 2, "part of the input"),
        (["export", "-o", "trace.json/out.svg"], 2, "Cannot write"),
        (["sql", "-q", "SELECT colour FROM work"], 2, "DESCRIBE work"),
    ],
)
def test_failures_name_the_cause_and_write_nothing(path, arguments, status, said):
    done = cli(arguments[0], path, *arguments[1:], status=status, cwd=path.parent)
    assert said in done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout == ""
    assert list(path.parent.iterdir()) == [path]


def test_debug_shows_the_traceback(path):
    assert "Traceback" in cli("top", path, "--by", "colour", "--debug", status=1).stderr


def test_a_metric_with_no_work_points_to_the_other(tmp_path):
    path = write(tmp_path, [op("a", 0, 5)])
    assert (
        "--metric host"
        in cli("export", path, "-o", tmp_path / "a.svg", "--metric", "device", status=1).stderr
    )
    assert "no-python-stacks" in cli("export", path, "-o", tmp_path / "a.svg").stderr


def named(tmp_path, names):
    events = [
        [op(name, 9 * at, 8), launch(at, 9 * at + 1), kernel(name, at, 9 * at + 3, 50 - at)]
        for at, name in enumerate(names)
    ]
    return write(tmp_path, [event for three in events for event in three])


@pytest.mark.parametrize(
    "arguments",
    [["report"], ["top"], ["top", "--json"], ["top", "--csv"], ["sql", "-q", "SELECT op FROM work"]],
)
def test_names_are_never_escapes_or_markup(tmp_path, arguments):
    path = named(tmp_path, ["[bold]x[/nothing] :smile:", "\x1b]0;title\x07\x9b2J\u202e\r"])
    shown = cli(arguments[0], path, *arguments[1:]).stdout
    assert "[bold]x[/nothing] :smile:" in shown
    assert not set(shown) & set("\x1b\x07\x9b\u202e\r")


@pytest.mark.parametrize(
    "arguments", [["top"], ["sql", "-q", "SELECT op, -time_ns FROM work WHERE metric = 'device' ORDER BY 2"]]
)
def test_csv_names_are_never_formulas(tmp_path, arguments):
    names = ["=cmd()", "+1", "-1", "@x", 'a,"b"']
    rows = list(
        csv.reader(io.StringIO(cli(arguments[0], named(tmp_path, names), *arguments[1:], "--csv").stdout))
    )
    assert [row[0] for row in rows[1:]] == ["'=cmd()", "'+1", "'-1", "'@x", 'a,"b"']
    assert abs(int(rows[1][1])) == 50_000


def test_long_kernel_names_are_shortened_for_display_only(tmp_path):
    name = "void at::native::vectorized_elementwise_kernel<4, AUnaryFunctor<float, at::native::MulFunctor<float> > >(int)"
    assert short_kernel(name) == "vectorized_elementwise_kernel<MulFunctor>"
    path = named(tmp_path, [name])
    assert short_kernel(name) in cli("top", path, "--by", "kernel").stdout
    assert cli_json("top", path, "--by", "kernel")["rows"][0]["kernel"] == name


def test_the_summary_fits_eighty_columns(tmp_path):
    shown = cli("report", named(tmp_path, ["x" * 300, "界" * 90]), env={"COLUMNS": "80"}).stdout
    assert max(map(len, shown.splitlines())) <= 80


def test_unknown_metadata_is_never_carried_over(path, tmp_path):
    run = tracelamp.load(path)
    outputs = [
        run.export(tmp_path / f"a.{suffix}").read_bytes() for suffix in ("svg", "pftrace", "speedscope.json")
    ]
    assert not any(
        b"hunter2" in output for output in [*outputs, run._repr_html_().encode(), str(run.report()).encode()]
    )


def test_sql_agrees_with_top(path):
    query = """SELECT op, sum(time_ns) AS time_ns, sum(count) AS count
        FROM work WHERE metric = 'host' GROUP BY op ORDER BY 2 DESC, 1"""
    assert cli_json("sql", path, "-q", query)["rows"] == cli_json("top", path, "--metric", "host")["rows"]
    run = tracelamp.load(path)
    assert run.sql(query).equals(run.top("op", metric="host"))


def test_every_sql_column_is_documented(tmp_path):
    run, sections = load(tmp_path, gpu_steps()), (ROOT / "docs/sql.md").read_text().split("\n## ")
    for table in TABLES:
        (section,) = (text for text in sections if text.startswith(f"`{table}`"))
        documented = {
            name
            for row in re.findall(r"^\| (`.*?) \|", section.split("| Keys |")[0], re.MULTILINE)
            for name in re.findall(r"`(\w+)`", row)
        }
        assert documented == set(run.sql(f"SELECT * FROM {table}").columns)


def test_a_closed_pipe_is_quiet(tmp_path):
    command = [*TRACELAMP, "sql", write(tmp_path, gpu_steps(2000)), "-q", "SELECT * FROM spans"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        job.stdout.readline()
        job.stdout.close()
        assert job.stderr.read() == b""


def test_the_job_side_imports_only_the_standard_library():
    program = "import sys; old = set(sys.modules); from tracelamp import profile, span; print(*set(sys.modules) - old)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name.partition(".")[0] for name in loaded} - set(sys.stdlib_module_names) == {"tracelamp"}
