"""Ordinary accidents while a job is recorded: each gets its own diagnosis, and the job goes on."""

import socket
import subprocess
from dataclasses import asdict

import pytest
from support import TRACELAMP, Script, cli, findings, manifests, times, until

import tracelamp
from tracelamp.capture.policy.request import Request
from tracelamp.common import sockets

JOB = """
    import os, resource, shutil, sys, time
    time.sleep(0.1)
    {accident}
    time.sleep(0.1)
    print("done")
"""


def job_with(tmp_path, accident):
    return Script(tmp_path, JOB.format(accident=accident))


def test_a_failed_write_is_not_taken_for_a_death(tmp_path):
    script = job_with(tmp_path, "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))")
    done = cli("run", "-o", script.out, script.path)
    assert done.stdout == "done\n"
    assert "write-failed" in done.stderr and "File too large" in done.stderr
    assert "window-lost" not in done.stderr and "fewer steps" not in done.stderr


@pytest.mark.parametrize(
    "accident",
    ["shutil.rmtree('out')", "os.rename('out', 'old')", "time.sleep(0.6); os.system('rm -r out/*')"],
)
def test_a_run_folder_that_goes_while_the_job_runs(tmp_path, accident):
    script = job_with(tmp_path, accident)
    done = cli("run", "-o", script.out, script.path, cwd=tmp_path)
    assert done.stdout == "done\n"
    assert (
        "deleted, moved or emptied while the job ran" in done.stderr and "loaded tracelamp" not in done.stderr
    )


def test_a_caught_recursion_error_costs_only_the_rest_of_its_step(tmp_path, python):
    script = Script(
        tmp_path,
        """
        import pdb, time, tracelamp
        def deep():
            time.sleep(0.0001)
            deep()
        with tracelamp.profile("out") as recorder:
            for number in range(8):
                with recorder.step():
                    if number == 4:
                        try:
                            deep()
                        except RecursionError:
                            pass
                    time.sleep(0.05)  # sleep
        """,
    )
    assert script.bare(python, installed=True).stderr == ""
    run = tracelamp.load(script.out)
    assert findings(run).keys() <= {"line-tracer-interrupted", "low-coverage"}
    for step in (3, 5, 7):
        assert times(tracelamp.load(script.out, step=step), "line")[script.line("sleep")] > 45e6
    assert times(run, "line").get("job.py:4", 0) < 40e6, "the rest of the step is not the recursion's"


@pytest.mark.parametrize("closed", ["2>&-", ">&-", ">&- 2>&- <&-"])
def test_closed_streams_stay_closed_for_the_job_and_get_nothing_of_ours(tmp_path, closed):
    script = job_with(tmp_path, "open('seen', 'w').write(repr([sys.stdout is None, sys.stderr is None]))")
    command = ["bash", "-c", f'"$@" {closed}', "-", *TRACELAMP, "run", "-o", "out", "job.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    no_stdout = closed.startswith(">")
    assert (done.returncode, done.stdout) == (0, "" if no_stdout else "done\n")
    assert (tmp_path / "seen").read_text() == repr([no_stdout, "2>" in closed])
    assert (script.out / "report.html").exists() and "Error" not in done.stderr


def test_a_stderr_that_cannot_be_written_costs_neither_the_page_nor_the_status(tmp_path):
    script = job_with(tmp_path, "pass")
    with script.path.open() as read_only:
        for arguments, status in ((["run", "-o", "out", "job.py"], 0), (["report", "absent"], 2)):
            assert (
                subprocess.run([*TRACELAMP, *arguments], cwd=tmp_path, stderr=read_only).returncode == status
            )
    assert (script.out / "report.html").exists()


def test_a_malformed_request_is_only_refused(tmp_path):
    script = Script(
        tmp_path,
        """
        import os, time, tracelamp
        with tracelamp.profile("own", standby=True) as recorder:
            while not os.path.exists("finish"):
                with recorder.step():
                    time.sleep(0.01)
        """,
    )
    request = asdict(Request.checked(whole_block=False, steps=2, skip=0))
    good = {"command": "capture", "id": "x", "request": request, "wait_seconds": 30}
    wrong = [
        *({**good, "request": {**request, name: value}} for name in request for value in ("x", [1], -1)),
        *({**good, "request": {**request, name: None}} for name in ("skip", "max_seconds", "stages")),
        *(
            {**good, name: value}
            for name in ("request", "first_step", "wait_seconds")
            for value in ("x", [], -1)
        ),
        {**good, "wait_seconds": float("nan")},
        {"command": "pause", "activities": 5},
        {"command": "capture"},
    ]

    def ask(message):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(sockets.socket_path(manifest["pid"], manifest["started_ns"])))
            sockets.send(connection, message)
            return sockets.receive(connection)

    with script.running("--standby"):
        (manifest,) = until(lambda: manifests(tmp_path / "own"))
        assert [message for message in wrong if "refused" not in ask(message)] == []
        assert "refused" not in ask(good)
        until(lambda: ask({"command": "status"})["windows"])
    cli("check", tmp_path / "own")
