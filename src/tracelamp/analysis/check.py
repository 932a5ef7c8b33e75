"""The gate behind `tracelamp check`."""

from collections.abc import Iterable
from dataclasses import dataclass

from tracelamp.analysis.view import COVERAGE_KEYS, View
from tracelamp.common.errors import UsageError
from tracelamp.common.findings import Finding, merged


@dataclass
class Verdict:
    passed: bool
    coverage: dict[str, float]
    findings: list[Finding]


def parse_minimums(given: Iterable[str]) -> dict[str, float]:
    minimums = {}
    for item in (item for text in given for item in text.split(",")):
        key, _, number = item.strip().partition("=")
        try:
            share = float(number[:-1]) / 100 if number.endswith("%") else float(number)
        except ValueError:
            share = -1
        if key not in COVERAGE_KEYS or not 0 <= share <= 1:
            raise UsageError(
                f"--min-coverage takes one of {', '.join(COVERAGE_KEYS)} and a share from 0 to 1, "
                f"such as line=0.9; not {item!r}."
            )
        minimums[key] = share
    return minimums


def check(view: View, minimums: dict[str, float]) -> Verdict:
    if not view.windows:
        view.require_work()
    coverage = view.coverage()
    shortfalls = [
        Finding("coverage-below-minimum", 1, f"{key}: {coverage[key]:.1%}, against {least:.1%}")
        for key, least in minimums.items()
        if coverage[key] < least
    ]
    findings = merged([*view.findings, *shortfalls])
    return Verdict(all(finding.severity != "error" for finding in findings), coverage, findings)
