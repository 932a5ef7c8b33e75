"""Rules for matmuls that do more work, or slower work, than they need to."""

import numpy as np

from tracelamp.analysis.advice.found import Found, a_step, matters
from tracelamp.analysis.advice.job import Job
from tracelamp.common.stages import DECODE
from tracelamp.common.text import duration
from tracelamp.measures.breakdown import StepParts
from tracelamp.measures.costed import CostedOps
from tracelamp.model.costs import Cost
from tracelamp.model.meanings import Meaning
from tracelamp.model.summary import Summary, heaviest

_BOUND_BY_ARITHMETIC = 8  # FLOPs a byte.


def fp32_matmul(job: Job) -> Found | None:
    kernels = job.evidence("fp32")
    peak, time = next(filter(None, (window.peak for window, _ in kernels)), None), job.time(kernels)
    lost = time * (1 - peak.float32 / peak.float16) if peak else time
    if not matters(job, lost, 0.1):
        return None
    has_tf32 = peak is None or peak.tf32 > peak.float32
    return Found(
        lost,
        heaviest(kernels, "line"),
        f"Matmuls and convolutions run in float32 without tensor cores, for {duration(time)}{a_step(job)}.",
        "Run the model under torch.autocast"
        + (', or call torch.set_float32_matmul_precision("high").' if has_tf32 else "."),
    )


def emulated_matmul(job: Job) -> Found | None:
    def is_emulated(window: Summary, cost: Cost) -> bool:
        # With little arithmetic for each byte, the smaller type wins all the same.
        return cost.dtype in window.process.emulated_types and cost.flops > _BOUND_BY_ARITHMETIC * cost.bytes

    slow = job.costed(is_emulated)
    lost = job.time(slow)
    if job.has_device or not matters(job, lost, 0.2):
        return None
    dtype = min(
        window.measure(CostedOps).costs[at].dtype for window, work in slow for at in work.shape[:1].tolist()
    )
    return Found(
        lost,
        heaviest(slow, "line"),
        f"Matmuls run in {dtype} for {duration(lost)}{a_step(job)}, and this CPU has no instructions for that.",
        "Use float32 here: turn mixed precision off, and load models with dtype=torch.float32.",
    )


def uncached_decode(job: Job) -> Found | None:
    """With a cache, a decode step's weights meet one row for each token. Without, one more row in each step."""
    decoding, lost = [], 0.0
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
            repeated = 1 - sizes / np.maximum(rows[chosen], 1)
            lost += float((window.measure(StepParts).time[chosen] * repeated).sum()) / job.count
    if not decoding:
        return None
    return Found(
        lost,
        heaviest(decoding, "line"),
        "Each decode step computes the whole sequence again: its matmuls grow by a row for each token.",
        "Keep keys and values from step to step, as with use_cache=True in transformers.",
    )
