"""`tracelamp capture` and `tracelamp ctl` against real jobs."""

import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import (
    TRACELAMP,
    Script,
    cli,
    cli_json,
    findings,
    free_port,
    kill_tree,
    manifests,
    steps_of,
    times,
    until,
)

import tracelamp
from tracelamp.common import sockets
from tracelamp.remote.job import Job

DISTRIBUTED = """
    import os, sys, time
    import torch, torch.distributed as dist

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    steps, last = 0, int(sys.argv[1])
    while True:
        model(torch.randn(4, 8) + dist.get_rank()).square().mean().backward()  # forward
        time.sleep(0 if last else 0.02)
        optimizer.step()
        steps += 1
        over = torch.tensor(int(steps == last if last else os.path.exists("finish")))
        dist.all_reduce(over)
        if over:
            break
    if dist.get_rank() == 0:
        print(steps, model.module.weight.sum().item().hex())
    dist.destroy_process_group()
"""


def torchrun(*arguments):
    address = ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        *address,
        "job.py",
        *arguments,
    ]


def statuses(script):
    return [at.status or {} for at in Job(script.out).ask_all({"command": "status"})]


def stepping(script, ranks=1):
    until(lambda: sum(at.get("steps_finished", 0) > 3 for at in statuses(script)) == ranks)


