"""Rules for generating one token at a time."""

from dataclasses import dataclass, replace

import numpy as np

from tracelamp.analysis.advice.found import Found, a_step, about_kernels, least_gain
from tracelamp.analysis.advice.job import Job
from tracelamp.analysis.replay.subject import Change, Subject
from tracelamp.analysis.roofline import least_times
from tracelamp.common.stages import DECODE
from tracelamp.common.text import duration, size
from tracelamp.measures.costed import CostedOps
from tracelamp.model.arrays import Array
from tracelamp.model.devices import Peak
from tracelamp.model.meanings import Meaning
from tracelamp.model.summary import Summary, heaviest
from tracelamp.model.work import Work

_WEIGHTS = ("matmul", "moe")
# For each token, a byte of 4-bit weights gives this many FLOPs, and one of any other type fewer.
_MOST_FLOPS_A_BYTE = 4
# Where no step is marked as decode, only matmuls as flat as this, and as near the memory's peak, are taken for it.
_MOST_ROWS_UNMARKED, _LEAST_BANDWIDTH_UNMARKED = 64, 0.4
_LARGE_PART = 0.3


@dataclass
class _WeightReads:
    """The matmuls of one window's decode steps that wait for memory."""

    spent: Work
    saved: Work
    batches: list[int]
    # Of those with shapes.
    bytes: float
    time_ns: int
    at_peak_ns: float


def memory_bound_decode(job: Job) -> Found | None:
    """The ceiling is for the same tokens in a batch so large that arithmetic binds."""
    windows = job.rows if job.has_accelerator else []
    reads = [(window, found) for window, rows in windows if (found := _weight_reads(job, window, rows))]
    spent = [(window, at.spent) for window, at in reads]
    if not reads or job.on_a_device(spent) < least_gain(job, _LARGE_PART):
        return None
    moved, time, at_peak = np.sum([(at.bytes, at.time_ns, at.at_peak_ns) for _, at in reads], axis=0)
    rate = "That follows from the batch: most have no shapes."
    if 2 * time > sum(int(work.time.sum()) for _, work in spent):
        rate = f"They move {size(moved * 1e9 / time)}/s{f', {at_peak / time:.0%} of the peak' if at_peak <= time else ''}."
    batch = int(np.median([batch for _, at in reads for batch in at.batches]))
    return about_kernels(
        [(window, at.saved) for window, at in reads],
        f"At a batch of {batch}, matmuls are bound by reading their weights from memory, for "
        f"{duration(job.on_a_device(spent))}{a_step(job)}. {rate}",
        "Use a larger batch, speculative decoding or quantised weights. The ceiling is for the same tokens.",
        least_gain(job, 0.1),
    )


def _weight_reads(job: Job, window: Summary, rows: Array) -> _WeightReads | None:
    peak, rows = job.view.given_peak.over(window.peak), _decode_steps(window, rows)
    if not (peak and peak.bandwidth and peak.float16 and len(rows)):
        return None
    costs, costed = window.measure(CostedOps).costs, job.steady(rows, window.measure(CostedOps).work)
    facts = np.array([(*least_times(at, peak), at.bytes, at.rows * (at.family in _WEIGHTS)) for at in costs])
    compute, memory, moved, tokens = facts.reshape(-1, 4)[costed.shape].T
    is_marked = any(step.stage for step in window.steps)
    chosen = (tokens > 0) & (memory > compute) & (compute > 0) & (is_marked | (tokens <= _MOST_ROWS_UNMARKED))
    shaped = costed.take(chosen)
    compute, memory, moved = (column[chosen] * shaped.count for column in (compute, memory, moved))
    unshaped, needed = _without_shapes(job.steady(rows, window.work["device"]), window, costed, peak)
    if not len(shaped) + len(unshaped) or not (
        is_marked or memory.sum() >= _LEAST_BANDWIDTH_UNMARKED * shaped.time.sum()
    ):
        return None
    saved = [
        replace(shaped, time=np.maximum(shaped.time - compute, 0).astype(np.int64)),
        replace(unshaped, time=(unshaped.time * (1 - needed)).astype(np.int64)),
    ]
    stated = [window.steps[at].batch_size or 0 for at in rows.tolist() if is_marked]
    batches = list(filter(None, stated)) or tokens[chosen].astype(int).tolist()
    return _WeightReads(
        Work.joined([shaped, unshaped]),
        Work.joined(saved),
        batches,
        moved.sum(),
        shaped.time.sum(),
        memory.sum(),
    )


def _decode_steps(window: Summary, rows: Array) -> Array:
    """With no stages, any step of a job that does not train may be one."""
    if any(step.stage for step in window.steps):
        return rows[[window.steps[at].stage == DECODE for at in rows.tolist()]] if len(rows) else rows
    trains = window.owners.are("phase", "backward") | window.owners.are("phase", "optimizer")
    return rows[:0] if trains.any() else rows


def _without_shapes(work: Work, window: Summary, costed: Work, peak: Peak) -> tuple[Work, Array]:
    """The matmuls with no cost whose batch is too small for arithmetic to bind, and the share of time that it needs."""
    batch = np.array([*((step.stage and step.batch_size) or np.inf for step in window.steps), np.inf])
    needed = batch[work.step] * _MOST_FLOPS_A_BYTE * peak.bandwidth / (peak.float16 * 1e3)
    is_weights = np.any([window.owners.are("category", name) for name in _WEIGHTS], axis=0)[work.stack]
    parents = window.stacks.parent
    chosen = is_weights & ~np.isin(parents[work.stack], parents[costed.stack]) & (needed < 1)
    return work.take(chosen), needed[chosen]


def uncached_decode(job: Job) -> Found | None:
    """With a cache, a decode step's weights meet one row for each token. Without, one more row in each step."""
    decoding, needed = [], dict[int, Array]()
    products = {name for window, _ in job.rows for name in window.names_meaning(Meaning.MATRIX_PRODUCT)}
    for window, work in job.costed(lambda _, cost: cost.op in products):
        steps, costs = window.steps, window.measure(CostedOps).costs
        work = work.take(np.isin(work.step, [at for at, step in enumerate(steps) if step.stage == DECODE]))
        rows = np.zeros(len(steps), np.int64)
        np.maximum.at(rows, work.step, np.array([costs[at].rows for at in work.shape.tolist()], np.int64))
        chosen = np.unique(work.step)
        sizes = np.array([steps[at].batch_size or 0 for at in chosen.tolist()], np.int64)
        grew = (np.diff(rows[chosen]) == sizes[1:]) & (np.diff(sizes) == 0) & (sizes[1:] > 0)
        if grew.sum() >= max(2, len(grew) / 2):
            decoding.append((window, work))
            needed[id(window)] = np.ones(len(steps) + 1)
            needed[id(window)][chosen] = np.minimum(sizes / np.maximum(rows[chosen], 1), 1)
    if not decoding:
        return None

    def cached(subject: Subject) -> Change:
        share = needed.get(id(subject.window))
        return Change() if share is None else Change(share[subject.host.step], share[subject.device.step])

    return Found(
        heaviest(decoding, "line"),
        "Each decode step computes the whole sequence again: its matmuls grow by a row for each token.",
        "Keep keys and values from step to step, as with use_cache=True in transformers.",
        cached,
    )
