"""Exact lines, forward and backward, of an unchanged program."""

import re
from pathlib import Path

from harness.rows import NEEDS_GPU, equal, holds
from jobs import training

from checks.reading import ask, calls, marked, nothing_lost, report, run_program, steps_of, top

JOB, STEPS = "jobs/training.py", 5
# What it is, its operator, the line and module that own it, and how often a step runs it.
OWNERS = [
    ("forward", "aten::sin", "sine", "plain", 1),
    ("backward, on its forward line", "aten::cos", "sine", "plain", 1),
    ("checkpoint, run twice", "aten::erf", "recomputed", "recomputed", 2),
    ("checkpoint's backward", "aten::exp", "recomputed", "recomputed", 1),
    ("reentrant checkpoint, run twice", "aten::asinh", "recomputed, reentrant", "reentrant", 2),
    ("reentrant checkpoint's backward", "aten::rsqrt", "recomputed, reentrant", "reentrant", 1),
    ("Function.forward", "aten::tanh", "custom forward", None, 1),
    ("Function.backward, on its forward line", "aten::atan", "custom call", None, 1),
    ("gradient hook", "aten::clamp_", "hook", None, 1),
]


def program(folder):
    run = folder / "run"
    printed = run_program(run, JOB)
    found, rows = report(run), top(run, "op,line,module")
    yield nothing_lost(found)
    yield equal("the job's output, as when bare", str(training.train()), printed.strip())
    yield equal("steps", list(range(3, 3 + STEPS)), [step["step"] for step in steps_of(found)])
    yield equal("default metric", "device", found["metric"], on_cpu=NEEDS_GPU)
    share = found["coverage"]["line"]
    yield holds("time with a line", "99% or more", f"{share:.1%}", share >= 0.99)

    for what, op, mark, module, count in OWNERS:
        expected = [_owner(count * STEPS, marked(JOB, mark), module)]
        measured = [
            _owner(row["count"], row["line"], module and row["module"]) for row in rows if row["op"] == op
        ]
        yield equal(f"{what}: {op}", expected, measured)

    flame, own_line = folder / "atan.folded", marked(JOB, "custom backward")
    ask("export", run, "-o", flame, "--where", "op=aten::atan")
    callers = {Path(at).name for at in re.findall(r"([^(;]+)\);aten::atan", flame.read_text())}
    yield equal("Function.backward's own line, in the flame graph", [own_line], sorted(callers))

    matmuls = top(run, "line,phase", "--where", "category=matmul", "--where", "module=plain")
    line = marked(JOB, "matmul")
    owners = sorted(f"{row['phase']} at {row['line']}" for row in matmuls)
    yield equal("a layer's matmuls", [f"backward at {line}", f"forward at {line}"], owners)


def no_modules(folder):
    run, job = folder / "run", "jobs/no_modules.py"
    run_program(run, job)
    found = report(run)
    yield nothing_lost(found)
    yield equal("default metric", "device", found["metric"], on_cpu=NEEDS_GPU)
    yield equal("aten::sin", [f"5 at {marked(job, 'sine')}"], calls(run, "aten::sin"))


def _owner(count, line, module):
    return f"{count} at {line}{f' in {module}' * bool(module)}"
