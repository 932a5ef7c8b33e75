"""Rules for copies and collectives that nothing hides."""

import numpy as np

from tracelamp.analysis.advice.found import Found, a_step, least_gain, shortening
from tracelamp.analysis.advice.job import Job
from tracelamp.analysis.replay.subject import Change, Subject, without
from tracelamp.analysis.transfers import copy_rate
from tracelamp.common.text import duration, size
from tracelamp.measures.copies import TO_DEVICE, TO_HOST, Copies, is_pageable
from tracelamp.measures.graph import Link
from tracelamp.model.meanings import Meaning
from tracelamp.model.summary import heaviest

# A batch goes to the device in a few copies, and little comes back. Offloading sends many large ones, or much both ways.
_MANY_COPIES, _LARGE_COPY_BYTES, _MUCH_BACK = 8, 1_000_000, 0.1


def pageable_copy(job: Job) -> Found | None:
    copies, least = job.evidence("pageable"), least_gain(job, 0.03)
    if job.time(copies) < least:
        return None
    is_inferred = any(route.inferred for route in Copies.merge(job.selected))
    what = "hold the host, as those of pageable memory do" if is_inferred else "use pageable memory"
    return Found(
        heaviest(copies, "line"),
        f"{job.calls(copies):.3g} copies{a_step(job)} {what}, and cannot overlap with kernels.",
        "Pin the source, as with DataLoader(pin_memory=True), and copy with non_blocking=True.",
        _pinned,
        least,
    )


def _pinned(subject: Subject) -> Change:
    """The copy is hidden, and the call that makes it no longer waits for the work before it."""
    graph, trace = subject.graph, subject.attributed.trace
    meaning = trace.meanings[trace.spans.name[subject.device_rows]]
    pageable = is_pageable(subject.attributed, subject.device_rows)
    uploads = subject.device_nodes[pageable & ~Meaning.TO_HOST.among(meaning)]
    return Change(
        device=without(pageable),
        unblocked=np.isin(graph.source, uploads) & np.isin(graph.link, (Link.SYNC, Link.BLOCKED)),
    )


def host_offload(job: Job) -> Found | None:
    spent, exposed, moved, said = [], [], dict.fromkeys((TO_DEVICE, TO_HOST), 0.0), []
    for route, tallies in sorted(Copies.merge(job.selected).items(), key=lambda item: item[0]):
        if route.direction in moved and route.memory != "pageable":
            spent += [(window, tally.work) for window, tally in tallies]
            exposed += [(window, tally.of_sum("exposed")) for window, tally in tallies]
            amount = job.on_a_device([(window, tally.of_sum("bytes")) for window, tally in tallies])
            moved[route.direction] += amount
            if amount >= _LARGE_COPY_BYTES and (rate := copy_rate(route, tallies).bytes_per_second):
                said.append(f"{size(amount)} to the {route.direction.removeprefix('to_')} at {size(rate)}/s")
    count, lost, least = job.on_a_device(spent, "count"), job.on_a_device(exposed), least_gain(job, 0.1)
    is_many = count >= _MANY_COPIES and sum(moved.values()) >= count * _LARGE_COPY_BYTES
    goes_both_ways = min(moved.values()) >= _MUCH_BACK * max(moved.values())
    if not (said and (is_many or goes_both_ways) and lost >= least):
        return None
    return Found(
        heaviest(exposed, "line"),
        f"The device waits for its link to the host for {duration(lost)}{a_step(job)}: {' and '.join(said)}.",
        "Offload less or in a smaller type, shard across devices instead, or fetch the next tensors while these are "
        "in use.",
        shortening(spent),
        least,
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
