"""The cost of recording a dispatch-bound model, beside torch.profiler in the same process.

The machine's speed drifts, so the variants take turns, and each ratio is a median over rounds.
"""

import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers
from common import TRACELAMP, Targets

import tracelamp

WINDOW_STEPS = 40
ROUNDS = 80
OUTSIDE_ROUNDS = 100
MARKING_ROUNDS = 1000
TABLE_ROUNDS = 5
STEPS_A_TURN = 6


class Job:
    """A GPT-2 so narrow that its time goes to Python and dispatch, the worst case for a tracer."""

    def __init__(self):
        config = transformers.GPT2Config(
            n_layer=4, n_embd=32, n_head=2, vocab_size=128, n_positions=16, bos_token_id=0, eos_token_id=0
        )
        self.model = transformers.GPT2LMHeadModel(config)
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.tokens = torch.randint(128, (2, 16))

    def train(self):
        self.model(self.tokens, labels=self.tokens).loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def infer(self):
        with torch.no_grad():
            self.model(self.tokens)


def median_step(step, count=STEPS_A_TURN):
    times = []
    for _ in range(count):
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def new_folder(scratch):
    return Path(tempfile.mkdtemp(dir=scratch))


def torch_profiler():
    return torch.profiler.profile(with_stack=True, record_shapes=True)


def recorded_step(job, scratch, targets):
    rounds = []
    for _ in range(ROUNDS):
        bare = median_step(job.train)
        with torch_profiler():
            theirs = median_step(job.train)
        with tracelamp.profile(new_folder(scratch)):
            ours = median_step(job.train)
        rounds.append((bare, theirs, ours))
    bare, theirs, ours = (statistics.median(column) * 1e3 for column in zip(*rounds, strict=True))
    print(f"a step: {bare:.1f} ms bare, {theirs:.1f} ms under torch.profiler, {ours:.1f} ms under tracelamp")
    ratio = statistics.median(ours / theirs for _, theirs, ours in rounds)
    targets.hold("recorded step over torch.profiler's", ratio, at_most=1.1)


def outside_the_window(name, step, scratch, targets):
    for when, request in (("before", {"skip": 10**6, "steps": 1}), ("after", {"skip": 0, "steps": 1})):
        ratios = []
        for _ in range(OUTSIDE_ROUNDS):
            first = median_step(step)
            with tracelamp.profile(new_folder(scratch), **request):
                median_step(step, 4)
                ours = median_step(step)
            ratios.append(ours / statistics.mean([first, median_step(step)]))
        targets.hold(f"{name} step {when} the window, over bare", statistics.median(ratios), at_most=1.02)


def marking_a_step(name, step, scratch):
    """Between real steps, marking costs several times what it does in standby.py's empty loop."""
    with tracelamp.profile(new_folder(scratch), standby=True, sample=False) as recorder:

        def marked():
            with recorder.step():
                step()

        rounds = [(median_step(marked, 1), median_step(step, 1)) for _ in range(MARKING_ROUNDS)]
    added = statistics.median(ours - bare for ours, bare in rounds)
    bare = statistics.median(bare for _, bare in rounds)
    print(f"marking adds {added * 1e6:.0f} µs to each {name} step of {bare * 1e3:.1f} ms")


def to_a_table(job, scratch):
    """The seconds that torch takes, and then tracelamp."""
    profiler = torch_profiler()
    profiler.start()
    median_step(job.train, WINDOW_STEPS)
    began = time.perf_counter()
    profiler.stop()
    profiler.key_averages().table()
    theirs = time.perf_counter() - began
    del profiler
    gc.collect()  # Its gigabytes of events are not the next contestant's to carry.

    folder = new_folder(scratch)
    with tracelamp.profile(folder):
        median_step(job.train, WINDOW_STEPS)
        began = time.perf_counter()
    uncached = {**os.environ, "TRACELAMP_CACHE": str(new_folder(scratch))}
    subprocess.run([*TRACELAMP, "top", folder, "--by", "line"], check=True, capture_output=True, env=uncached)
    return theirs, time.perf_counter() - began


def first_table(job, scratch, targets):
    rounds = [to_a_table(job, scratch) for _ in range(TABLE_ROUNDS)]
    theirs, ours = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"end of a {WINDOW_STEPS}-step window to a table: {theirs:.1f} s for torch, {ours:.2f} s for tracelamp"
    )
    ratio = statistics.median(theirs / ours for theirs, ours in rounds)
    targets.hold("times faster to the first table", ratio, at_least=8)


def import_time(targets):
    timed = "import time; began = time.perf_counter(); import tracelamp; print(time.perf_counter() - began)"
    seconds = [float(subprocess.check_output([sys.executable, "-c", timed])) for _ in range(5)]
    targets.hold("milliseconds to import tracelamp", statistics.median(seconds) * 1e3, at_most=50)


def main():
    os.environ["KINETO_LOG_LEVEL"] = "6"
    torch.set_num_threads(1)
    targets, job = Targets(), Job()
    median_step(job.train, 20)
    with tempfile.TemporaryDirectory() as scratch:
        import_time(targets)
        recorded_step(job, scratch, targets)
        outside_the_window("training", job.train, scratch, targets)
        outside_the_window("inference", job.infer, scratch, targets)
        marking_a_step("training", job.train, scratch)
        marking_a_step("inference", job.infer, scratch)
        first_table(job, scratch, targets)
    targets.exit()


if __name__ == "__main__":
    main()
