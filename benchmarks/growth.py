"""Each verb on a trace in which every step has new names and shapes, at two sizes. None may grow as their product."""

import json
import shutil

from common import TRACELAMP, WORK, Targets, measure

STEPS, FACTOR, NEW_NAMES = 2000, 4, 4
MOST_GROWTH = 1.25 * FACTOR  # Sorting is a little more than linear. A product would give 16.


def build(steps, kernel_us):
    def span(category, name, start, length, place=1, **args):
        return {
            "ph": "X",
            "cat": category,
            "name": name,
            "pid": place,
            "tid": 7 + place,
            "ts": start,
            "dur": length,
            "args": args,
        }

    events = []
    for step in range(steps):
        events.append(span("user_annotation", f"ProfilerStep#{step}", 1000 * step, 1000))
        for number in range(NEW_NAMES * step, NEW_NAMES * (step + 1)):
            start, shapes = (
                250 * number,
                {"Input Dims": [[number + 1, 64], [64, 64]], "Input type": ["float"] * 2},
            )
            events += [
                span("python_function", f"layers{number % 500}.py({number}): forward", start + 1, 60),
                span("cpu_op", "aten::mm", start + 5, 40, **shapes),
                span("cuda_runtime", "cudaLaunchKernel", start + 10, 5, correlation=number + 1),
                span(
                    "kernel", f"gemm_{number}", start + 20, kernel_us + number % 7, 0, correlation=number + 1
                ),
            ]
    path = WORK / "growth" / f"{steps}-{kernel_us}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    return path


def commands(steps):
    before, after = build(steps, 100), build(steps, 110)
    out = before.with_name("out")
    return {
        **{f"diff --by {key}": ["diff", before, after, "--by", key] for key in ("kernel", "shape", "line")},
        "report --html": ["report", before, "--html", out.with_suffix(".html")],
        "report --json": ["report", before, "--json"],
        "top": ["top", before, "--by", "step,kernel", "--limit", "0", "--csv"],
        "whatif": ["whatif", before, "--where", "kernel=gemm_1*", "--speedup", "2"],
        "export": ["export", before, "-o", out.with_suffix(".pftrace")],
        "sql": ["sql", before, "-q", "SELECT count(*) FROM roofline"],
    }


def main():
    targets = Targets()
    small, large = commands(STEPS), commands(STEPS * FACTOR)
    for name in small:
        one, more = (measure([*TRACELAMP, *size[name]], TRACELAMP_CACHE="off") for size in (small, large))
        print(
            f"{name}: {one.seconds:.2f} s, {one.peak_mb:.0f} MB; then {more.seconds:.2f} s, {more.peak_mb:.0f} MB"
        )
        targets.hold(
            f"{name}: time at {FACTOR} times the steps", more.seconds / one.seconds, at_most=MOST_GROWTH
        )
        targets.hold(f"{name}: memory there", more.peak_mb / one.peak_mb, at_most=MOST_GROWTH)
    shutil.rmtree(WORK / "growth")
    targets.exit()


if __name__ == "__main__":
    main()
