"""Each planted fault is named with its line, and what its fix should gain is held to the fixed twin."""

import math
from typing import NamedTuple

from harness.rows import NEEDS_GPU, REPORTED, equal, holds, ratio
from jobs import faults
from jobs.device import ON_GPU, mean_step_ns, sized

from checks.reading import ask, marked, nothing_lost, report, short, top
from checks.recording import record

JOB = "jobs/faults.py"


class Fault(NamedTuple):
    # The side that the fix speeds up. None where `whatif` cannot state the fix, as it removes a wait or changes
    # both sides: the ceiling is then the only prediction.
    side: str | None = None
    on_cpu: str | None = NEEDS_GPU
    has_ceiling: bool = True
    fixed_mark: str | None = None  # Where the twin does that work on another line.


FAULTS = {
    "input-bound": Fault("host", on_cpu=None),
    "host-sync": Fault(),
    "launch-bound": Fault("host", on_cpu=REPORTED),
    "slow-host": Fault("host"),
    "pageable-copy": Fault(),
    "host-offload": Fault("device"),
    "unfused-optimizer": Fault(on_cpu=REPORTED),
    "fp32-matmul": Fault("device"),
    "manual-attention": Fault("device", fixed_mark="fused attention"),
    "unfused-elementwise": Fault("device"),
    "repeated-conversion": Fault("device"),
    "misaligned-matmul": Fault("device"),
    "small-grid": Fault("device"),
    "memory-growth": Fault(on_cpu=None, has_ceiling=False),
    "recompile": Fault("host", on_cpu=None),
    "graph-break": Fault(on_cpu=None, has_ceiling=False),
}


def planted(folder):
    code = folder.name.removeprefix("faults.")
    fault, line = FAULTS[code], marked(JOB, code)
    faulty, faulty_ns = _record(folder / "faulty", code, is_fixed=False)
    twin, twin_ns = _record(folder / "twin", code, is_fixed=True)
    yield nothing_lost(faulty, twin)

    advice, expected = _advice(faulty), f"{code} at {line}"
    # Advice is ranked by its ceiling.
    what, among = ("first advice", advice[:1]) if fault.has_ceiling else ("advice", advice)
    yield holds(what, expected, advice, expected in among, on_cpu=fault.on_cpu)
    is_gone = code not in [given["code"] for given in twin["advice"]]
    # One stall of a loaded CPU in the twin's short step could pass for the fault.
    on_cpu = fault.on_cpu or (REPORTED if fault.has_ceiling else None)
    yield holds("the twin's advice", f"no {code}", _advice(twin), is_gone, on_cpu=on_cpu)

    if code == "memory-growth":
        yield equal("bytes a step", faults.LEAKED_BYTES, faulty["memory"][0]["growth_bytes"])
    if fault.has_ceiling:
        ceiling = sum(given["ceiling_ns"] for given in faulty["advice"] if given["code"] == code)
        # A ceiling is the most that a fix could gain, so it has more room above than below.
        yield ratio("ceiling over the twin's gain", ceiling, faulty_ns - twin_ns, 0.8, 1.5, on_cpu=on_cpu)
    if fault.side:
        predicted = _predicted_ns(folder, line, marked(JOB, fault.fixed_mark or code), fault.side)
        yield ratio("what-if over the twin's step", predicted, twin_ns, 0.85, 1.15, on_cpu=on_cpu)


def _record(run, code, *, is_fixed):
    """The report, and the time of an unrecorded step."""
    step = getattr(faults, code.replace("-", "_"))(is_fixed)
    record(run, step, memory=code == "memory-growth")
    unrecorded = mean_step_ns(step, sized(20, 2))
    return report(run), unrecorded


def _advice(report):
    return [f"{given['code']} at {short(given['line'])}" for given in report["advice"]]


def _predicted_ns(folder, line, fixed_line, side):
    """The what-if is told how much faster the twin runs that one line, and must find what the step then takes."""
    metric = side if ON_GPU else "host"
    before, after = (
        sum(row["time_ns"] for row in top(folder / run, "line", "--metric", metric) if row["line"] == wanted)
        for run, wanted in (("faulty", line), ("twin", fixed_line))
    )
    speedup = before / after if after else math.inf
    question = ("--where", f"line=*{line}", "--metric", metric, "--speedup", speedup)
    return ask("whatif", folder / "faulty", *question)["predicted_ns"]
