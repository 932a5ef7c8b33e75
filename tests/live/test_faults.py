"""After each fault the job goes on, a finding says so, and the next window works."""

import os
import subprocess
import sys

import pytest
import torch
from support import Script, findings, manifests, require, steps_of

import tracelamp
from tracelamp.capture.frameworks.torch.backend import TorchBackend
from tracelamp.capture.lines.backend import LinesBackend


def steps_with(run, op):
    return sorted(run.sql(f"SELECT DISTINCT step FROM spans WHERE name = '{op}'")["step"])


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (TorchBackend, "start"),
        (TorchBackend, "_mark_clock"),
        (TorchBackend, "stop"),
        (torch.autograd.profiler.profile, "__exit__"),
        (LinesBackend, "start"),
        (LinesBackend, "stop"),
    ],
)
def test_a_backend_that_raises(tmp_path, monkeypatch, owner, name):
    def fail(*arguments):
        monkeypatch.undo()
        raise RuntimeError("planted")

    monkeypatch.setattr(owner, name, fail)
    with tracelamp.profile(tmp_path, standby=True, steps=1, every=2) as recorder:
        for _ in range(5):
            with recorder.step():
                torch.ones(2).sin()
    run = tracelamp.load(tmp_path)
    assert findings(run, "error") == {"profiler-fault": 1}
    assert steps_with(run, "aten::sin")[-1] == 4
    assert tracelamp.load(tmp_path, step=4).report()["coverage"]["line"] > 0.9
    assert sys.gettrace() is None and not torch.autograd._profiler_enabled()


def test_another_profiler_is_active(tmp_path):
    with tracelamp.profile(tmp_path, standby=True, steps=1, every=2) as recorder:
        with torch.profiler.profile() as theirs:
            for _ in range(3):
                with recorder.step():
                    torch.ones(2).sin()
        for _ in range(2):
            with recorder.step():
                torch.ones(2).sin()
    assert [event.name for event in theirs.events()].count("aten::sin") == 3
    run = tracelamp.load(tmp_path)
    assert findings(run) == {"other-profiler-active": 1}
    assert (steps_of(run), steps_with(run, "aten::sin")) == ([2, 4], [4])


def test_a_full_and_a_read_only_disk(tmp_path):
    script = Script(
        tmp_path,
        """
        import os, shutil, subprocess, torch, tracelamp
        def mount(options):
            subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", "disk"], check=True)
        os.mkdir("disk")
        mount("size=4m")
        with tracelamp.profile("disk/run", standby=True, steps=1, every=2) as recorder:
            for step in range(9):
                if step == 1:  # Room for our small records, and not for torch's trace.
                    open("disk/filler", "wb").write(bytes((4 << 20) - 50_000))
                if step == 3:
                    os.remove("disk/filler")
                    mount("remount,ro")
                if step == 5:
                    mount("remount,rw")
                with recorder.step():
                    total = sum(torch.ones(2).sin().sum() for _ in range(100))
        shutil.copytree("disk/run", "out")
        print(f"{total:.2f}")
        """,
    )
    isolated = ["unshare", "--map-root-user", "--mount"]
    require(subprocess.run([*isolated, "true"]).returncode == 0, "unshare, with user namespaces")
    done = subprocess.run([*isolated, sys.executable, "job.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "168.29\n"), done.stderr
    run = tracelamp.load(script.out)
    (fault,) = (found["message"] for found in run.findings if found["severity"] == "error")
    assert ("full disk" in fault or "No space" in fault) and "Read-only" in fault
    assert steps_with(run, "aten::sin") == [6, 8]
    assert run.report()["step_log"][0]["steps"] == 9


def test_a_fork_inside_a_window_leaves_the_parents_socket_and_windows_alone(tmp_path):
    script = Script(
        tmp_path,
        """
        import os, subprocess, sys, torch, tracelamp
        with tracelamp.profile("out", standby=True, steps=1, every=2) as recorder:
            for step in range(5):
                with recorder.step():
                    if step == 2:
                        recorder.pause("ops")
                        if os.fork() == 0:
                            recorder.resume()
                            torch.ones(2).cos()
                            sys.exit(7)
                        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
                        recorder.resume()
                    torch.ones(2).sin()
            subprocess.run([sys.executable, "-m", "tracelamp", "ctl", "out"], check=True)
        """,
    )
    done = script.bare()
    assert done.stdout.startswith("7\nprocess") and done.returncode == 0, done.stderr
    run = tracelamp.load(script.out)
    assert (steps_with(run, "aten::sin"), steps_with(run, "aten::cos")) == ([2, 4], [])
    assert run.report()["step_log"][0]["steps"] == 5


@pytest.mark.slow
def test_200_windows_beside_a_busy_thread_and_an_open_span(tmp_path):
    script = Script(
        tmp_path,
        """
        import gc, threading, time, torch, tracelamp
        model = torch.nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        over = threading.Event()
        def busy():
            while not over.is_set():
                with torch.profiler.record_function("other"):
                    (torch.ones(8, 8) @ torch.ones(8, 8)).sum()
        thread = threading.Thread(target=busy)
        thread.start()
        gc.freeze()
        with tracelamp.span("ours"), torch.profiler.record_function("throughout"):
            for step in range(201):
                straddling = torch.profiler.record_function("straddles")
                with straddling:
                    model(torch.ones(8)).sum().backward()
                    optimizer.step()
        over.set()
        thread.join()
        print("finished")
        """,
    )
    run = script.record("--skip", 1, "--steps", 1, "--every", 1, env={"MALLOC_PERTURB_": "165", **os.environ})
    assert script.done.stdout == "finished\n"
    assert steps_of(run) == [198, 199, 200]
    assert findings(run, "info")["windows-rotated"] == 197
    assert findings(run, "error") == {}
    assert manifests(script.out)[0]["steps_seen"] == 201
