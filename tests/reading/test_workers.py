"""The pool of reading processes, and the log of faults that became findings."""

import os
import signal
import subprocess
import sys
from contextlib import closing

import psutil
import pytest
from support import cli, findings, gpu_steps, until, write

import tracelamp
from tracelamp import workers
from tracelamp.loading import local
from tracelamp.readers.chrome import document

# Workers import it by name, in place of what they would call.
DIES = """
import os, signal
from tracelamp.loading.parse import parse

def on_rank_2(source, *more):
    assert os.getpid() != int(os.environ["DRIVER"]), "the driver must not read it itself"
    return os.kill(os.getpid(), signal.SIGKILL) if source.path.name == "2.json" else parse(source, *more)

def always(*arguments):
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def dies(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("code")
    (folder / "dies.py").write_text(DIES)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("DRIVER", str(os.getpid()))
    monkeypatch.setattr(workers, "cores", lambda: 2)
    return __import__("dies")


def test_a_killed_worker_is_an_error_that_names_its_file_and_costs_no_other(tmp_path, monkeypatch, dies):
    for rank in range(6):
        write(tmp_path, gpu_steps(), f"{rank}.json", distributedInfo={"rank": rank})
    monkeypatch.setattr(local, "_POOL_FROM_BYTES", 0)
    with monkeypatch.context() as patch:
        patch.setattr(local, "parse", dies.on_rank_2)
        run = tracelamp.load(tmp_path)
    assert [rank["rank"] for rank in run.report()["ranks"]] == [0, 1, 3, 4, 5]
    assert findings(run) == {"file-unreadable": 1}
    assert "2.json: the process that was reading it was killed" in run.findings[0]["message"]


def test_so_is_one_that_decodes_part_of_a_large_file(tmp_path, monkeypatch, dies):
    monkeypatch.setattr(document, "PARALLEL_FROM_BYTES", 0)
    monkeypatch.setattr(document, "cores", lambda: 2)
    monkeypatch.setattr(document, "_decode_on_a_guess", dies.always)
    with pytest.raises(
        tracelamp.TracelampError, match=r"trace\.json: the process that was reading it was killed"
    ):
        tracelamp.load(write(tmp_path, gpu_steps()))


def test_a_bug_in_a_worker_is_raised_with_its_traceback_and_closing_leaves_no_process():
    with closing(workers.Workers(1)) as pool:
        pid = pool.submit(os.getpid).result()
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            pool.submit(divmod, 1, 0).result()
        assert pool.submit(os.getpid).result() == pid != os.getpid()
    assert not psutil.pid_exists(pid)


def test_workers_do_not_run_the_callers_script_again_or_outlive_a_killed_driver(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import os\nfrom tracelamp.workers import Workers\n"
        "pool = Workers(1)\nprint(pool.submit(os.getpid).result(), flush=True)\ninput()"
    )
    with subprocess.Popen([sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        worker = psutil.Process(int(driver.stdout.readline()))
        assert worker.children() == []
        driver.send_signal(signal.SIGKILL)

    def has_ended():
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(has_ended, 30)


@pytest.mark.parametrize("how", [{"flags": ["--debug"]}, {"env": {"TRACELAMP_DEBUG": "1"}}, {}])
def test_debugging_shows_the_traceback_behind_a_finding(tmp_path, how):
    write(tmp_path, gpu_steps())
    write(tmp_path, b'{"schemaVersion": 1, "trace', "rank-1.json")
    done = cli("top", tmp_path, *how.get("flags", []), env=how.get("env"))
    assert "file-unreadable" in done.stdout
    assert ("rank-1.json failed\nTraceback" in done.stderr) == bool(how)
