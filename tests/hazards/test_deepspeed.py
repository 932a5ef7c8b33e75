"""Steps under ZeRO, which calls torch's optimizer once for each group of parameters."""

import json
import os
import sys
import types

import pytest
import torch
from support import TOOLS, Script, findings, manifests, require, times

import tracelamp


class DeepSpeedEngine:
    """A stand-in with the real one's methods."""

    def __init__(self, optimizer):
        self.optimizer, self.micro_steps = optimizer, 0
        self._configure_optimizer()

    def _configure_optimizer(self):
        self.optimizer.step()

    def _take_model_step(self):
        for _ in self.optimizer.param_groups:
            self.optimizer.step()

    def step(self):
        self.micro_steps += 1
        if self.micro_steps % 2 == 0:
            self._take_model_step()


@pytest.fixture
def deepspeed(monkeypatch):
    module = types.ModuleType("deepspeed")
    module.DeepSpeedEngine = DeepSpeedEngine
    monkeypatch.setitem(sys.modules, "deepspeed", module)
    return module


def calls_by_step(run, op):
    counted = run.top("step,op").filter(op=op)
    return {int(step): count for step, count in counted.select("step", "count").rows() if str(step).isdigit()}


def train(batches):
    model = torch.nn.Linear(4, 4)
    engine = DeepSpeedEngine(torch.optim.SGD([{"params": [at]} for at in model.parameters()], lr=0.01))
    for _ in range(batches):
        model(torch.ones(2, 4)).sum().backward()
        engine.step()


def test_an_update_of_the_engine_is_one_step(deepspeed, out):
    with tracelamp.profile(out):
        train(6)
    assert calls_by_step(tracelamp.load(out), "aten::addmm") == {0: 2, 1: 2, 2: 2}
    assert manifests(out)[0]["steps_seen"] == 3


def test_an_engine_whose_method_has_moved_is_a_finding(deepspeed, out):
    deepspeed.DeepSpeedEngine = type("DeepSpeedEngine", (), {})
    with tracelamp.profile(out):
        torch.ones(2).sin()
    assert findings(tracelamp.load(out)) == {"hook-unavailable": 1}


REAL = """
    import json, os, sys
    import deepspeed, torch

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # Compiling it takes over a minute.

    class Net(torch.nn.ModuleList):
        def forward(self, x):
            for layer in self:
                x = layer(x)  # forward
            return x

    torch.manual_seed(0)
    # Through a file, since a TCP store listens on every interface.
    torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/store-{os.getpid()}", rank=0, world_size=1)
    model = Net(torch.nn.Linear(256, 256) for _ in range(3))
    groups = [{"params": [getattr(layer, name) for layer in model]} for name in ("weight", "bias")]
    config = {
        "train_micro_batch_size_per_gpu": 64,
        "gradient_accumulation_steps": 2,
        "zero_optimization": json.loads(sys.argv[1]),
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups), config=config)
    for _ in range(20):
        loss = engine(torch.ones(64, 256)).square().mean()
        engine.backward(loss)
        engine.step()
    print(engine.global_steps, loss.item())
"""


@pytest.mark.cluster
@pytest.mark.parametrize("zero", [{"stage": 1}, {"stage": 2}, {"stage": 3, "sub_group_size": 1000}], ids=str)
def test_the_real_zero_has_a_step_for_each_update(tmp_path, monkeypatch, zero):
    require((TOOLS / "deepspeed/ready").exists(), "run make test-cluster, which installs DeepSpeed")
    monkeypatch.setenv("PYTHONPATH", str(TOOLS / "deepspeed/site-packages"), prepend=os.pathsep)
    for name, value in {"DS_ACCELERATOR": "cpu", "LOCAL_RANK": "0", "RANK": "0", "WORLD_SIZE": "1"}.items():
        monkeypatch.setenv(name, value)
    script = Script(tmp_path, REAL)
    run = script.record(arguments=[json.dumps(zero)])
    (manifest,) = manifests(script.out)
    assert (manifest["step_source"], manifest["steps_seen"]) == ("optimizer", 10)
    assert calls_by_step(run, "aten::addmm") == dict.fromkeys(range(3, 8), 6)
    assert script.line("forward") in times(run, "line")
    assert findings(run, "error") == {}
    assert (
        script.done.stdout.splitlines()[-1]
        == script.bare(arguments=[json.dumps(zero)]).stdout.splitlines()[-1]
    )