def client(script, *arguments):
    command = [*TRACELAMP, "capture", script.out, *arguments]
    return subprocess.Popen(
        command, cwd=script.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


@pytest.mark.cluster
def test_two_ranks_in_standby(tmp_path):
    script = Script(tmp_path, DISTRIBUTED)
    with script.running("--standby", command=torchrun("0")) as job:
        stepping(script, ranks=2)
        assert not list(script.out.glob("*/window-*"))
        seen = []
        for number, target in enumerate([script.out, job.pid, statuses(script)[1]["pid"]]):
            done = cli("capture", target, "--steps", 3, "-o", tmp_path / f"capture-{number}")
            assert "2 ranks" in done.stdout and script.line("forward") in done.stdout
            run = tracelamp.load(tmp_path / f"capture-{number}")
            first = steps_of(run)[0]
            assert steps_of(run, 0) == steps_of(run, 1) == [first, first + 1, first + 2]
            assert findings(run, "error") == {}
            seen += steps_of(run)

        first_client = client(script, "--steps", "150")
        until(lambda: [at.get("state") for at in statuses(script)] == ["recording"] * 2)
        assert "another capture is under way" in cli("capture", script.out, status=2, cwd=tmp_path).stderr
        first_client.kill()
        first_client.communicate()
        until(lambda: [at.get("state") for at in statuses(script)] == ["standby"] * 2)
        cli("capture", script.out, "--seconds", 0.2, "-o", tmp_path / "timed")
        assert steps_of(tracelamp.load(tmp_path / "timed"))
    assert job.returncode == 0
    whole = tracelamp.load(script.out)
    assert steps_of(whole)[:9] == seen
    assert len(steps_of(whole)) > 9 + 150

    result = (tmp_path / "stdout").read_text()
    assert (
        subprocess.check_output(
            torchrun(result.split()[0]), cwd=tmp_path, text=True, stderr=subprocess.DEVNULL
        )
        == result
    )
    assert [log["steps"] for log in whole.report()["step_log"]] == [int(result.split()[0])] * 2
    assert "has ended" in cli("capture", script.out, status=2, cwd=tmp_path).stderr


# No framework, so that these start quickly. Each process marks its own steps.
PLAIN = """
    import ctypes, os, threading, time
    import tracelamp

    def hang_if_asked():
        while os.path.exists("hang"):
            threading.Event().wait(0.05)  # waits
        if os.path.exists("freeze"):
            ctypes.PyDLL(None).pthread_mutex_lock(mutex)  # frozen

    mutex = ctypes.create_string_buffer(64)
    ctypes.PyDLL(None).pthread_mutex_lock(mutex)
    with tracelamp.profile("out", standby=True) as recorder:
        while not os.path.exists("finish"):
            with recorder.step():
                time.sleep(0.01)  # works
                hang_if_asked()
"""


@pytest.fixture
def plain(tmp_path):
    script, jobs = Script(tmp_path, PLAIN), []

    def start(ranks=1):
        for rank in range(ranks):
            place = {"RANK": str(rank), "WORLD_SIZE": str(ranks)}
            jobs.append(subprocess.Popen([sys.executable, "job.py"], cwd=tmp_path, env=os.environ | place))
        stepping(script, ranks)
        return jobs

    script.start = start
    yield script
    for job in jobs:
        kill_tree(job)


def test_only_the_owner_can_reach_it_and_nothing_listens_on_the_network(plain):
    (job,) = plain.start()
    (path,) = sockets.private_folder().glob(f"{job.pid}-*.sock")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    assert psutil.Process(job.pid).net_connections("inet") == []
    (plain.folder / "finish").touch()
    assert job.wait(60) == 0
    assert not list(path.parent.glob(f"{job.pid}-*"))


def test_pause_resume_and_stop(plain):
    plain.start()
    assert cli_json("ctl", plain.out, "pause", "python")["ranks"][0]["paused"] == ["python"]
    assert "paused (device, memory, ops, python)" in cli("ctl", plain.out, "pause").stdout
    assert "Resume it first" in cli("capture", plain.out, status=2, cwd=plain.folder).stderr
    assert cli_json("ctl", plain.out, "resume")["ranks"][0]["paused"] == []
    waiting = client(plain, "--steps", "100000", "-o", "cut")
    until(lambda: any(at["recorded"] for at in statuses(plain)[0].get("captures", {}).values()))
    cli("ctl", plain.out, "stop")
    assert "of 100000 steps: it was stopped" in waiting.communicate(timeout=60)[1]
    assert waiting.returncode == 0
    assert plain.line("works") in times(tracelamp.load(plain.folder / "cut"), "line")
    assert "rank 0: standby, in step" in cli("ctl", plain.out).stdout


def test_stacks_of_a_job_that_hangs_even_holding_the_gil(plain):
    (job,) = plain.start()
    (plain.folder / "hang").touch()
    until(lambda: statuses(plain)[0]["since_ns"] > 5e8)
    (rank,) = cli_json("ctl", job.pid, "stacks")["ranks"]
    assert rank["threads"][0]["line"] == plain.line("waits")
    failed = cli("capture", plain.out, "--timeout", 0.3, status=1, cwd=plain.folder)
    assert "rank 0 failed: no step that was asked for began in 0.3 s" in failed.stderr

    (plain.folder / "freeze").touch()
    (plain.folder / "hang").unlink()
    until(lambda: statuses(plain) == [{}])
    said = cli("ctl", plain.out, "stacks").stdout
    assert f"rank 0: not answering, last logged step {rank['steps_finished'] - 1}" in said
    assert plain.line("frozen") in said
    assert job.poll() is None


def test_a_rank_that_dies_is_named_and_the_others_are_kept(plain):
    jobs = plain.start(ranks=2)
    waiting = client(plain, "--steps", "150", "-o", "half")
    until(lambda: [at.get("state") for at in statuses(plain)] == ["recording"] * 2)
    jobs[1].kill()
    assert "rank 1 failed: it ended before its window was saved" in waiting.communicate(timeout=60)[1]
    assert waiting.returncode == 1
    run = tracelamp.load(plain.folder / "half")
    assert len(steps_of(run)) == 150
    assert "rank-lost" in findings(run)


def test_after_sigkill_the_socket_is_stale_and_windows_and_step_log_open(plain):
    (job,) = plain.start()
    cli("capture", plain.out, "--steps", 2, cwd=plain.folder)
    reached = statuses(plain)[0]["steps_finished"]
    until(lambda: next(plain.out.glob("*/steps.bin")).stat().st_size > 56 * reached)
    job.send_signal(signal.SIGKILL)
    job.wait()
    assert list(sockets.private_folder().glob(f"{job.pid}-*.sock")) or not Path(f"/proc/{job.pid}").exists()
    assert "was killed" in cli("ctl", plain.out, status=2).stderr
    assert not list(sockets.private_folder().glob(f"{job.pid}-*"))
    assert "does not exist" in cli("capture", job.pid, status=2, cwd=plain.folder).stderr
    with next(plain.out.glob("*/steps.bin")).open("ab") as log:
        log.write(b"half a record")
    report = cli_json("report", plain.out)
    assert len(report["ranks"][0]["steps"]) == 2
    assert report["step_log"][0]["steps"] >= reached


def test_a_job_with_no_steps_is_captured_by_time(tmp_path):
    script = Script(
        tmp_path,
        """
        import os, time
        while not os.path.exists("finish"):
            time.sleep(0.01)  # idles
        """,
    )
    with script.running("--standby") as job:
        until(lambda: manifests(script.out))
        assert script.line("idles") in cli("capture", script.out, "--seconds", 0.3, cwd=tmp_path).stdout
    assert job.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["capture", "nowhere"], "is not a target"),
        (["capture", ".", "--steps", 1, "--seconds", 1], "not both"),
        (["ctl", ".", "restart"], "must be one of"),
        (["ctl", ".", "pause", "gpu"], "ops, device, python, memory"),
        (["ctl", "."], "No job of yours"),
        (["run", "--standby", "--steps", 2, "x.py"], "Give the steps to tracelamp capture"),
        (["run", "--on-slow", "fast", "x.py"], "such as 3x"),
        (["run", "--every", 2, "--steps", 3, "x.py"], "at least steps"),
    ],
)
def test_wrong_usage(tmp_path, arguments, said):
    assert said in cli(*arguments, status=2, cwd=tmp_path).stderr


