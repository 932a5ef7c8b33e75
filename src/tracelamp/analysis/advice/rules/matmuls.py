"""Rules for matmuls that do more work, or slower work, than they need to."""

import numpy as np

from tracelamp.analysis.advice.found import Found, a_step, least_gain
from tracelamp.analysis.advice.job import Job
from tracelamp.analysis.kernel_lines import helpful_line
from tracelamp.analysis.replay.subject import Change, Subject, without
from tracelamp.common.text import duration
from tracelamp.measures.costed import CostedOps
from tracelamp.model.arrays import NONE
from tracelamp.model.categories import PRODUCTS
from tracelamp.model.costs import Cost
from tracelamp.model.meanings import Meaning
from tracelamp.model.summary import Summary, heaviest

_BOUND_BY_ARITHMETIC = 8  # FLOPs a byte.


def fp32_matmul(job: Job) -> Found | None:
    kernels = job.evidence("fp32")
    peak, time = next(filter(None, (window.peak for window, _ in kernels)), None), job.time(kernels)
    factor, least = peak.float32 / peak.float16 if peak else 0, least_gain(job, 0.1)
    if time * (1 - factor) < least:
        return None

    def on_tensor_cores(subject: Subject) -> Change:
        trace = subject.attributed.trace
        return Change(
            device=np.where(
                Meaning.FP32_MATMUL.among(trace.meanings[trace.spans.name[subject.device_rows]]), factor, 1
            )
        )

    has_tf32 = peak is None or peak.tf32 > peak.float32
    return Found(
        helpful_line(kernels),
        f"Matmuls and convolutions run in float32 without tensor cores, for {duration(time)}{a_step(job)}.",
        "Run the model under torch.autocast"
        + (', or call torch.set_float32_matmul_precision("high").' if has_tf32 else "."),
        on_tensor_cores,
        least_gain(job, 0.02),  # A host that is nearly as slow leaves little gain, but this is the next fix.
    )


def emulated_matmul(job: Job) -> Found | None:
    def is_emulated(window: Summary, cost: Cost) -> bool:
        # With little arithmetic for each byte, the smaller type wins all the same.
        is_arithmetic = cost.family in PRODUCTS and cost.flops > _BOUND_BY_ARITHMETIC * cost.bytes
        return is_arithmetic and cost.dtype in window.process.emulated_types

    slow = job.costed(is_emulated)
    lost = job.time(slow)
    if job.has_device or lost < (least := least_gain(job, 0.2)):
        return None

    def fix(subject: Subject) -> Change:
        stacks, own = subject.window.stacks, [work.stack for window, work in slow if window is subject.window]
        under = stacks.nearest(np.isin(np.arange(len(stacks)), own)) != NONE
        return Change(host=without(under[subject.host.stack]))

    dtype = min(
        window.measure(CostedOps).costs[at].dtype for window, work in slow for at in work.shape[:1].tolist()
    )
    return Found(
        heaviest(slow, "line"),
        f"Matmuls run in {dtype} for {duration(lost)}{a_step(job)}, and this CPU has no instructions for that.",
        "Use float32 here: turn mixed precision off, and load models with dtype=torch.float32.",
        fix,
        least,
    )
