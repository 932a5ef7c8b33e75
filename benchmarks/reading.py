"""Reading a large trace, beside HolisticTraceAnalysis. `--no-peer` leaves that out, for tuning."""

import gzip
import json
import shutil
import statistics
import sys
from decimal import Decimal

from common import TRACELAMP, WORK, Targets, measure, peer_python, shared_traces

REPEATS = 24
RUNS = 3
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1])
analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
"""
# Each repeat gets ids of its own, so that it is attributed as new work.
ID_KEYS = ("correlation", "External id", "Sequence number", "Ev Idx")
ID_STRIDE = 1_000_000


def build(repeats):
    """A real trace of five ResNet steps, repeated end to end."""
    path = WORK / f"repeated-{repeats}" / "rank-0.json"
    if path.exists():
        return path
    (source,) = (shared_traces() / "kineto-nvidia/hta-ns-resolution").iterdir()
    trace = json.loads(gzip.decompress(source.read_bytes()), parse_float=Decimal)
    events = trace.pop("traceEvents")
    labels = [event for event in events if event["ph"] == "M"]
    events = [event for event in events if event["ph"] != "M"]
    period = (
        int(max(event["ts"] + event.get("dur", 0) for event in events) - min(at["ts"] for at in events))
        + 1000
    )
    steps = sum(
        event["name"].startswith("ProfilerStep#") and event["cat"] == "user_annotation" for event in events
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".partial").open("w") as out:
        out.write(json.dumps(trace, default=float)[:-1] + ', "traceEvents": [\n')
        for repeat in range(repeats):
            out.writelines(shifted(event, repeat, period, steps) + ",\n" for event in events)
        out.write(",\n".join(json.dumps(label, default=float) for label in labels) + "\n]}\n")
    return path.with_suffix(".partial").rename(path)


def shifted(event, repeat, period, steps):
    event = dict(event)
    start = event.pop("ts") + repeat * period
    if "id" in event:
        event["id"] += repeat * ID_STRIDE
    if "args" in event:
        args = event["args"]
        event["args"] = {**args, **{key: args[key] + repeat * ID_STRIDE for key in ID_KEYS if key in args}}
    if event["name"].startswith("ProfilerStep#"):
        event["name"] = f"ProfilerStep#{int(event['name'].partition('#')[2]) + repeat * steps}"
    return f'{json.dumps(event, default=float)[:-1]}, "ts": {start}}}'


def report(path, *, cold):
    cache = WORK / "benchmark-cache"
    runs = []
    for _ in range(RUNS):
        if cold:
            shutil.rmtree(cache, ignore_errors=True)
        runs.append(measure([*TRACELAMP, "report", path], TRACELAMP_CACHE=str(cache)))
    seconds, peak = statistics.median(run.seconds for run in runs), max(run.peak_mb for run in runs)
    print(
        f"tracelamp, {path.stat().st_size / 1e6:.0f} MB, {'cold' if cold else 'cached'}: {seconds:.2f} s, {peak:.0f} MB"
    )
    return seconds, peak


def main():
    targets = Targets()
    path = build(REPEATS)
    cold, peak = report(path, cold=True)
    cached, _ = report(path, cold=False)
    targets.hold("cached time over cold", cached / cold, at_most=0.25)
    question = ["whatif", path, "--where", "op=aten::cudnn_convolution", "--speedup", "2"]
    whatif = measure([*TRACELAMP, *question], TRACELAMP_CACHE=str(WORK / "benchmark-cache"))
    print(f"tracelamp whatif, cached: {whatif.seconds:.2f} s, {whatif.peak_mb:.0f} MB")
    targets.hold("a cached what-if over a cold report", whatif.seconds / cold, at_most=1)
    if "--no-peer" not in sys.argv:
        peer = measure(
            [peer_python("hta", "HolisticTraceAnalysis==0.5.0", "pandas<2.3"), "-c", HTA, path.parent]
        )
        print(f"HolisticTraceAnalysis: {peer.seconds:.1f} s, {peer.peak_mb:.0f} MB")
        targets.hold("times faster than HolisticTraceAnalysis", peer.seconds / cold, at_least=20)
        targets.hold("share of its peak memory", peak / peer.peak_mb, at_most=0.125)
    large = build(REPEATS * 10)
    large_cold, large_peak = report(large, cold=True)
    targets.hold("time at ten times the size", large_cold / cold, at_most=11)
    targets.hold("memory over file size there", large_peak * 1e6 / large.stat().st_size, at_most=1)
    targets.exit()


if __name__ == "__main__":
    main()
