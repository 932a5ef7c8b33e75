"""Inductor's kernels have the lines of the model that they were made from."""

import os

from harness.rows import equal, holds

from checks.reading import marked, nothing_lost, report, run_program, steps_of, top

JOB = "jobs/compiled_training.py"


def heavy_line(folder):
    run, line = folder / "run", marked(JOB, "heavy")
    run_program(run, JOB, options=["--compiled-lines"])
    found = report(run)
    yield nothing_lost(found)
    yield equal("steps", [3, 4, 5, 6, 7], [step["step"] for step in steps_of(found)])
    yield equal("first line", line, top(run, "line")[0]["line"])
    generated = "triton_" if os.environ["DEVICE"] == "cuda" else "cpp_fused"
    rows = [
        row for row in top(run, "line,phase,kernel") if row["line"] == line and generated in row["kernel"]
    ]
    yield equal(
        f"phases of its {generated} kernels", ["backward", "forward"], sorted({row["phase"] for row in rows})
    )
    advice = [given["code"] for given in found["advice"]]
    yield holds(
        "advice", "no recompile or graph-break", advice, not {"recompile", "graph-break"} & set(advice)
    )
