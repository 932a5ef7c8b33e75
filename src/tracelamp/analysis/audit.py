"""Whether a capture can be trusted: what it lost, and what it cannot say."""

from tracelamp.common.findings import Finding
from tracelamp.measures.contents import Contents
from tracelamp.measures.launches import LaunchAudit
from tracelamp.measures.measure import Selected
from tracelamp.measures.periods import Periods
from tracelamp.measures.plausibility import Plausibility
from tracelamp.model.stacks import INFERRED
from tracelamp.model.summary import Summary


def audit(selection: list[Selected]) -> list[Finding]:
    findings = [finding for at in selection for finding in (*at.window.findings, *LaunchAudit.merge([at]))]
    findings += Plausibility.merge(selection) + Periods.merge(selection)
    every = Contents.merge(selection)
    by_rank: dict[int, list[Selected]] = {}
    for at in selection:
        by_rank.setdefault(at.window.rank, []).append(at)
    for rank, of_rank in by_rank.items():
        contents, windows = Contents.merge(of_rank), [at.window for at in of_rank]
        if all(window.is_memory_snapshot for window in windows):
            continue
        if not contents.has_work:
            said = f"rank {rank} has only {contents.names}" if contents.names else f"rank {rank} has no spans"
            findings.append(Finding("nothing-recorded", len(windows), said))
            continue
        if every.runs_a_model and not contents.runs_a_model and every.is_of_a_framework:
            findings.append(Finding("rank-without-work", 1, f"rank {rank}"))
        if not every.is_of_a_framework and all(window.lines == "none" for window in windows):
            findings.append(Finding("unknown-framework"))
        working = [window for window in windows if window.measure(Contents).has_work]
        findings += [Finding("owners-inferred") for window in working if INFERRED in window.stacks.frames]
        if not any(window.steps for window in windows):
            findings.append(Finding("no-steps"))
        findings += [
            Finding("no-python-stacks")
            for window in working
            if window.lines == "none" and not _is_xla(window)
        ]
        findings += [Finding("def-lines-only") for window in working if window.lines == "def"]
    return findings


def _is_xla(window: Summary) -> bool:
    """Its lines come from its programs, and their lack has a finding of its own."""
    return any(finding.code in ("no-hlo-metadata", "xla-json-fallback") for finding in window.findings)