def test_doctor_records_each_framework_and_names_a_broken_one(tmp_path):
    (tmp_path / "torch_xla.py").write_text("raise ImportError('libtpu is missing')")
    checks = cli_json("doctor", env={"PYTHONPATH": str(tmp_path)}, status=1)["checks"]
    found = {(check["subject"], check["device"]): check for check in checks}
    assert "aten::mm" in found["torch", "cpu"]["detail"]
    assert "libtpu is missing" in found["torch_xla", ""]["detail"]
    assert [key for key, check in found.items() if check["status"] != "ok"] == [("torch_xla", "")]


POOL = """
    import os, time, torch
    from concurrent.futures import ThreadPoolExecutor

    model, pool = torch.nn.Linear(8, 8), ThreadPoolExecutor(1)
    open("ready", "w").close()
    while not os.path.exists("finish"):
        if os.path.exists("request"):
            pool.submit(lambda: model(torch.ones(8))).result()  # served
            os.remove("request")
        time.sleep(0.01)
"""


@pytest.mark.parametrize("asked", [("--steps", "3"), ("--seconds", "5")])
def test_a_capture_of_a_model_on_a_worker_ends_with_no_further_request(tmp_path, asked):
    script, request = Script(tmp_path, POOL), tmp_path / "request"

    def serve():
        request.touch()
        until(lambda: not request.exists())

    with script.running("--standby"):
        until((tmp_path / "ready").exists)
        capture = client(script, *asked, "-o", "captured")
        try:
            until(lambda: statuses(script)[0]["captures"])
            if "--seconds" in asked:
                until(lambda: statuses(script)[0]["state"] == "recording", 20)
            for _ in range(3):
                serve()
            assert capture.wait(30) == 0
        finally:
            kill_tree(capture)
    run = tracelamp.load(tmp_path / "captured")
    assert len(steps_of(run)) == 3 and script.line("served") in times(run, "line")


def test_a_main_thread_that_waits_for_a_signal_is_not_woken(tmp_path):
    source = """
        import os, signal, threading, time, torch

        model, done = torch.nn.Linear(8, 8), []

        def work():
            for _ in range(20):
                model(torch.ones(8))
                time.sleep(0.02)
            done.append(True)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

        signal.signal(signal.SIGUSR1, lambda *_: None)
        threading.Thread(target=work, daemon=True).start()
        signal.pause()
        print(done)
    """
    script = Script(tmp_path, source)
    assert cli("run", "-o", script.out, script.path).stdout == "[True]\n"


def test_in_standby_the_worker_of_such_a_thread_can_be_captured(tmp_path):
    source = """
        import os, signal, threading, time, torch

        def work():
            model = torch.nn.Linear(8, 8)
            while not os.path.exists("finish"):
                model(torch.ones(8))  # works
                time.sleep(0.02)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

        signal.signal(signal.SIGUSR1, lambda *_: None)
        threading.Thread(target=work, daemon=True).start()
        signal.pause()
    """
    script = Script(tmp_path, source)
    with script.running("--standby"):
        until(lambda: list(script.out.glob("*/steps.bin")))
        cli("capture", script.out, "--steps", 2, "-o", tmp_path / "got")
    assert (script.line("works"), "aten::addmm") in times(tracelamp.load(tmp_path / "got"), "line,op")


def test_a_closed_pipe_loses_neither_the_status_nor_the_page(tmp_path):
    script = Script(tmp_path, "import sys\nsum(range(1000))\nsys.exit(7)\n")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*TRACELAMP, "run", "-o", script.out, script.path], stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == 7 and (script.out / "report.html").exists()
