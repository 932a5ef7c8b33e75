"""A plain loop. Its arguments are the seconds of its start-up, of each evaluation and of each checkpoint."""

import sys
import time

from timers import first_step_begins, lasting, timed

# isort: split
import torch

STARTING, SCORING, SAVING = map(float, sys.argv[1:4])


class SlowDisk:
    def write(self, data):
        return len(data)

    def flush(self):
        for _ in self.wait:
            time.sleep(0.005)


def prepare():
    for _ in lasting(STARTING):
        sorted(map(str, range(50_000)))  # tokenize


def main():
    prepare()
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
    optimizer, x, disk = torch.optim.Adam(model.parameters()), torch.ones(2048, 256), SlowDisk()
    first_step_begins()
    for step in range(1, 61):
        for _ in lasting(0.02):
            model(x).sum().backward()
        optimizer.step()
        if step % 15 == 0:
            with timed("evaluation"):  # Only the model's mode says what this is.
                model.eval()
                with torch.no_grad():
                    for _ in lasting(SCORING):
                        model(x)  # score
                model.train()
        if step % 20 == 0:
            with timed("checkpoint"):
                disk.wait = lasting(SAVING)
                torch.save(model.state_dict(), disk)  # save


main()
