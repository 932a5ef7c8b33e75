"""Rules for copies and collectives that nothing hides."""

from tracelamp.analysis.advice.found import Found, a_step, matters
from tracelamp.analysis.advice.job import Job
from tracelamp.common.text import duration
from tracelamp.model.summary import heaviest


def pageable_copy(job: Job) -> Found | None:
    copies = job.evidence("pageable")
    lost = job.time(copies)
    if not matters(job, lost, 0.03):
        return None
    return Found(
        lost,
        heaviest(copies, "line"),
        f"{job.calls(copies):.3g} copies{a_step(job)} use pageable memory, and cannot overlap with kernels.",
        "Pin the source, as with DataLoader(pin_memory=True), and copy with non_blocking=True.",
    )


def exposed_communication(job: Job) -> Found | None:
    collectives = job.evidence("communication")
    lost = job.mean("communication") if job.has_device else job.time(collectives)
    if not matters(job, lost, 0.1, on_a_cpu=0.15):
        return None
    return Found(
        lost,
        heaviest(collectives, "line"),
        f"Collectives run for {duration(lost)}{a_step(job)} with no computation beside them.",
        "Rule out a late rank first. Then overlap them (async_op=True, smaller DDP buckets), "
        "or send less often with no_sync().",
    )
