"""Whether a capture can be trusted: what it lost, and what it cannot say."""

from dataclasses import replace

import numpy as np

from tracelamp.attribution.launches import RANK
from tracelamp.common.findings import Finding, some_of
from tracelamp.model.owned import TIME_METRICS, Owned
from tracelamp.model.stacks import INFERRED


def audit(parts: list[Owned]) -> list[Finding]:
    findings = [finding for part in parts for finding in (*part.trace.findings, *_numbered(part))]
    by_rank: dict[int, list[Owned]] = {}
    for part in parts:
        by_rank.setdefault(part.rank, []).append(part)
    for rank, windows in by_rank.items():
        working = [part for part in windows if any(len(part.work[metric]) for metric in TIME_METRICS)]
        if not working:
            findings.append(Finding("nothing-recorded", len(windows), _contents(rank, windows[0])))
            continue
        findings += [Finding("owners-inferred") for part in working if INFERRED in part.stacks.frames]
        if not any(part.trace.steps for part in windows):
            findings.append(Finding("no-steps"))
        findings += [
            Finding("no-python-stacks")
            for part in working
            if part.trace.lines == "none" and not _is_xla(part)
        ]
        findings += [Finding("def-lines-only") for part in working if part.trace.lines == "def"]
    return findings


def _is_xla(part: Owned) -> bool:
    """Its lines come from its programs, and their lack has a finding of its own."""
    return any(finding.code in ("no-hlo-metadata", "xla-json-fallback") for finding in part.trace.findings)


def _contents(rank: int, part: Owned) -> str:
    names = some_of(part.trace.names[name] for name in np.unique(part.trace.spans.name).tolist())
    return f"rank {rank} has only {names}" if names else f"rank {rank} has no spans"


def _numbered(part: Owned) -> list[Finding]:
    return [replace(at, detail=at.detail.replace(RANK, str(part.rank))) for at in part.digest.findings]
