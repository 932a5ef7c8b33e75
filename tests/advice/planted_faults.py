"""Records each planted fault, with and without its fix, into a folder of its own. They share a process to start once."""

import sys
import time

import jax
import jax.numpy as jnp
import torch
from torch import nn

import tracelamp

STEPS = int(sys.argv[1])


class Rows(torch.utils.data.Dataset):
    def __init__(self, is_fixed):
        self.is_fixed = is_fixed

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if not self.is_fixed:
            time.sleep(0.02)  # input-bound
        return torch.ones(256, 256)


def training(is_fixed, fault):
    model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 256))
    optimizer, history = torch.optim.SGD(model.parameters(), lr=1e-4), []
    batch_size = 1 if fault == "launch-bound" else 2  # So that the fault is most of a step.
    for batch in torch.utils.data.DataLoader(Rows(is_fixed or fault != "input-bound"), batch_size):
        output = model(batch)
        if fault == "launch-bound":
            cells = output.detach().flatten()[:3000]
            cells.sum() if is_fixed else sum(cells[at] * 2 for at in range(3000))  # launch-bound
        if fault == "memory-growth":
            history.append(output.mean().item() if is_fixed else output.detach().clone())  # memory-growth
        optimizer.zero_grad()
        output.square().mean().backward()
        optimizer.step()
        yield


def compiling(is_fixed, fault):
    torch._dynamo.reset()
    torch._dynamo.config.recompile_limit = 100
    jitted = torch.compile(lambda x: (x @ x.T).relu().sum(), backend="eager", dynamic=False)
    make = torch.ones
    if fault == "recompile-jax":
        jitted, make = jax.jit(lambda x: jnp.tanh(x @ x.T).sum()), jnp.ones
    inputs = [make((400 + (0 if is_fixed else step), 400)) for step in range(STEPS + 1)]
    for x in inputs:
        float(jitted(x))  # recompile
        yield


for fault in ("input-bound", "launch-bound", "memory-growth", "recompile-torch", "recompile-jax"):
    for is_fixed in (False, True):
        steps = (compiling if "recompile" in fault else training)(is_fixed, fault)
        next(steps)
        with tracelamp.profile(f"{fault}-{is_fixed}", skip=3, steps=4, memory="memory" in fault) as recorder:
            for _ in range(STEPS):
                with recorder.step():
                    next(steps)
