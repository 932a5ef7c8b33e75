"""CUPTI serves one profiler, and torch's takes it even for the CPU. JAX is real, and its CPU passes for a GPU."""

import os
import subprocess
import sys

import pytest
from cuda_stand_in import FINDS_STAND_IN
from support import Script, findings, times

import tracelamp

# One process for all the jobs, since JAX cannot be unloaded and takes seconds to start.
JOBS = """
    import contextlib, pathlib, sys, types
    import jax, pytest, torch, tracelamp
    from cuda_stand_in import Cuda
    from jax._src import xla_bridge

    started = dict(xla_bridge.backends())
    sys.modules["jax_plugins"] = types.ModuleType("jax_plugins")
    jax.config.update("jax_platforms", "cuda,cpu")

    def start_jax():
        xla_bridge._backends.update(started, cuda=started["cpu"])

    @contextlib.contextmanager
    def machine(name):
        xla_bridge._backends.clear()
        with pytest.MonkeyPatch.context() as patch:
            cuda = Cuda(patch, ".")
            yield cuda
            pathlib.Path(name, "kineto-sessions").write_text(str(len(cuda.sessions)))

    for name, options in {"jax-block": {}, "jax-steps": {"skip": 1, "steps": 2}}.items():
        with machine(name), tracelamp.profile(name, **options) as recorder:
            torch.ones(2).sin()  # As in a DataLoader.
            start_jax()
            for _ in range(3):
                with recorder.step():
                    jax.jit(lambda x: x @ x)(jax.numpy.ones((64, 64))).block_until_ready()

    with machine("torch") as cuda, tracelamp.profile("torch"):
        cuda.launch("work")

    with machine("both") as cuda:
        start_jax()
        torch.cuda.init()
        with tracelamp.profile("both"):
            cuda.launch("work")
"""
WARNINGS = {"operators-not-started", "gpu-tracer-contended", "profiler-fault"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    script = Script(tmp_path_factory.mktemp("jax"), JOBS)
    subprocess.run(
        [sys.executable, script.path], cwd=script.folder, env=os.environ | FINDS_STAND_IN, check=True
    )
    return script.folder


@pytest.mark.parametrize("name", ["jax-block", "jax-steps"])
def test_torch_leaves_the_tracer_to_a_jax_job(runs, name):
    run = tracelamp.load(runs / name)
    assert (runs / name / "kineto-sessions").read_text() == "0"
    assert any("dot" in op for op in times(run, "op"))
    assert "torch-left-out" in findings(run, "info")
    assert not WARNINGS & set(findings(run))


def test_a_torch_job_that_only_imports_jax_is_recorded(runs):
    run = tracelamp.load(runs / "torch")
    assert set(times(run, "kernel", "device")) == {"work"}
    assert not WARNINGS & set(findings(run))


def test_where_both_use_the_gpu_the_loss_is_a_finding(runs):
    """JAX runs nothing in this window, which must not stop it from being read."""
    assert WARNINGS & set(findings(tracelamp.load(runs / "both"))) == {"gpu-tracer-contended"}
