"""The peak of memory and its owners, against the allocator's own count."""

import torch
from harness.rows import NEEDS_GPU, equal
from jobs.device import DEVICE, ON_GPU, sized

import tracelamp
from checks.reading import marked, nothing_lost, report, short, top

HERE, STEPS = "checks/memory.py", 3
BLOCK = sized(64 << 20, 1 << 20)


def _step():
    large = torch.ones(3 * BLOCK, dtype=torch.uint8, device=DEVICE)  # large
    small = torch.ones(BLOCK, dtype=torch.uint8, device=DEVICE)  # small
    del large, small  # freed
    torch.ones(2 * BLOCK, dtype=torch.uint8, device=DEVICE)


def peak(folder):
    run = folder / "run"
    _step()
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
    with tracelamp.profile(run, skip=2, steps=STEPS, memory=True) as recorder:
        for _ in range(2 + STEPS):
            with recorder.step():
                _step()
    found = report(run)
    yield nothing_lost(found)
    use = found["memory"][0]  # Accelerators come first.
    yield equal("on an accelerator", True, use["device"] != "CPU", on_cpu=NEEDS_GPU)
    yield equal("peak bytes", torch.cuda.max_memory_allocated() if ON_GPU else 4 * BLOCK, use["peak_bytes"])
    large, small = marked(HERE, "large"), marked(HERE, "small")
    alive = {short(held["owner"]): held["bytes"] for held in use["by_line"]}
    yield equal("bytes of two lines at the peak", [3 * BLOCK, BLOCK], [alive.get(large), alive.get(small)])
    rows = top(run, "line", "--metric", "memory")
    yield equal("first line, and its bytes", [large, 3 * BLOCK * STEPS], [rows[0]["line"], rows[0]["bytes"]])
    freed = sum(row["freed_bytes"] for row in rows if row["line"] == marked(HERE, "freed"))
    yield equal("bytes that a del frees", 4 * BLOCK * STEPS, freed)
    yield equal("growth", 0, use["growth_bytes"])
