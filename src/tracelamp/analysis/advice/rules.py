"""The rules. Each returns what it found, or None. docs/report.md gives their thresholds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tracelamp.analysis.advice.job import Job, owned_by
from tracelamp.analysis.memory import memory_use
from tracelamp.analysis.peaks import peak_of
from tracelamp.analysis.top import heaviest
from tracelamp.common.roles import LINE_WORTH
from tracelamp.common.stages import DECODE
from tracelamp.common.text import duration, size
from tracelamp.model.arrays import NONE
from tracelamp.model.owned import Owned, Work
from tracelamp.model.trace import Cost, Meaning

# On a CPU, a toy model's few hundred microseconds of anything are a large share of its step.
_LEAST_ON_A_CPU_NS = 2_000_000
# Tracing and cache misses around a compilation are not marked as part of it.
_MOST_AROUND_COMPILING = 3
# A CPU computes a little more slowly after it has waited.
_WITH_COLD_CACHES = 1.05
_MOST_SLOWED_BY_RECORDING = 3
_MOST_OVERHEAD_A_CALL_NS = 5_000
_BOUND_BY_ARITHMETIC = 8  # FLOPs a byte.


@dataclass
class Found:
    ceiling_ns: float
    line: str | None
    evidence: str
    remedy: str
    # The ceiling has the profiler's overhead taken out, so it is a share of the unrecorded step.
    is_unrecorded: bool = False


def _matters(job: Job, time_ns: float, share: float, *, on_a_cpu: float | None = None) -> bool:
    if job.has_accelerator:
        return time_ns >= share * job.step_ns > 0
    return time_ns >= max((on_a_cpu or share) * (job.step_ns - job.overhead_ns), _LEAST_ON_A_CPU_NS)


def _each(job: Job) -> str:
    return " a step" if job.has_steps else ""


def input_bound(job: Job) -> Found | None:
    waited, logged = job.mean("idle_data" if job.has_device else "data"), job.unrecorded_data_wait_ns
    # A dataset in plain Python is much slower under the line tracer.
    is_inflated = logged is not None and logged < 0.75 * waited
    waited = logged if logged is not None and is_inflated else waited
    if not _matters(job, waited, 0.1, on_a_cpu=0.15):
        return None
    loading = owned_by(job.work("host"), "phase", "data")
    who = (
        "The device is idle while data loads" if job.has_accelerator else "The job waits for its data loader"
    )
    return Found(
        waited * (1 if job.has_accelerator else _WITH_COLD_CACHES),
        heaviest(loading, "line"),
        f"{who}, for {duration(waited)}{_each(job)}.",
        "Give the DataLoader more num_workers, with persistent_workers=True, or do this work once, ahead.",
        is_inflated,
    )


def host_sync(job: Job) -> Found | None:
    syncs = job.evidence("sync")
    lost = job.time(syncs)
    if not (job.has_accelerator and _matters(job, lost, 0.05)):
        return None
    op = heaviest(syncs, "op")
    return Found(
        lost,
        heaviest(syncs, "line"),
        f"The host waits for the device {job.calls(syncs):.3g} times{_each(job)}{f', mostly in {op}' * bool(op)}, "
        "which then runs out of work.",
        "Keep values on the device: read .item(), .cpu() or print only now and then, and copy with non_blocking=True.",
    )


def launch_bound(job: Job) -> Found | None:
    small = job.evidence("dispatch")
    lost, calls = job.unrecorded(job.time(small)), job.calls(small)
    if not job.has_accelerator:
        # A machine that slowed during the window makes the overhead look larger than it is.
        lost = max(lost, job.time(small) / _MOST_SLOWED_BY_RECORDING)
    if calls < (50 if job.has_device else 500) or not _matters(job, lost, 0.15, on_a_cpu=0.25):
        return None
    what = (
        "keep the device waiting for their launch"
        if job.has_device
        else "take longer to call than to compute"
    )
    remedy = (
        "Do this work in fewer, larger operators: vectorise the loop, raise the batch size, or compile it"
    )
    remedy += " with CUDA graphs." if job.has_accelerator else "."
    line = heaviest(small, "line")
    if (heaviest(small, "op") or "").startswith("PjitFunction"):
        # One program needs none of the Python around them, and fuses their work too.
        lost = max(lost, job.unrecorded(job.mean("host_bound"))) + job.time(
            owned_by(job.work("device"), "line", line)
        )
        remedy = (
            "Each runs as a program of its own. Put this work inside the function that you give to jax.jit."
        )
    return Found(
        lost,
        line,
        f"{calls:,.0f} small operators{_each(job)} {what}.",
        remedy,
        is_unrecorded=True,
    )


def pageable_copy(job: Job) -> Found | None:
    copies = job.evidence("pageable")
    lost = job.time(copies)
    if not _matters(job, lost, 0.03):
        return None
    return Found(
        lost,
        heaviest(copies, "line"),
        f"{job.calls(copies):.3g} copies{_each(job)} use pageable memory, and cannot overlap with kernels.",
        "Pin the source, as with DataLoader(pin_memory=True), and copy with non_blocking=True.",
    )


def exposed_communication(job: Job) -> Found | None:
    collectives = job.evidence("communication")
    lost = job.mean("communication") if job.has_device else job.time(collectives)
    if not _matters(job, lost, 0.1, on_a_cpu=0.15):
        return None
    return Found(
        lost,
        heaviest(collectives, "line"),
        f"Collectives run for {duration(lost)}{_each(job)} with no computation beside them.",
        "Rule out a late rank first. Then overlap them (async_op=True, smaller DDP buckets), "
        "or send less often with no_sync().",
    )


def recompile(job: Job) -> Found | None:
    compiling = job.column("compiling")
    steps = int(np.count_nonzero(compiling))
    # One compilation may be a function's first.
    if (
        not job.has_steps
        or steps < 2 * len({part.rank for part, _ in job.rows})
        or compiling.mean() < 0.03 * job.step_ns
    ):
        return None
    calling = [(part, _on_lines_that_compile(part, work)) for part, work in job.work("host")]
    marked = job.mean("compiling")
    return Found(
        min(max(job.time(calling), marked), _MOST_AROUND_COMPILING * marked),
        heaviest(calling, "line"),
        f"Code is compiled again in {steps} of {job.count} steps.",
        "Keep shapes, types and static values the same from step to step, by padding or dynamic=True. "
        "TORCH_LOGS=recompiles or JAX_EXPLAIN_CACHE_MISSES=1 says what changed.",
    )


def _on_lines_that_compile(part: Owned, work: Work) -> Work:
    stacks, trace = part.stacks, part.trace
    marks = {trace.names[at] for at in np.flatnonzero(trace.meanings == Meaning.COMPILE).tolist()}
    inside = stacks.ending_in(lambda frame: frame.role == "compile" or frame.name in marks)
    own_code = stacks.nearest(
        stacks.ending_in(lambda frame: frame.kind == "python" and LINE_WORTH.get(frame.role, 0) > 1)
    )
    under = stacks.nearest(np.isin(np.arange(len(stacks)), own_code[inside])) != NONE
    return work.take(under[work.stack] & (part.digest.columns["compiling"][work.step] > 0))


def unfused_optimizer(job: Job) -> Found | None:
    updates = job.evidence("update")
    calls, recorded = job.calls(updates), job.time(updates)
    lost = max(job.unrecorded(recorded), recorded - calls * _MOST_OVERHEAD_A_CALL_NS)
    if calls < (50 if job.has_accelerator else 200) or not _matters(job, lost, 0.05, on_a_cpu=0.2):
        return None
    return Found(
        lost,
        heaviest(updates, "line"),
        f"The optimizer updates one tensor at a time, in {calls:,.0f} operators{_each(job)}.",
        "Pass fused=True, or foreach=True, to the optimizer.",
        is_unrecorded=True,
    )


def fp32_matmul(job: Job) -> Found | None:
    kernels = job.evidence("fp32")
    peak, time = next(filter(None, (peak_of(part) for part, _ in kernels)), None), job.time(kernels)
    lost = time * (1 - peak.float32 / peak.float16) if peak else time
    if not _matters(job, lost, 0.1):
        return None
    has_tf32 = peak is None or peak.tf32 > peak.float32
    return Found(
        lost,
        heaviest(kernels, "line"),
        f"Matmuls and convolutions run in float32 without tensor cores, for {duration(time)}{_each(job)}.",
        "Run the model under torch.autocast"
        + (', or call torch.set_float32_matmul_precision("high").' if has_tf32 else "."),
    )


def emulated_matmul(job: Job) -> Found | None:
    def is_emulated(part: Owned, cost: Cost) -> bool:
        # With little arithmetic for each byte, the smaller type wins all the same.
        return (
            cost.dtype in part.trace.process.emulated_types and cost.flops > _BOUND_BY_ARITHMETIC * cost.bytes
        )

    slow = job.costed(is_emulated)
    lost = job.time(slow)
    if job.has_device or not _matters(job, lost, 0.2):
        return None
    dtype = min(part.digest.costs[at].dtype for part, work in slow for at in work.shape[:1].tolist())
    return Found(
        lost,
        heaviest(slow, "line"),
        f"Matmuls run in {dtype} for {duration(lost)}{_each(job)}, and this CPU has no instructions for that.",
        "Use float32 here: turn mixed precision off, and load models with dtype=torch.float32.",
    )


def uncached_decode(job: Job) -> Found | None:
    """With a cache, a decode step's weights meet one row for each token. Without, one more row in each step."""
    decoding, lost = [], 0.0
    for part, work in job.costed(lambda _, cost: cost.op in ("aten::mm", "aten::addmm")):
        steps, costs = part.trace.steps, part.digest.costs
        work = work.take(np.isin(work.step, [at for at, step in enumerate(steps) if step.stage == DECODE]))
        rows = np.zeros(len(steps), np.int64)
        np.maximum.at(rows, work.step, np.array([costs[at].rows for at in work.shape.tolist()], np.int64))
        chosen = np.unique(work.step)
        sizes = np.array([steps[at].batch_size or 0 for at in chosen.tolist()], np.int64)
        grew = (np.diff(rows[chosen]) == sizes[1:]) & (np.diff(sizes) == 0) & (sizes[1:] > 0)
        if grew.sum() >= max(2, len(grew) / 2):
            decoding.append((part, work))
            repeated = 1 - sizes / np.maximum(rows[chosen], 1)
            lost += float((part.digest.columns["time"][chosen] * repeated).sum()) / job.count
    if not decoding:
        return None
    return Found(
        lost,
        heaviest(decoding, "line"),
        "Each decode step computes the whole sequence again: its matmuls grow by a row for each token.",
        "Keep keys and values from step to step, as with use_cache=True in transformers.",
    )


def memory_growth(job: Job) -> Found | None:
    use = next((use for use in memory_use(job.view) if use.grows_steadily), None)
    if use is None:
        return None
    return Found(
        0,
        use.growth_line,
        f"{use.device[0].upper()}{use.device[1:]} memory grows by {size(use.growth_bytes or 0)} a step.",
        "Something keeps what this line makes. Store .item() or .detach().cpu() instead, or clear what holds it.",
    )


RULES: dict[str, Callable[[Job], Found | None]] = {
    rule.__name__.replace("_", "-"): rule
    for rule in (
        input_bound,
        host_sync,
        launch_bound,
        pageable_copy,
        exposed_communication,
        recompile,
        unfused_optimizer,
        fp32_matmul,
        emulated_matmul,
        uncached_decode,
        memory_growth,
    )
}
