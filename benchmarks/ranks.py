"""Reading many ranks, beside HolisticTraceAnalysis. `--no-peer` leaves that out, for tuning."""

import gzip
import json
import re
import shutil
import sys

from common import TRACELAMP, WORK, Targets, measure, peer_python, shared_traces
from reading import shifted

SIZES = (8, 128, 1024)
USUAL_STEPS = 5  # As a default window has.
PERIOD_US = 100_000
# The command, and then the peak memory of its own process, without its workers.
DRIVER = """
import resource, runpy, sys
try:
    runpy.run_module("tracelamp", run_name="__main__")
finally:
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""
HTA = """
import logging, sys, warnings
logging.disable(logging.WARNING)
warnings.simplefilter("ignore")
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1])
analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
analysis.get_comm_comp_overlap(visualize=False)
"""


def build(count, steps):
    """The eight ranks of a real DLRM job, dealt out in turn under new rank numbers. Their one step may be repeated."""
    folder = WORK / f"ranks-{count}-of-{steps}"
    if not folder.exists():
        files = sorted((shared_traces() / "kineto-nvidia/param-dlrm-8rank").iterdir())
        real = [gzip.decompress(file.read_bytes()) for file in files]
        real = real if steps == 1 else [repeated(text, steps) for text in real]
        partial = folder.with_suffix(".partial")
        partial.mkdir(parents=True, exist_ok=True)
        for rank in range(count):
            text = re.sub(rb'"rank": ?\d+', b'"rank": %d' % rank, real[rank % len(real)], count=1)
            text = re.sub(rb'"world_size": ?\d+', b'"world_size": %d' % count, text, count=1)
            (partial / f"rank-{rank}.json.gz").write_bytes(gzip.compress(text, 1))
        partial.rename(folder)
    return folder


def repeated(text, steps):
    trace = json.loads(text)
    events = trace.pop("traceEvents")
    lines = [json.dumps(event) for event in events if event["ph"] == "M"]
    lines += [
        shifted(event, at, PERIOD_US, 1) for at in range(steps) for event in events if event["ph"] != "M"
    ]
    return (json.dumps(trace)[:-1] + ', "traceEvents": [\n' + ",\n".join(lines) + "\n]}").encode()


def report(count, steps=1):
    folder, cache = build(count, steps), WORK / "benchmark-cache"
    shutil.rmtree(cache, ignore_errors=True)
    run = measure([sys.executable, "-c", DRIVER, "report", folder, "--json"], TRACELAMP_CACHE=str(cache))
    answer, _, driver = run.output.rstrip().rpartition("\n")
    assert len(json.loads(answer)["ranks"]) == count
    driver_mb = int(driver) / 1e6
    print(f"{folder.name}: {run.seconds:.2f} s, driver {driver_mb:.0f} MB, in all {run.peak_mb:.0f} MB")
    return run.seconds, driver_mb


def whatif(count):
    cache = WORK / "benchmark-cache"
    shutil.rmtree(cache, ignore_errors=True)
    question = ["whatif", build(count, 1), "--where", "phase=data", "--metric", "host", "--speedup", "inf"]
    run = measure([*TRACELAMP, *question], TRACELAMP_CACHE=str(cache))
    print(f"whatif on {count} ranks, cold: {run.seconds:.2f} s, {run.peak_mb:.0f} MB")
    return run.seconds


def main():
    targets = Targets()
    _, (some, _), (many, driver_mb) = map(report, SIZES)
    targets.hold("time a rank at 1,024 over that at 128", (many / 1024) / (some / 128), at_most=1.1)
    targets.hold("the driver's MB at 1,024", driver_mb, at_most=1000)
    targets.hold("a what-if on 128 ranks over their report", whatif(128) / some, at_most=2)
    if "--no-peer" not in sys.argv:
        python = peer_python("hta", "HolisticTraceAnalysis==0.5.0", "pandas<2.3")
        for steps, seconds in ((1, some), (USUAL_STEPS, report(128, USUAL_STEPS)[0])):
            peer = measure([python, "-c", HTA, build(128, steps)])
            print(f"HolisticTraceAnalysis: {peer.seconds:.1f} s, {peer.peak_mb:.0f} MB")
            targets.hold(f"times faster at 128 ranks of {steps} step(s)", peer.seconds / seconds, at_least=10)
    targets.exit()


if __name__ == "__main__":
    main()
