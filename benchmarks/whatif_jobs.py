"""Records CPU jobs and their fixed twins by turns, so that both meet the machine at the same speed."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

import tracelamp

ROUNDS, STEPS = int(sys.argv[1]), 8
RANK = int(os.environ.get("RANK", "0"))
torch.set_num_threads(1)


class Rows(torch.utils.data.Dataset):
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if self.seconds:
            time.sleep(self.seconds)
        return torch.ones(512, 256)


def score(output, rounds):
    for _ in range(rounds):
        output @ output.T


def augment(batch, seconds):
    if seconds:
        time.sleep(seconds)
    return batch


def train(folder, loading=0.0, scores=0, augmenting=(0.0, 0.0)):
    model = nn.Sequential(nn.Linear(256, 2048), nn.ReLU(), nn.Linear(2048, 256))
    model = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    batches = iter(torch.utils.data.DataLoader(Rows(loading), batch_size=None))
    with tracelamp.profile(folder, skip=3, steps=STEPS) as recorder:
        for _ in range(3 + STEPS):
            with recorder.step():
                output = model(augment(next(batches), augmenting[RANK]))
                score(output.detach(), scores)
                optimizer.zero_grad()
                output.square().mean().backward()
                optimizer.step()


# For each job: its arguments, and those of its twin.
ALONE = {"slow-dataset": ({"loading": 0.03}, {}), "heavy-function": ({"scores": 24}, {"scores": 8})}
TOGETHER = {
    "late-rank": ({"augmenting": (0, 0.04)}, {}),
    "next-latest-rank": ({"augmenting": (0.025, 0.05)}, {"augmenting": (0.025, 0)}),
}

if "RANK" in os.environ:
    dist.init_process_group("gloo")
for turn in range(ROUNDS):
    for name, twins in (TOGETHER if dist.is_initialized() else ALONE).items():
        for side, arguments in zip(("before", "after"), twins, strict=True):
            train(f"{name}-{turn}-{side}", **arguments)
