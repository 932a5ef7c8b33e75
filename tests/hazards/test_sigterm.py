"""SIGTERM ends a job whose device, or whose collector, never finishes. The signals are real."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from cuda_stand_in import FINDS_STAND_IN
from support import Script, findings, kill_tree, times, until

import tracelamp

STUCK_DEVICE = """
    import pathlib, time
    import pytest, torch, tracelamp
    from cuda_stand_in import Cuda

    cuda = Cuda(pytest.MonkeyPatch(), ".")
    cuda.launch("collective")
    with tracelamp.profile("out"):
        cuda.unstuck.clear()
        torch.ones(2).sin()
        pathlib.Path("ready").touch()
        time.sleep(600)
"""
# The line tracer stands for any collector.
STUCK_COLLECTOR = """
    import ctypes, pathlib, signal, sys, time
    from tracelamp.capture.lines.backend import LinesBackend
    from tracelamp.capture.runtime import watchdog

    def stop(backend):
        pathlib.Path("stuck").touch()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGURG])
        ctypes.{library}(None).sleep(600)

    LinesBackend.stop = stop
    watchdog._SIGTERM_ECHO_SECONDS, watchdog._SIGTERM_SAVE_SECONDS = 0, {patience}
    pathlib.Path("ready").touch()
    time.sleep(600)
"""


def terminate(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)


def job_pid(script):
    until((script.folder / "ready").exists)
    (folder,) = until(lambda: [path for path in script.out.iterdir() if path.is_dir()])
    return int(folder.name.rpartition("-")[2])


def test_behind_a_stuck_collective_the_window_is_saved_and_the_job_ends(tmp_path):
    script = Script(tmp_path, STUCK_DEVICE)
    job = subprocess.Popen([sys.executable, script.path], cwd=tmp_path, env=os.environ | FINDS_STAND_IN)
    try:
        until((tmp_path / "ready").exists)
        job.terminate()
        assert job.wait(120) == -signal.SIGTERM
    finally:
        kill_tree(job)
    run = tracelamp.load(script.out)
    assert findings(run, "error") == {"device-stuck": 1}
    assert "aten::sin" in times(run, "op", "host")


@pytest.mark.parametrize(
    ("library", "patience", "signals", "ending"),
    [
        pytest.param("CDLL", 600, 2, signal.SIGTERM, id="a second signal"),
        pytest.param("CDLL", 0.2, 1, signal.SIGTERM, id="the deadline"),
        pytest.param("PyDLL", 2, 1, signal.SIGALRM, id="holding the GIL"),
    ],
)
def test_a_collector_that_never_stops_does_not_keep_the_job_alive(
    tmp_path, library, patience, signals, ending
):
    script = Script(tmp_path, STUCK_COLLECTOR.format(library=library, patience=patience))
    with script.running() as launcher:
        pid = job_pid(script)
        terminate(pid)
        until((tmp_path / "stuck").exists)
        if signals == 2:  # Two that come close together are heard as one.
            until(lambda: terminate(pid) or launcher.poll() is not None)
        assert launcher.wait(120) in (-ending, 128 + ending)
    with pytest.raises(tracelamp.TracelampError, match="window-lost"):
        tracelamp.load(script.out)


HANDLES_IT = """
    import os, signal, time, tracelamp
    from tracelamp.capture.runtime import watchdog

    watchdog._SIGTERM_GRACE_SECONDS = 0.5
    with tracelamp.profile("out", skip=0, steps=1, every=2) as recorder:
        with recorder.step():
            signal.signal(signal.SIGTERM, lambda *given: print("handled"))
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.1)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for _ in range(2):
            with recorder.step():
                time.sleep(0.5)
"""


def test_one_that_the_job_has_handled_is_not_held_against_a_later_window(tmp_path):
    done = Script(tmp_path, HANDLES_IT).bare()
    assert (done.returncode, done.stdout) == (0, "handled\n")
