"""How far recording distorts a hot line of plain Python, under each implementation of the line tracer."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import WORK, Targets

import tracelamp

JOB = Path(__file__).with_name("distortion_job.py")
OTHER_PYTHON = WORK / f"python3.{11 if sys.version_info >= (3, 12) else 12}/bin/python"
NOT_HOT = ("step", "timed", "main")


def reported_share(folder):
    """Of the hot function and all that it calls."""
    rows = tracelamp.load(folder).top("function", limit=0).select("function", "time_ns").rows()
    is_hot = [name.split(" ")[0].split(".")[0] not in NOT_HOT for name, _ in rows]
    return sum(time * hot for (_, time), hot in zip(rows, is_hot, strict=True)) / sum(
        time for _, time in rows
    )


def main():
    targets = Targets()
    source = str(Path(tracelamp.__file__).parent.parent)
    environment = {**os.environ, "PYTHONPATH": source, "KINETO_LOG_LEVEL": "6"}
    for python in (sys.executable, OTHER_PYTHON):
        version = subprocess.check_output([python, "--version"], text=True).strip()
        with tempfile.TemporaryDirectory() as scratch:
            printed = subprocess.check_output([python, JOB, scratch], text=True, env=environment)
            turns = list(map(json.loads, printed.splitlines()))
            for name in dict.fromkeys(turn["name"] for turn in turns):
                its = [turn for turn in turns if turn["name"] == name]
                true = statistics.median(turn["share"] for turn in its)
                ours = statistics.median(
                    reported_share(Path(scratch, f"{name}-{turn['turn']}")) for turn in its
                )
                print(f"{version}, {name}: {true:.0%} by perf_counter, {ours:.0%} reported")
                targets.hold("points between them", abs(ours - true) * 100, at_most=10)
                ratio = statistics.median(turn["ratio"] for turn in its)
                targets.hold("recorded step over torch.profiler's with no stacks", ratio, at_most=1.5)
    targets.exit()


if __name__ == "__main__":
    main()
