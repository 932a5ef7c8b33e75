"""Findings about the recording itself, and the tracebacks behind them."""

import pytest
import torch
from support import Script, cli, findings, manifests, until

import tracelamp
from tracelamp.common import sockets


def test_operators_that_never_started_for_the_sake_of_a_gpu(tmp_path, monkeypatch):
    driver = tmp_path / "nvidiactl"
    driver.touch()
    monkeypatch.setattr("tracelamp.capture.frameworks.torch.backend._DRIVER_NODES", {"cuda": [driver]})
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    with tracelamp.profile(tmp_path / "run", skip=2, steps=1):
        torch.ones(2).sin()
        assert not torch.autograd._profiler_enabled()
    assert "operators-not-started" in findings(tracelamp.load(tmp_path / "run"), "info", "warning")


def test_with_no_control_socket_the_job_is_still_recorded(tmp_path, monkeypatch):
    too_deep = tmp_path / ("a socket's path has a hundred bytes at most " * 3)
    too_deep.mkdir()
    monkeypatch.setattr(sockets, "private_folder", lambda: too_deep)
    with tracelamp.profile(tmp_path / "run"):
        torch.ones(2).sin()
    run = tracelamp.load(tmp_path / "run")
    assert "control-unavailable" in findings(run, "info", "warning")
    assert "aten::sin" in run.top("op")["op"]


def test_a_standby_job_that_nobody_captured_and_a_job_that_is_still_recording(tmp_path):
    with tracelamp.profile(tmp_path / "standby", standby=True) as recorder, recorder.step():
        pass
    assert "no-window" in findings(tracelamp.load(tmp_path / "standby"), "info", "warning")

    script = Script(tmp_path, "import os, time\nwhile not os.path.exists('finish'):\n    time.sleep(0.01)\n")
    with script.running("--max-seconds", "0.1"):
        until(lambda: any(found["windows"] for found in manifests(script.out)))
        assert "job-running" in findings(tracelamp.load(script.out), "info")
    assert "job-running" not in findings(tracelamp.load(script.out), "info")


FAULTY = """
    import sys, time
    from tracelamp.capture.lines.log import LineLog

    def fail(*arguments):
        raise RuntimeError("planted")  # planted

    LineLog.take = fail
    sys.path.insert(0, ".")
    import sglang
    time.sleep(0.2)
"""


@pytest.mark.parametrize(
    ("options", "variable", "is_logged"),
    [([], "", False), ([], "0", False), (["--debug"], "", True), ([], "1", True)],
)
def test_debugging_shows_the_tracebacks_of_faults_in_the_job(tmp_path, options, variable, is_logged):
    (tmp_path / "sglang").mkdir()
    (tmp_path / "sglang/__init__.py").touch()
    script = Script(tmp_path, FAULTY)
    done = cli("run", *options, "-o", script.out, "job.py", cwd=tmp_path, env={"TRACELAMP_DEBUG": variable})
    assert findings(tracelamp.load(script.out)).keys() >= {"profiler-fault", "hook-unavailable"}
    for logged in ("lines could not save\nTraceback", "in fail", "SGLang's scheduler\nTraceback"):
        assert (logged in done.stderr) == is_logged


def test_a_framework_in_editable_mode_owns_no_traced_or_sampled_line(tmp_path):
    (tmp_path / "checkout/optax").mkdir(parents=True)
    (tmp_path / "checkout/optax/__init__.py").write_text(
        "import time\ndef update(seconds):\n    time.sleep(seconds)\n"
    )
    script = Script(
        tmp_path,
        """
        import sys, tracelamp
        sys.path.insert(0, "checkout")
        import optax
        with tracelamp.profile("out", standby=True, on_slow=3, steps=1) as recorder:
            for step in range(12):
                with recorder.step():
                    optax.update(0.4 if step == 10 else 0.002)  # calls
        """,
    )
    assert script.bare().returncode == 0
    run = tracelamp.load(script.out)
    assert run.report()["step_log"][0]["slow_steps"][0]["lines"][0]["line"] == script.line("calls")
    assert not any("optax" in line for line in run.top("line")["line"])


@pytest.mark.parametrize("imports", ["", "import torch"])
def test_a_jax_job_keeps_its_source_text(tmp_path, imports):
    script = Script(
        tmp_path,
        f"""
        {imports or "pass"}
        import jax, jax.numpy as jnp
        @jax.jit
        def step(x):
            return jnp.tanh(x @ x)  # traced
        x = jnp.ones((200, 200))
        for _ in range(9):
            x = step(x).block_until_ready()
        """,
    )
    script.record()
    assert "return jnp.tanh(x @ x)" in (script.out / "report.html").read_text()
