"""The whole run under the transformers Trainer, Lightning and JAX, with no change to the job."""

import pytest
import torch
from support import Script, cli_json, times
from torch.utils.checkpoint import checkpoint

import tracelamp


def own_rows(script, file):
    """The text of the trainer's lines that own host time."""
    (window, *_), lines = script.run._view.windows, times(script.run, "line", "host")
    return " ".join(
        text
        for path, texts in window.source_lines.items()
        for number, text in texts.items()
        if file in path and f"{path}:{number}" in lines
    )


@pytest.mark.slow
def test_a_trainer_that_mostly_evaluates(job):
    script = job("trainer", 500)
    verdict = script.report["verdict"]
    assert verdict.startswith("evaluation-heavy, in Trainer.") and script.line("train") in verdict
    script.assert_shares_agree()
    rows = own_rows(script, "transformers/trainer.py")
    assert all(work in rows for work in ("optimizer.step()", "clip_grad_norm_", "self.log("))
    host = times(script.run, "line", "host")
    assert host.get(script.line("train"), 0) < 0.02 * sum(host.values())


@pytest.mark.slow
def test_its_fixed_twin_is_not_blamed(job):
    assert [given for given in job("trainer", 8).report["advice"] if given["scope"] == "run"] == []


@pytest.mark.slow
def test_a_lightning_fit_that_mostly_validates_and_saves(job):
    script = job("lit")
    lines = {given["code"]: given["line"] for given in script.report["advice"]}
    assert (lines["evaluation-heavy"], lines["checkpoint-stall"]) == (
        script.line("score"),
        script.line("upload"),
    )
    assert script.report["verdict"].startswith("evaluation-heavy")
    script.assert_shares_agree()
    rows = own_rows(script, "lightning/pytorch/")
    assert all(work in rows for work in ("optimizer.step(", "clip_grad_by_norm", "log_metrics"))
    # Three epochs of 20 batches. Validation batches are steps too, but say nothing of a run's length.
    assert cli_json("diff", script.out, script.out)["whole_run"]["steps"] == {"before": 60, "after": 60}


def test_a_jax_job_compiles_and_evaluates(tmp_path):
    script = Script(
        tmp_path,
        """
        import time, jax, jax.numpy as jnp

        def loss(w, x):
            for _ in range(30):
                x = jnp.tanh(x @ w)
            return x.sum()

        update = jax.jit(lambda w, x: w - 0.01 * jax.grad(loss)(w, x))

        def estimate_loss(w):
            time.sleep(0.4)  # score

        def train_and_evaluate():
            w = x = jnp.ones((64, 64))
            for step in range(1, 61):
                w = update(w, x).block_until_ready()
                if step % 20 == 0:
                    estimate_loss(w)

        train_and_evaluate()
        """,
    )
    report = script.record().report()
    phases = report["whole_run"]["phases"]
    assert phases["evaluation"] == pytest.approx(1.2e9, rel=0.2) and phases["compiling"] > 5e7
    assert (report["advice"][0]["code"], report["advice"][0]["line"]) == (
        "evaluation-heavy",
        script.line("score"),
    )


@pytest.mark.parametrize("is_reentrant", [None, False, True])
def test_recomputation_has_a_figure(tmp_path, is_reentrant):
    layer, x = torch.nn.Linear(512, 512), torch.ones(512, 512, requires_grad=True)

    def block(x):
        return layer(layer(x).tanh()).tanh()

    with tracelamp.profile(tmp_path, skip=3, steps=6) as recorder:
        for _ in range(9):
            with recorder.step():
                y = block(x) if is_reentrant is None else checkpoint(block, x, use_reentrant=is_reentrant)
                y.sum().backward()
    again = tracelamp.load(tmp_path).report()["recomputation"]
    if is_reentrant is None:
        assert again is None
    else:  # For each layer, forward is one product and backward two.
        assert again["share"] == pytest.approx(0.25, abs=0.15)
