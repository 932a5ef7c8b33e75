"""Findings: whatever was lost, repaired, guessed or could not be attributed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tracelamp.common.catalogue import CATALOGUE, SEVERITIES, Severity

_DETAILS_SHOWN = 4


@dataclass(frozen=True)
class Finding:
    code: str
    count: int = 1
    detail: str = ""

    def __post_init__(self) -> None:
        if self.code not in CATALOGUE:
            raise KeyError(f"{self.code} is not in the findings catalogue")

    @property
    def severity(self) -> Severity:
        return CATALOGUE[self.code].severity

    @property
    def message(self) -> str:
        meaning = CATALOGUE[self.code].meaning
        return f"{meaning} ({self.detail})" if self.detail else meaning

    @property
    def remedy(self) -> str:
        return CATALOGUE[self.code].remedy

    def as_json(self) -> dict[str, str | int]:
        return {
            "code": self.code,
            "severity": self.severity,
            "count": self.count,
            "message": self.message,
            "remedy": self.remedy,
        }

    def __str__(self) -> str:
        return f"{self.severity} {self.code}: {self.message} {self.remedy}"


def some_of(items: Iterable[object], separator: str = ", ") -> str:
    """The first few distinct items, and how many more there are."""
    distinct = list(dict.fromkeys(str(item) for item in items))
    shown = separator.join(distinct[:_DETAILS_SHOWN])
    hidden = len(distinct) - _DETAILS_SHOWN
    return f"{shown} and {hidden} more" if hidden > 0 else shown


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """One finding per code, the most severe first."""
    by_code: dict[str, list[Finding]] = {}
    for finding in findings:
        by_code.setdefault(finding.code, []).append(finding)
    combined = [
        replace(
            group[0],
            count=sum(finding.count for finding in group),
            detail=some_of((finding.detail for finding in group if finding.detail), "; "),
        )
        for group in by_code.values()
    ]
    return sorted(combined, key=lambda finding: (SEVERITIES.index(finding.severity), finding.code))
