"""The rule for a leak."""

from tracelamp.analysis.advice.found import Found
from tracelamp.analysis.advice.job import Job
from tracelamp.common.text import size
from tracelamp.measures.allocations import Allocations


def memory_growth(job: Job) -> Found | None:
    use = next((use for use in Allocations.merge(job.view.selected) if use.grows_steadily), None)
    if use is None:
        return None
    return Found(
        use.growth_line,
        f"{use.device[0].upper()}{use.device[1:]} memory grows by {size(use.growth_bytes or 0)} a step.",
        "Something keeps what this line makes. Store .item() or .detach().cpu() instead, or clear what holds it.",
    )
