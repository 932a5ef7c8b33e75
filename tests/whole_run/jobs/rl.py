"""Rollouts of that many seconds, each followed by twelve updates."""

import sys

from timers import lasting, timed

# isort: split
import torch

policy = torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.Tanh(), torch.nn.Linear(128, 2))
optimizer, observed = torch.optim.Adam(policy.parameters()), torch.ones(1024, 128)


def rollout():
    policy.eval()
    for _ in lasting(float(sys.argv[1])):
        with torch.no_grad():
            policy(observed[:1])
        sum(at * at for at in range(20_000))  # simulate
    policy.train()


for _ in range(5):
    with timed("rollouts"):
        rollout()  # roll
    for _ in range(12):
        for _ in lasting(0.008):
            policy(observed).sum().backward()
        optimizer.step()
