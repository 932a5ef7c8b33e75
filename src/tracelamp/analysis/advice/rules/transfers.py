"""Rules for copies and collectives that nothing hides."""

import numpy as np

from tracelamp.analysis.advice.found import Found, a_step, least_gain
from tracelamp.analysis.advice.job import Job
from tracelamp.analysis.replay.subject import Change, Subject, without
from tracelamp.common.text import duration
from tracelamp.measures.graph import Link
from tracelamp.model.meanings import Meaning
from tracelamp.model.summary import heaviest


def pageable_copy(job: Job) -> Found | None:
    copies, least = job.evidence("pageable"), least_gain(job, 0.03)
    if job.time(copies) < least:
        return None
    return Found(
        heaviest(copies, "line"),
        f"{job.calls(copies):.3g} copies{a_step(job)} use pageable memory, and cannot overlap with kernels.",
        "Pin the source, as with DataLoader(pin_memory=True), and copy with non_blocking=True.",
        _pinned,
        least,
    )


def _pinned(subject: Subject) -> Change:
    """The copy is hidden, and the call that makes it no longer waits for the work before it."""
    graph, trace = subject.graph, subject.attributed.trace
    meaning = trace.meanings[trace.spans.name[subject.device_rows]]
    is_pageable = Meaning.PAGEABLE.among(meaning)
    uploads = subject.device_nodes[is_pageable & ~Meaning.TO_HOST.among(meaning)]
    return Change(
        device=without(is_pageable),
        unblocked=np.isin(graph.source, uploads) & np.isin(graph.link, (Link.SYNC, Link.BLOCKED)),
    )


def exposed_communication(job: Job) -> Found | None:
    collectives = job.evidence("communication")
    lost = job.part("communication") if job.has_device else job.time(collectives)
    if lost < (least := least_gain(job, 0.1, on_a_cpu=0.15)):
        return None
    return Found(
        heaviest(collectives, "line"),
        f"Collectives run for {duration(lost)}{a_step(job)} with no computation beside them.",
        "Rule out a late rank first. Then overlap them (async_op=True, smaller DDP buckets), "
        "or send less often with no_sync().",
        lambda subject: Change(device=without(subject.owned(subject.device, "category", "communication"))),
        least,
    )
