"""Under `tracelamp run`, a program behaves as it does under plain Python."""

import io
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support import TRACELAMP, Script, cli, findings, times

import tracelamp
from tracelamp.analysis import report
from tracelamp.cli import options, recording

SELF_PORTRAIT = """
    import json, sys
    main = sys.modules["__main__"]
    print(json.dumps([sys.argv, sys.path, __name__, main.__file__, sys.stdin.read(), getattr(sys, "marked", None)]))
"""


@pytest.mark.parametrize("program", [["job.py"], ["-m", "job"]])
def test_argv_main_path_stdin_and_sitecustomize(tmp_path, program):
    Script(tmp_path, SELF_PORTRAIT)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import sys; sys.marked = 'theirs'")
    arguments = [*program, "--steps", "x y", "-o", "--", "--help"]
    env = {"PYTHONPATH": str(tmp_path / "site")}
    plain = subprocess.run(
        [sys.executable, *arguments],
        input="fed",
        cwd=tmp_path,
        env={**os.environ, **env},
        capture_output=True,
        text=True,
    )
    assert json.loads(plain.stdout)[-2:] == ["fed", "theirs"]
    assert cli("run", *arguments, input="fed", cwd=tmp_path, env=env).stdout == plain.stdout
    (folder,) = (tmp_path / "tracelamp-runs").iterdir()
    assert (folder / "report.html").exists()


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(7)", 7),
        ("raise ValueError('theirs')", 1),
        ("os._exit(3)", 3),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)", -signal.SIGTERM),
        ("os.kill(os.getpid(), signal.SIGINT); time.sleep(60)", -signal.SIGINT),
    ],
)
def test_every_ending_keeps_its_status_and_gives_a_profile(tmp_path, ending, status):
    script = Script(tmp_path, f"import os, signal, sys, time\nsum(range(10**6))  # work\n{ending}\n")
    run = script.record(status=status)
    assert script.line("work") in times(run, "line")
    assert findings(run) == {}
    assert script.done.stderr.startswith(script.bare().stderr)


WAITING = """
    import signal, sys, time
    got = []
    if sys.argv[1:]:
        signal.signal(int(sys.argv[1]), lambda *_: got.append(1))
    print("ready", flush=True)
    while not got:
        time.sleep(0.01)
    time.sleep(0.6)
    print(len(got))
"""


def started(script, *arguments, options=()):
    command = [*TRACELAMP, "run", "-o", script.out, *options, script.path, *map(str, arguments)]
    job = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    assert job.stdout.readline() == "ready\n"
    return job


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_jobs_handler_exactly_once(tmp_path, send, number):
    job = started(Script(tmp_path, WAITING), int(number))
    send(job.pid, number)
    assert job.communicate(timeout=60)[0] == "1\n"
    assert job.returncode == 0


def test_sigterm_still_ends_a_job_that_hangs_outside_python(tmp_path):
    script = Script(
        tmp_path,
        """
        import ctypes
        lock, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
        libc.pthread_mutex_lock(lock)
        print("ready", flush=True); libc.pthread_mutex_lock(lock)
        """,
    )
    job = started(script)
    time.sleep(0.2)
    job.terminate()
    assert "window-lost" in job.communicate(timeout=60)[1]
    assert job.returncode == -signal.SIGTERM


def test_killing_the_launcher_kills_the_job(tmp_path):
    job = started(Script(tmp_path, WAITING))
    family = psutil.Process(job.pid).children()
    job.kill()
    assert job.communicate(timeout=60)[0] == ""  # The pipe closes only when the job has gone.
    assert len(family) == 2


def test_a_long_job_says_where_its_window_is(tmp_path):
    script = Script(tmp_path, WAITING)
    job = started(script, int(signal.SIGUSR1), options=["--max-seconds", "0.3"])
    assert f"tracelamp report {script.out}" in job.stderr.readline()
    assert "budget-reached" in findings(tracelamp.load(script.out))
    job.send_signal(signal.SIGUSR1)
    job.communicate(timeout=60)
    assert job.returncode == 0


def test_a_shell_command_is_followed_into_python(tmp_path):
    Script(tmp_path, "sum(range(10**6))")
    done = cli(
        "run", "-o", "out", "--", "sh", "-c", f"{sys.executable} job.py; exit 5", cwd=tmp_path, status=5
    )
    assert "job.py:1" in done.stderr


def test_a_command_that_never_loads_us_is_explained(tmp_path):
    done = cli("run", "--", sys.executable, "-I", "-c", "print(1)", cwd=tmp_path)
    assert done.stdout == "1\n"
    assert "PYTHONPATH" in done.stderr


def test_wrong_usage_stops_before_the_job_starts(tmp_path):
    script = Script(tmp_path, "print('ran')")
    script.record()
    for arguments, cause in [
        (["-o", "out", "job.py"], "never overwritten"),
        (["--steps", "0", "job.py"], "steps must be"),
        (["-o", "job.py", "job.py"], "Cannot use"),
        (["absent.py"], "no script or command"),
    ]:
        done = cli("run", *arguments, cwd=tmp_path, status=2)
        assert cause in done.stderr
        assert done.stdout == ""


def test_a_run_folder_holds_no_environment_and_opens_elsewhere(tmp_path):
    script = Script(tmp_path, "total = sum(range(10**6))")
    script.record(env={"SECRET_TOKEN": "hunter2-value"}, arguments=["--key", "hunter2-argument"])
    assert not any(b"hunter2" in path.read_bytes() for path in script.out.rglob("*") if path.is_file())
    script.path.unlink()
    assert "total = sum(range(10**6))" in cli("report", script.out.rename(tmp_path / "moved")).stdout


def test_the_summary_and_the_page_share_one_report(tmp_path, monkeypatch):
    with tracelamp.profile(tmp_path):
        sum(range(100_000))
    made, real = [], report.diagnose
    monkeypatch.setattr(report, "diagnose", lambda *given: made.append(given) or real(*given))
    recording.summarise(options.read([str(tmp_path)]), tmp_path, io.StringIO())
    assert len(made) == 1 and (tmp_path / "report.html").exists()
