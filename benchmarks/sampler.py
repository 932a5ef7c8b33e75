"""What the whole-run sampler costs a dispatch-bound job, and whether its lines agree with py-spy's."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
from common import TRACELAMP, Targets, peer_python

import tracelamp

ROUNDS, TURN_SECONDS = 100, 1.0
MIXED = """
import json, time, torch
torch.set_num_threads(1)
x, small, rows = torch.ones(300, 300), torch.ones(4), [{"at": at} for at in range(1500)]
until = time.monotonic() + 40
while time.monotonic() < until:
    total = sum(at * at for at in range(25_000))
    y = x @ x
    text = json.dumps(rows)
    for _ in range(300): small.add(1)
    y.tanh().softmax(0)
    time.sleep(0.0005)
"""


def step_seconds(model, x, seconds=TURN_SECONDS):
    began, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        model(x)
        steps += 1
    return elapsed / steps


def cost(scratch, targets):
    """Short turns in either order, as a shared machine changes its speed by far more than the sampler does."""
    model, x = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(20))), torch.ones(1, 8)
    ratios = []
    for number in range(ROUNDS):
        seconds = {}
        for sample in (True, False) if number % 2 else (False, True):
            with (
                tracelamp.profile(tempfile.mkdtemp(dir=scratch), standby=True, sample=sample),
                torch.no_grad(),
            ):
                step_seconds(
                    model, x, 0.4
                )  # The first samples read the source and make the file, once a run.
                seconds[sample] = step_seconds(model, x)
        ratios.append(seconds[True] / seconds[False])
    quartiles = statistics.quantiles(ratios)
    print(f"standard error {0.93 * (quartiles[2] - quartiles[0]) / ROUNDS**0.5:.4f}")
    targets.hold("a dispatch-bound step, with the sampler against without", quartiles[1], at_most=1.01)


def agreement(scratch, targets):
    """Separate runs, so that py-spy sees a job that our sampler has not touched."""
    job, spy = scratch / "mixed.py", peer_python("py-spy", "py-spy").with_name("py-spy")
    job.write_text(MIXED)
    record = ["record", "--idle", "--nonblocking", "--format", "raw", "--output", scratch / "spy"]
    subprocess.run([spy, *record, "--", sys.executable, job], capture_output=True, check=False)
    theirs = Counter()
    for row in (scratch / "spy").read_text().splitlines():
        stack, _, count = row.rpartition(" ")
        if stack.startswith("<module> (mixed.py:"):
            theirs[stack.partition("(")[2].partition(")")[0]] += int(count)
    command = [*TRACELAMP, "run", "--standby", "-o", "run", "mixed.py"]
    subprocess.run(command, cwd=scratch, capture_output=True, check=True)
    ours = Counter(
        {line: ns for line, ns, _ in tracelamp.load(scratch / "run").top("line", metric="wall").rows()}
    )
    lines = [f"mixed.py:{number}" for number in range(7, 13)]
    shares = [[100 * side[line] / sum(side[at] for at in lines) for side in (ours, theirs)] for line in lines]
    for line, (our, their) in zip(lines, shares, strict=True):
        print(f"{line:12} ours {our:4.1f}%, py-spy {their:4.1f}%")
    targets.hold("points from py-spy, on the worst line", max(abs(a - b) for a, b in shares), at_most=5)


def main():
    torch.set_num_threads(1)
    targets = Targets()
    with tempfile.TemporaryDirectory() as scratch:
        agreement(Path(scratch), targets)
        cost(scratch, targets)
    targets.exit()


if __name__ == "__main__":
    main()
