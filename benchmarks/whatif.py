"""Holds what-ifs on real CPU jobs to the periods that their fixed twins then have."""

import math
import os
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import Targets

import tracelamp

JOBS = Path(__file__).with_name("whatif_jobs.py")
ROUNDS = 7
QUESTIONS = {
    "slow-dataset": (["phase=data"], math.inf),
    "heavy-function": (["function=score *"], 3),
    "late-rank": (["function=augment *"], math.inf),
    "next-latest-rank": (["function=augment *", "rank=1"], math.inf),
}


def record(scratch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    for launcher in ([], [*torchrun, "--master-port", port]):
        subprocess.run(
            [sys.executable, *launcher, JOBS, str(ROUNDS)], cwd=scratch, check=True, env=environment
        )


def main():
    targets = Targets()
    with tempfile.TemporaryDirectory() as scratch:
        record(scratch)
        for name, question in QUESTIONS.items():
            rounds = []
            for turn in range(ROUNDS):
                before, after = (
                    tracelamp.load(Path(scratch, f"{name}-{turn}-{side}")) for side in ("before", "after")
                )
                found = before.whatif(*question)
                rounds.append(
                    (found["measured_ns"], found["predicted_ns"], after.report()["breakdown"]["step_ns"])
                )
            measured, predicted, twin = (
                statistics.median(column) / 1e6 for column in zip(*rounds, strict=True)
            )
            print(f"{name}: {measured:.1f} ms a step, predicted {predicted:.1f} ms, the twin {twin:.1f} ms")
            ratio = statistics.median(predicted / twin for _, predicted, twin in rounds)
            targets.hold(f"{name}, error of the prediction", abs(ratio - 1), at_most=0.1)
    targets.exit()


if __name__ == "__main__":
    main()
