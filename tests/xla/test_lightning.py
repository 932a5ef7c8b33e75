"""Real Lightning trainers."""

import importlib

import pytest
import torch
from support import Script, findings, times

import tracelamp

QUIET = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["lightning.pytorch", "pytorch_lightning"])
def package(request):
    return importlib.import_module(request.param)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def profiler(*arguments, **options):
    from tracelamp.lightning import TracelampProfiler

    return TracelampProfiler(*arguments, **options)


def model_of(package, *, manual=False, optimizer=torch.optim.SGD, fail_at=None):
    class Model(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = not manual
            self.encoder, self.head = torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)

        def training_step(self, batch, index):
            assert index != fail_at
            loss = self.head(self.encoder(batch)).square().sum()
            if manual:
                self.manual_backward(loss)
                self.optimizers().step()
            return loss

        def validation_step(self, batch, index):
            return self.encoder(batch).erf()

        test_step = predict_step = validation_step

        def configure_optimizers(self):
            return optimizer(self.parameters(), lr=0.01)

    return Model()


def batches(count):
    return torch.utils.data.DataLoader(torch.ones(count, 4))


def stages(run):
    return [(step["step"], step["stage"]) for step in run.report()["ranks"][0]["steps"]]


def test_every_stage_is_numbered_and_has_its_own_skip(package, out):
    model = model_of(package)
    trainer = package.Trainer(
        profiler=profiler(out, skip=1, steps=2), max_epochs=1, accelerator="cpu", **QUIET
    )
    trainer.fit(model, batches(5), batches(4))
    trainer.test(model, batches(4), verbose=False)
    trainer.predict(model, batches(2))
    run = tracelamp.load(out)
    assert stages(run) == [
        *[(1, "train"), (2, "train"), (6, "validation"), (7, "validation")],
        *[(10, "test"), (11, "test"), (14, "predict")],
    ]
    assert {phase for stage, phase in times(run, "stage,phase") if stage == "train"} >= {
        "data",
        "forward",
        "backward",
        "optimizer",
    }
    assert {("head", "backward"), ("encoder", "forward")} <= set(times(run, "module,phase"))
    assert {stage for stage, op in times(run, "stage,op") if op == "aten::erf"} == {
        "validation",
        "test",
        "predict",
    }
    assert findings(run) == {}


@pytest.mark.parametrize("kind", [{"manual": True}, {"optimizer": torch.optim.LBFGS}])
def test_manual_optimisation_and_closures_are_one_step_a_batch_across_epochs(package, out, kind):
    trainer = package.Trainer(
        profiler=profiler(out, skip=1, steps=4), max_epochs=2, accelerator="cpu", **QUIET
    )
    trainer.fit(model_of(package, **kind), batches(3))
    run = tracelamp.load(out)
    assert stages(run) == [(number, "train") for number in (1, 2, 3, 4)]
    assert {"backward", "optimizer"} <= set(times(run, "phase"))


def test_zero_steps_is_no_error(package, out):
    package.Trainer(profiler=profiler(out), max_epochs=0, accelerator="cpu", **QUIET).fit(
        model_of(package), batches(3)
    )
    run = tracelamp.load(out)
    assert (stages(run), findings(run)) == ([], {})


def test_an_exception_in_fit_keeps_the_profile(package, out):
    trainer = package.Trainer(
        profiler=profiler(out, skip=1, steps=9), max_epochs=1, accelerator="cpu", **QUIET
    )
    with pytest.raises(AssertionError):
        trainer.fit(model_of(package, fail_at=3), batches(5))
    assert not torch.autograd._profiler_enabled()
    assert stages(tracelamp.load(out))[:2] == [(1, "train"), (2, "train")]


def test_renamed_actions_are_an_error_that_lists_them(package, out):
    renaming = profiler(out)
    start, stop = renaming.start, renaming.stop
    renaming.start = lambda name: start(name.replace("training_step", "learning_step"))
    renaming.stop = lambda name: stop(name.replace("training_step", "learning_step"))
    package.Trainer(profiler=renaming, max_epochs=1, accelerator="cpu", **QUIET).fit(
        model_of(package), batches(3)
    )
    (error,) = (found for found in tracelamp.load(out).findings if found["severity"] == "error")
    assert error["code"] == "steps-not-recognised"
    assert "[Strategy]SingleDeviceStrategy.learning_step" in error["message"]


@pytest.mark.parametrize("prefix", ["", "[Strategy]Odd{'a.b': \"c\"}."])
def test_bare_and_prefixed_names(out, prefix):
    own = profiler(out, skip=1, steps=2)
    own.setup("fit")
    for action in ["training_step"] * 4 + ["validation_step"] * 2:
        with own.profile(prefix + action):
            torch.ones(2).sin()
    own.describe()
    assert stages(tracelamp.load(out)) == [(1, "train"), (2, "train"), (5, "validation")]


SCRIPT = """
    import lightning, torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 4)
        def training_step(self, batch, index):
            return self.layer(batch).sum()  # train
        def validation_step(self, batch, index):
            return self.layer(batch).erf()
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    if __name__ == "__main__":
        loader = lambda rows: torch.utils.data.DataLoader(torch.ones(rows, 4))
        lightning.Trainer(max_epochs=1, accelerator="cpu", logger=False, **OPTIONS).fit(Model(), loader(ROWS), loader(ROWS))
"""


def test_an_unchanged_script_under_run_gives_the_same(tmp_path):
    script = Script(tmp_path, SCRIPT.replace("**OPTIONS", "enable_progress_bar=False").replace("ROWS", "5"))
    run = script.record("--skip", "1", "--steps", "2")
    assert stages(run) == [(1, "train"), (2, "train"), (6, "validation"), (7, "validation")]
    assert (script.line("train"), "backward") in times(run, "line,phase")
    assert findings(run) == {}


@pytest.mark.cluster
def test_ddp_spawn(tmp_path):
    options = "devices=2, strategy='ddp_spawn', profiler=TracelampProfiler('out', skip=1, steps=2)"
    source = SCRIPT.replace("**OPTIONS", options).replace("ROWS", "10")
    script = Script(
        tmp_path, "\n    import lightning; from tracelamp.lightning import TracelampProfiler" + source
    )
    done = script.bare()
    assert done.returncode == 0, done.stderr
    run = tracelamp.load(script.out)
    ranks = run.report()["ranks"]
    assert [(rank["rank"], [step["step"] for step in rank["steps"]]) for rank in ranks] == [
        (0, [1, 2, 6, 7]),
        (1, [1, 2, 6, 7]),
    ]
    assert findings(run, "error") == {}


def test_lightnings_own_sample_models_have_lines(package, out):
    model = importlib.import_module(f"{package.__name__}.demos.boring_classes").BoringModel()
    package.Trainer(profiler=profiler(out, skip=1, steps=2), max_steps=4, accelerator="cpu", **QUIET).fit(
        model
    )
    (line,) = (line for op, line in times(tracelamp.load(out), "op,line") if op == "aten::addmm")
    assert "demos/boring_classes.py:" in line


def test_a_resumed_fit_with_no_step_left_says_so(package, out, tmp_path):
    trainer = package.Trainer(max_steps=3, accelerator="cpu", **QUIET)
    trainer.fit(model_of(package), batches(5))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    resumed = package.Trainer(profiler=profiler(out), max_steps=3, accelerator="cpu", **QUIET)
    resumed.fit(model_of(package), batches(5), ckpt_path=tmp_path / "last.ckpt")
    found = findings(tracelamp.load(out))
    assert "no-step-left" in found and "steps-not-recognised" not in found
