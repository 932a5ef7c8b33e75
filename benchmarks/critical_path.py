"""Our critical path beside HolisticTraceAnalysis's, on real traces. docs/performance.md explains how they differ."""

import json

from common import measure, peer_python, shared_traces

import tracelamp

HTA = """
import json, logging, sys, warnings
logging.disable(logging.WARNING)
warnings.simplefilter("ignore")
from hta.trace_analysis import TraceAnalysis
folder, annotation, first, last = sys.argv[1:]
analysis = TraceAnalysis(trace_dir=folder, include_last_profiler_step=True)
rank = min(analysis.t.traces)
graph, found = analysis.critical_path_analysis(rank, annotation, (int(first), int(last)))
print(json.dumps(graph.get_critical_path_breakdown().groupby("bound_by").duration.sum().astype(float).to_dict()))
"""
# A trace, the annotation around its steps, and which of those.
TRACES = (
    ("hta-ns-resolution", "ProfilerStep", 0, 4),
    ("hta-nccl-metadata", "ProfilerStep", 0, 2),
)


def ours(folder):
    rows = tracelamp.load(folder).top("stream,category", metric="critical").iter_rows()
    times = {}
    for stream, category, time, _ in rows:
        where = "host" if stream == "[no stream]" else f"device, {category}"
        times[where] = times.get(where, 0) + time / 1e6
    return times


def main():
    python = peer_python("hta", "HolisticTraceAnalysis==0.5.0", "pandas<2.3")
    for name, *steps in TRACES:
        folder = shared_traces() / "kineto-nvidia" / name
        theirs = json.loads(measure([python, "-c", HTA, folder, *steps]).output.splitlines()[-1])
        for who, times in (
            ("tracelamp", ours(folder)),
            ("HolisticTraceAnalysis", {kind: us / 1e3 for kind, us in theirs.items() if us}),
        ):
            parts = ", ".join(f"{kind} {time:.1f}" for kind, time in times.items())
            print(f"{name}, {who}: {sum(times.values()):.1f} ms: {parts}")


if __name__ == "__main__":
    main()
