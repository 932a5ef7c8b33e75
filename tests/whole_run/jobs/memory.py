"""Runs out of memory in the way that its argument names, without using much."""

import resource
import sys

import psutil
import torch

FAULT = sys.argv[1]
CUDA = (
    "CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has a total capacity of 79.19 GiB of which 3.06 MiB is free. "
    "Of the allocated memory 60.00 GiB is allocated by PyTorch, and {} is reserved by PyTorch but unallocated."
)


def run_out(*arguments):
    unused = "18.50 GiB" if FAULT == "fragmentation" else "1.00 MiB"
    raise torch.OutOfMemoryError(CUDA.format(unused))  # raise


model = torch.nn.Sequential(
    *(layer for _ in range(4) for layer in (torch.nn.Linear(256, 256), torch.nn.Tanh()))
)
optimizer, history = torch.optim.Adam(model.parameters()), []
for step in range(40):
    x = torch.ones(4096 if FAULT == "activations" and step == 5 else 16, 256)
    if step == 5 and FAULT in ("activations", "fragmentation"):
        model[-2].register_forward_pre_hook(run_out)
    model(x).sum().backward()  # forward
    if FAULT == "leak" and step >= 15:
        kept = torch.ones(1 << 20)  # allocate
        history.append(kept)  # keep
    if (FAULT, step) in (("leak", 30), ("optimizer", 5)):
        run_out()
    if (FAULT, step) == ("request", 5):
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (1 << 30), -1))
        torch.empty(1 << 31)  # huge
    optimizer.step()
    optimizer.zero_grad()
