"""A row of the result table, and the ways to judge one."""

import os
from typing import NamedTuple

PASSED, FAILED, REPORTED, NEEDS_GPU = "pass", "FAIL", "reported", "needs a GPU"


class Row(NamedTuple):
    what: str
    expected: str
    measured: str
    result: str


def holds(what, expected, measured, condition, *, on_cpu=None):
    """A GPU judges every row. `on_cpu` is REPORTED where load could fail it, NEEDS_GPU where it means nothing."""
    if on_cpu and os.environ["DEVICE"] == "cpu":
        return Row(what, _text(expected), "" if on_cpu == NEEDS_GPU else _text(measured), on_cpu)
    return Row(what, _text(expected), _text(measured), PASSED if condition else FAILED)


def equal(what, expected, measured, *, on_cpu=None):
    return holds(what, expected, measured, expected == measured, on_cpu=on_cpu)


def ratio(what, time_ns, peer_ns, low, high, *, on_cpu=None):
    """Never judged on a CPU, whose timings depend on its load."""
    value = time_ns / peer_ns if peer_ns > 0 else float("nan")
    expected = f"{low} to {high}" if low else f"at most {high}"
    measured = f"{value:.2f} ({time_ns / 1e6:.2f} / {peer_ns / 1e6:.2f} ms)"
    return holds(what, expected, measured, value > 0 and low <= value <= high, on_cpu=on_cpu or REPORTED)


def _text(value):
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return str(value)
