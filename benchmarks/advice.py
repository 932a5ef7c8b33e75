"""Holds advice and diff to what real jobs then do: each fix's gain against its ceiling, and false alarms."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import TRACELAMP, Targets

import tracelamp

PLANTED = Path(__file__).parent.parent / "tests/advice/planted_faults.py"
PAIRS = 20
# As docs/diff.md advises for a gate.
STEADY_MALLOC = {
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:"
    "glibc.malloc.trim_threshold=4294967296:glibc.malloc.mmap_threshold=33554432"
}
# A job whose four layers take a quarter of its time each. The third can be given a fifth more rows.
LAYERED = """
import sys, torch, tracelamp
torch.set_num_threads(1)
model = torch.nn.ModuleList(torch.nn.Linear(512, 512) for _ in range(4))
inputs = [torch.ones(600 if sys.argv[2] == "slow" and at == 2 else 500, 512) for at in range(4)]
with tracelamp.profile(sys.argv[1], skip=10, steps=40) as recorder, torch.no_grad():
    for _ in range(50):
        with recorder.step():
            for layer, x in zip(model, inputs):
                layer(x)
"""


def ceilings(scratch, targets):
    subprocess.run(
        [sys.executable, PLANTED, "30"], cwd=scratch, check=True, env={**os.environ, "OMP_NUM_THREADS": "1"}
    )
    for fault in ("input-bound", "launch-bound", "recompile-torch", "recompile-jax"):
        faulty, fixed = (
            tracelamp.load(scratch / f"{fault}-{is_fixed}").report() for is_fixed in (False, True)
        )
        gain = faulty["step_log"][0]["median_ns"] - fixed["step_log"][0]["median_ns"]
        ceiling = faulty["advice"][0]["ceiling_ns"]
        print(f"{fault}: unrecorded steps gained {gain / 1e6:.1f} ms, of a ceiling of {ceiling / 1e6:.1f} ms")
        targets.hold(f"{fault}, gain over ceiling", gain / ceiling, at_most=1)


def gate(scratch, targets):
    def recorded(name, pace):
        subprocess.run(
            [sys.executable, "-c", LAYERED, scratch / name, pace],
            check=True,
            env={**os.environ, **STEADY_MALLOC},
        )
        return scratch / name

    def diff(*paths):
        command = [*TRACELAMP, "diff", *paths, "--by", "module", "--fail-over", "5%", "--json"]
        return json.loads(subprocess.run(command, capture_output=True).stdout)

    alarms = named = 0
    for pair in range(PAIRS):
        same, before, slow = (recorded(f"{pair}-{name}", name) for name in ("same", "before", "slow"))
        alarms += not diff(before, same)["passed"]
        first = diff(before, slow)["rows"][0]
        named += (first["module"], first["status"]) == ("2", "slower")
    targets.hold(f"false alarms in {PAIRS} pairs of real runs", alarms, at_most=1)
    targets.hold(f"times in {PAIRS} that the slower layer was named first", named, at_least=PAIRS - 1)


def main():
    targets = Targets()
    with tempfile.TemporaryDirectory() as scratch:
        ceilings(Path(scratch), targets)
        gate(Path(scratch), targets)
    targets.exit()


if __name__ == "__main__":
    main()
