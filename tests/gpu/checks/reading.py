"""Asks the command line about a run, and names the lines of jobs."""

import io
import json
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

from harness.rows import equal

from tracelamp.cli.main import app

HERE = Path(__file__).parent


def ask(*arguments):
    """In this process, as starting another takes longer than most answers."""
    with redirect_stdout(io.StringIO()) as printed:
        app([*map(str, arguments), "--json"], standalone_mode=False)
    return json.loads(printed.getvalue())


def top(run, by, *options):
    """The heaviest first. Lines are cut to `file:number`."""
    rows = ask("top", run, "--by", by, "--limit", 0, *options)["rows"]
    return [{**row, "line": short(row["line"])} if "line" in row else row for row in rows]


def calls(run, op, *options):
    """How often each line ran that operator, or on a GPU its kernels."""
    return [f"{row['count']} at {row['line']}" for row in top(run, "op,line", *options) if row["op"] == op]


def report(run):
    """It is also kept beside the run, to read with the table."""
    found = ask("report", run)
    run.with_name(f"{run.name}.report.json").write_text(json.dumps(found))
    print(f"{run.name}: {found['verdict']}")
    for finding in found["findings"]:
        print(f"  {finding['severity']} {finding['code']}: {finding['message']}")
    return found


def steps_of(report):
    return [step for rank in report["ranks"] for step in rank["steps"]]


def codes(answer):
    return [finding["code"] for finding in answer["findings"]]


def nothing_lost(*reports):
    lost = {
        finding["code"]
        for found in reports
        for finding in found["findings"]
        if finding["severity"] == "error" or finding["code"] == "hook-unavailable"
    }
    return equal("errors in the capture", [], sorted(lost))


def short(line):
    return line and line.rpartition("/")[2]


def marked(path, mark):
    """The one line that ends with the comment `mark`. `path` is from the suite's folder."""
    lines = enumerate((HERE.parent / path).read_text().splitlines(), 1)
    (number,) = (at for at, text in lines if text.endswith(f"  # {mark}"))
    return f"{Path(path).name}:{number}"


def run_program(run, path, *, options=(), arguments=(), env=None):
    """Records it with `tracelamp run`, and returns what it printed."""
    command = ["-m", "tracelamp", "run", "-o", run, *options, HERE.parent / path, *arguments]
    done = subprocess.run(
        [sys.executable, *command], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, env=env
    )
    if done.returncode:
        raise RuntimeError(
            f"tracelamp run {' '.join([*options, path])} exited with {done.returncode}; see the log"
        )
    return done.stdout
