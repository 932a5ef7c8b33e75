"""Real torch_xla on its CPU plug-in, and the real profiler servers. `make test-xla` runs these."""

import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import ROOT, TOOLS, Script, cli, findings, require, steps_of, times

import tracelamp
from tracelamp.remote import xla

pytestmark = pytest.mark.xla_server


@pytest.fixture(scope="module")
def xla_python():
    require(
        [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == [],
        "make test-xla",
    )
    require((TOOLS / "xla/ready").exists(), "make test-xla")
    return str(TOOLS / "xla/bin/python")


TORCH_XLA = """
    import os, torch, torch_xla
    torch.manual_seed(0)
    device = torch_xla.device()
    model = torch.nn.Linear(300, 300).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def step():
        y = model(torch.ones(300, 300, device=device))  # model
        y.tanh().sum().backward()
        optimizer.step()
        torch_xla.sync()
"""


def test_a_local_capture(xla_python, tmp_path):
    script = Script(
        tmp_path, TORCH_XLA + "\n    for _ in range(10): step()\n    print(model.weight.sum().item())"
    )
    run = script.record(python=xla_python)
    assert script.done.stdout == script.bare(xla_python).stdout
    assert steps_of(run) == [3, 4, 5, 6, 7]
    assert set(times(run, "step")) == set("34567")
    assert (script.line("model"), "aten__addmm") in times(run, "line,op")
    cli("check", script.out, "--min-coverage", "line=0.95")


def test_a_trace_without_metadata_fails_the_coverage_gate(xla_python, tmp_path):
    own = "\n    import torch_xla.debug.profiler as xp\n    step(); xp.start_trace('out'); step(); step(); xp.stop_trace()"
    script = Script(tmp_path, TORCH_XLA + own)
    assert script.bare(xla_python).returncode == 0
    assert "XLA_HLO_DEBUG=1" in cli("check", script.out, "--min-coverage", "line=0.95", status=1).stdout


@contextmanager
def running(command, folder, monkeypatch):
    monkeypatch.setenv("XLA_HLO_DEBUG", "1")
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as job:
        try:
            assert job.stdout.readline() == "ready\n"
            yield job
        finally:
            job.kill()


JAX_SERVER = """
    import sys, time, jax, jax.numpy as jnp
    work = jax.jit(lambda x: x @ x)  # work
    x = work(jnp.ones((300, 300)))
    jax.profiler.start_server(int(sys.argv[1]))
    print("ready", flush=True)
    for _ in range(12_000):
        sys.argv[2:] or work(x).block_until_ready()
        time.sleep(0.01)
"""


def test_a_remote_capture_of_two_hosts_at_once(xla_python, tmp_path, monkeypatch):
    loop = """
    import time, torch_xla.debug.profiler as xp
    server = xp.start_server(9101); step(); step(); print("ready", flush=True)
    for _ in range(6000): step(); time.sleep(0.02)
    """
    lazy, jitted = Script(tmp_path, TORCH_XLA + loop, "lazy.py"), Script(tmp_path, JAX_SERVER, "jitted.py")
    with (
        running([xla_python, "lazy.py"], tmp_path, monkeypatch),
        running([sys.executable, "jitted.py", "9102"], tmp_path, monkeypatch),
    ):
        done = cli("capture", "xla://127.0.0.1:9101,127.0.0.1:9102", "-o", lazy.out, "--seconds", "1")
    assert "2 ranks" in done.stdout
    lines = {Path(line).name for line in times(tracelamp.load(lazy.out), "line")}
    assert {lazy.line("model"), jitted.line("work")} <= lines


def test_a_closed_port_is_told_from_an_idle_job(xla_python, tmp_path, monkeypatch):
    assert (
        "the port is closed" in cli("capture", "xla://127.0.0.1:9103", "-o", tmp_path / "a", status=2).stderr
    )
    Script(tmp_path, JAX_SERVER)
    with running([sys.executable, "job.py", "9103", "idle"], tmp_path, monkeypatch):
        assert (
            "was idle"
            in cli(
                "capture", "xla://127.0.0.1:9103", "-o", tmp_path / "b", "--seconds", "0.3", status=1
            ).stderr
        )


def test_the_old_reply_style_in_which_the_server_writes_the_file(xla_python, tmp_path, monkeypatch):
    request = xla._service.Request
    monkeypatch.setattr(xla._service, "Request", lambda **fields: request(**{**fields, "emit_xspace": False}))
    script = Script(tmp_path, JAX_SERVER)
    with running([sys.executable, "job.py", "9104"], tmp_path, monkeypatch):
        assert xla.capture(xla.parse_targets(["xla://127.0.0.1:9104"]), 0.5, script.out) == []
    assert any(line.endswith(script.line("work")) for line in times(tracelamp.load(script.out), "line"))


FIT = """
    import sys, time, lightning, torch, torch_xla
    from tracelamp.lightning import TracelampProfiler

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False
            self.on_xla = [torch.nn.Linear(200, 200).to(torch_xla.device())]
        def training_step(self, batch, index):
            loss = self.on_xla[0](torch.ones(200, 200, device=torch_xla.device())).sum()  # model
            loss.backward()
            torch_xla.sync()
            if index == 6:
                print("ready", flush=True)
            time.sleep(0.02)
        def configure_optimizers(self):
            return None

    profiler = TracelampProfiler("out", skip=2, steps=3, xla_port=9105)
    quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
    trainer = lightning.Trainer(profiler=profiler, accelerator="cpu", max_epochs=1, **quiet)
    trainer.fit(Model(), torch.utils.data.DataLoader(range(3000)))
"""


def test_a_lightning_fit_has_numbered_steps_and_thunks_with_lines(xla_python, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    script = Script(tmp_path, FIT)
    with running([xla_python, "job.py"], tmp_path, monkeypatch):
        cli("capture", "xla://127.0.0.1:9105", "-o", tmp_path / "remote", "--seconds", "1")
    run = tracelamp.load(script.out)
    assert {
        (step, stage) for step, stage, line in times(run, "step,stage,line") if line == script.line("model")
    } == {(step, "train") for step in "234"}
    assert "xla-server-open" in findings(run)
    numbers = steps_of(tracelamp.load(tmp_path / "remote"))
    assert numbers[0] > 5
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
