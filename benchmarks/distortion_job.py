"""Steps with one hot line of plain Python, run bare, under torch.profiler and under tracelamp by turns.

It needs only torch, so that any Python can run it. It prints its own timings as JSON.
"""

import json
import re
import statistics
import sys
from pathlib import Path
from time import perf_counter

import torch

import tracelamp

# A profiler's start and stop leave the caches cold, so whichever variant came next would look slower.
ROUNDS, STEPS, COLD_STEPS = 21, 12, 4
WORD = re.compile(r"\w+|[^\w\s]")
TEXTS = [f"Line {at}: the quick brown fox, it's said, jumps over {at % 7} lazy dogs." for at in range(600)]
VOCABULARY = {}


def generator():
    return sum(at * at for at in range(60_000))


def small(value):
    return value + 1


def small_calls():
    total = 0
    for _ in range(60_000):
        total = small(total)
    return total


def tokens_of(text):
    tokens = []
    for word in WORD.findall(text):
        tokens.append(VOCABULARY.setdefault(word.lower(), len(VOCABULARY)))
    return tokens


def tokenizer():
    return [tokens_of(text) for text in TEXTS]


def short_loops():
    return [sum(at % 7 for at in range(row, row + 300)) for row in range(200)]


HOT = {hot.__name__: hot for hot in (generator, small_calls, tokenizer, short_loops)}
model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 512))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
batch = torch.randn(128, 512)


def step(hot):
    began = perf_counter()
    hot()
    middle = perf_counter()
    model(batch).sum().backward()
    optimizer.step()
    return middle - began, perf_counter() - began


def timed(hot):
    """The hot line's share, and the median step."""
    own, whole = zip(*[step(hot) for _ in range(STEPS)], strict=True)
    return sum(own) / sum(whole), statistics.median(whole[COLD_STEPS:])


def main(folder):
    torch.set_num_threads(1)
    for hot in HOT.values():
        timed(hot)
    # The jobs take turns too, as a shared machine is slow for seconds at a time.
    for turn in range(ROUNDS):
        for name, hot in HOT.items():
            share, _ = timed(hot)
            with torch.profiler.profile():
                _, theirs = timed(hot)
            with tracelamp.profile(folder / f"{name}-{turn}"):
                _, ours = timed(hot)
            print(json.dumps({"name": name, "turn": turn, "share": share, "ratio": ours / theirs}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
