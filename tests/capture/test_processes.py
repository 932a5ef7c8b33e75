"""Real torch jobs with child processes, threads and awkward endings."""

import shutil
import signal
import socket
import sys

import pytest
from support import Script, cli, findings, steps_of, times

import tracelamp

TRAIN = """
    import os, signal, sys, threading, time, torch

    def train(steps=10, each=lambda step: None, batches=None):
        model = torch.nn.Linear(4, 4)
        if torch.distributed.is_initialized():
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(model))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step, x in zip(range(steps), batches or torch.ones(steps, 4)):
            model(x).sum().backward()  # model
            each(step)
            optimizer.step()
"""


@pytest.mark.cluster
def test_torchrun_gives_one_rank_each_and_a_lost_one_is_an_error(tmp_path):
    script = Script(
        tmp_path,
        TRAIN
        + """
    torch.distributed.init_process_group("gloo")
    train()
    torch.distributed.destroy_process_group()
    """,
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    cli(
        "run",
        "-o",
        "out",
        "--",
        *torchrun,
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        "job.py",
        cwd=tmp_path,
    )
    run = tracelamp.load(script.out)
    assert [rank["rank"] for rank in run.report()["ranks"]] == [0, 1]
    assert steps_of(run, 0) == steps_of(run, 1) == [3, 4, 5, 6, 7]
    assert "0" in times(run, "module")
    assert findings(run) == {}

    (second,) = (path for path in script.out.glob("*/manifest.json") if '"rank": 1' in path.read_text())
    assert findings(tracelamp.load(second.parent)) == {"rank-missing": 1}
    shutil.rmtree(second.parent)
    assert "rank-lost" in cli("check", script.out, status=1).stdout


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_children_are_ranks_and_their_parent_is_not(tmp_path, method):
    script = Script(
        tmp_path,
        TRAIN
        + f"""
    def main(rank):
        train(steps=6)

    if __name__ == "__main__":
        torch.ones(2).erf()
        torch.multiprocessing.start_processes(main, nprocs=2, start_method="{method}")
    """,
    )
    run = script.record()
    assert [steps_of(run, rank) for rank in (0, 1)] == [[3, 4, 5]] * 2
    assert len(run.report()["ranks"]) == 2
    assert "process-left-out" in findings(run, "info")


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_dataloader_workers_are_not_ranks_and_run_no_profiler_of_torchs(tmp_path, method):
    script = Script(
        tmp_path,
        TRAIN
        + f"""
    class Rows(torch.utils.data.Dataset):
        transform = torch.nn.Linear(4, 4)
        def __len__(self):
            return 10
        def __getitem__(self, row):
            row = self.transform(torch.ones(4)).detach()
            assert not torch.autograd._profiler_enabled()
            return row

    if __name__ == "__main__":
        train(batches=torch.utils.data.DataLoader(Rows(), num_workers=1, multiprocessing_context="{method}"))
    """,
    )
    run = script.record()
    assert len(list(script.out.glob("*/manifest.json"))) == 1
    assert steps_of(run) == [3, 4, 5, 6, 7]
    assert "data" in times(run, "phase")


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        ("os.kill(os.getpid(), signal.SIGINT)", -signal.SIGINT),
        ("1 / 0", 1),
    ],
)
def test_a_job_that_ends_inside_the_window_keeps_its_steps(tmp_path, ending, status):
    script = Script(tmp_path, TRAIN + f"\n    train(each=lambda step: step == 5 and {ending})")
    run = script.record(status=status)
    assert steps_of(run) == [3, 4]
    assert "fewer-steps" in findings(run, "info")


def test_after_sigkill_the_warm_up_window_opens_and_the_loss_is_said(tmp_path):
    script = Script(tmp_path, TRAIN + "\n    train(each=lambda step: step == 5 and os.kill(os.getpid(), 9))")
    run = script.record(status=-signal.SIGKILL)
    assert steps_of(run) == [0, 1]
    assert findings(run, "error") == {"window-lost": 1}


def test_a_script_with_no_steps_gets_operators_and_lines(tmp_path):
    script = Script(tmp_path, "import torch\nx = torch.ones(900, 900)\nx = x @ x @ x @ x  # hot\n")
    run = script.record()
    assert run.top("line,op").row(0)[:2] == (script.line("hot"), "aten::mm")
    assert findings(run) == {}
    assert script.done.stderr.lstrip().startswith("Verdict")


@pytest.mark.parametrize(("steps", "recorded"), [(10, [3, 4, 5, 6, 7]), (5, [3, 4])])
def test_the_window_moves_to_the_thread_that_trains(python, tmp_path, steps, recorded):
    source = (
        TRAIN
        + f"\n    worker = threading.Thread(target=train, args=[{steps}])\n    worker.start(); worker.join()"
    )
    script = Script(tmp_path, source)
    run = script.record(python=python)
    assert steps_of(run) == recorded
    assert (script.line("model"), "aten::linear") in times(run, "line,op")
    assert findings(run) == {}


def test_a_window_on_a_thread_that_never_returns_does_not_crash_the_exit(tmp_path):
    script = Script(
        tmp_path,
        TRAIN
        + """
    stuck = threading.Event()
    def hang(step):
        if step == 5:
            stuck.set()
            threading.Event().wait()
    threading.Thread(target=train, args=[10, hang], daemon=True).start()
    stuck.wait()
    """,
    )
    run = script.record()
    assert findings(run, "error") == {"window-lost": 1}
    assert script.line("model") in times(run, "line")


def test_annotations_that_straddle_windows_do_not_corrupt_the_heap(tmp_path):
    Script(
        tmp_path,
        TRAIN
        + """
    import tracelamp
    held = []
    def straddle(step):
        while held:
            held.pop().__exit__(None, None, None)
        held.append(torch.profiler.record_function("straddling").__enter__())
        for _ in range(300):
            torch.ones(1)
    for number in range(20):
        with tracelamp.profile(f"run-{number}", skip=1, steps=1):
            train(3, straddle)
    print("survived")
    """,
    )
    done = cli("run", "-o", "out", "job.py", cwd=tmp_path, env={"MALLOC_PERTURB_": "165"})
    assert done.stdout == "survived\n"
    assert "tracelamp.profile() wrote" in done.stderr
    assert steps_of(tracelamp.load(tmp_path / "run-19")) == [1]
