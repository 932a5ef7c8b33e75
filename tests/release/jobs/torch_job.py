"""Stands for the reader's train.py in the manual, and has the names that its snippets take for granted."""

import argparse
import itertools
import os
import time
from types import SimpleNamespace

import torch
from starlette.applications import Starlette

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--width", type=int, default=128)
given = parser.parse_args()

model = torch.nn.Sequential(
    torch.nn.Linear(256, given.width), torch.nn.ReLU(), torch.nn.Linear(given.width, 1)
)
if "WORLD_SIZE" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), given.lr)
loader = torch.utils.data.DataLoader([torch.randn(2048, 256)] * 20, batch_size=None)
scheduler = [SimpleNamespace(forward_mode=mode, size=8, tokens=8) for mode in ["EXTEND", *["DECODE"] * 3] * 2]
app = Starlette()


def augment(batch):
    return batch.flip(0)


def train(batch):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


def run(batch):
    return model(torch.ones(batch.size, 256))


def serve():
    from starlette.testclient import TestClient

    client = TestClient(app, base_url="http://127.0.0.1", client=("127.0.0.1", 1))
    client.post("/start_profile").raise_for_status()
    for batch in loader:
        train(batch)
        time.sleep(0.05)
    client.post("/stop_profile").raise_for_status()


if __name__ == "__main__":
    for batch in loader:
        train(batch)
    print("The job is running", flush=True)
    for batch in itertools.cycle(loader) if "ENDLESS" in os.environ else ():
        train(batch)
        time.sleep(0.05)
