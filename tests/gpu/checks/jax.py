"""JAX's kernels, lines and steps."""

import json
import os

from harness.rows import NEEDS_GPU, equal, holds, ratio

from checks.reading import codes, marked, nothing_lost, report, run_program, steps_of, top

JOB = "jobs/jax_training.py"


def _record(run, **how):
    """Returns the report."""
    printed = json.loads(run_program(run, JOB, **how))
    found = report(run)
    yield nothing_lost(found)
    yield equal("platform", "gpu", printed["platform"], on_cpu=NEEDS_GPU)
    yield equal("default metric", "device", found["metric"])
    yield equal("steps", [3, 4, 5, 6, 7], [step["step"] for step in steps_of(found)])
    period = (found["breakdown"] or {}).get("step_ns", 0)
    yield ratio("period over an unrecorded step", period, printed["step_ns"], 0.85, 1.15)
    return found


def alone(folder):
    """Command buffers hide which instruction launched a kernel, so they are off."""
    run, line = folder / "run", marked(JOB, "heavy")
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_enable_command_buffer=".strip()
    yield from _record(run, env={**os.environ, "XLA_FLAGS": flags})
    yield equal("first line", line, top(run, "line")[0]["line"])
    phases = {row["phase"] for row in top(run, "line,phase") if row["line"] == line}
    yield holds("its phases", "backward, forward", sorted(phases), {"backward", "forward"} <= phases)


def beside_torch(folder):
    """CUPTI has one subscriber, and torch's profiler must not take it from JAX. XLA's flags are its defaults."""
    run, line = folder / "run", marked(JOB, "heavy")
    found = yield from _record(run, arguments=["--import-torch"])
    first, is_said = top(run, "line")[0]["line"], "command-buffers" in codes(found)
    measured = first + ", and that finding" * is_said
    yield holds("first line", f"{line}, or the finding command-buffers", measured, first == line or is_said)
