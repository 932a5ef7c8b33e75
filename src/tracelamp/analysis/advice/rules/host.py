"""Rules for a host that keeps the work waiting."""

from tracelamp.analysis.advice.found import Found, a_step, matters
from tracelamp.analysis.advice.job import Job, owned_by
from tracelamp.common.text import duration
from tracelamp.model.meanings import Meaning
from tracelamp.model.summary import heaviest

# A CPU computes a little more slowly after it has waited.
_WITH_COLD_CACHES = 1.05
_MOST_SLOWED_BY_RECORDING = 3
_MOST_OVERHEAD_A_CALL_NS = 5_000


def input_bound(job: Job) -> Found | None:
    waited, logged = job.mean("idle_data" if job.has_device else "data"), job.unrecorded_data_wait_ns
    # A dataset in plain Python is much slower under the line tracer.
    is_inflated = logged is not None and logged < 0.75 * waited
    waited = logged if logged is not None and is_inflated else waited
    if not matters(job, waited, 0.1, on_a_cpu=0.15):
        return None
    loading = owned_by(job.work("host"), "phase", "data")
    who = (
        "The device is idle while data loads" if job.has_accelerator else "The job waits for its data loader"
    )
    return Found(
        waited * (1 if job.has_accelerator else _WITH_COLD_CACHES),
        heaviest(loading, "line"),
        f"{who}, for {duration(waited)}{a_step(job)}.",
        "Give the DataLoader more num_workers, with persistent_workers=True, or do this work once, ahead.",
        is_inflated,
    )


def host_sync(job: Job) -> Found | None:
    syncs = job.evidence("sync")
    lost = job.time(syncs)
    if not (job.has_accelerator and matters(job, lost, 0.05)):
        return None
    op = heaviest(syncs, "op")
    return Found(
        lost,
        heaviest(syncs, "line"),
        f"The host waits for the device {job.calls(syncs):.3g} times{a_step(job)}{f', mostly in {op}' * bool(op)}, "
        "which then runs out of work.",
        "Keep values on the device: read .item(), .cpu() or print only now and then, and copy with non_blocking=True.",
    )


def launch_bound(job: Job) -> Found | None:
    small = job.evidence("dispatch")
    lost, calls = job.unrecorded(job.time(small)), job.calls(small)
    if not job.has_accelerator:
        # A machine that slowed during the window makes the overhead look larger than it is.
        lost = max(lost, job.time(small) / _MOST_SLOWED_BY_RECORDING)
    if calls < (50 if job.has_device else 500) or not matters(job, lost, 0.15, on_a_cpu=0.25):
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
    if any(heaviest(small, "op") in window.names_meaning(Meaning.JIT_CALL) for window, _ in small[:1]):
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
        f"{calls:,.0f} small operators{a_step(job)} {what}.",
        remedy,
        is_unrecorded=True,
    )


def unfused_optimizer(job: Job) -> Found | None:
    updates = job.evidence("update")
    calls, recorded = job.calls(updates), job.time(updates)
    lost = max(job.unrecorded(recorded), recorded - calls * _MOST_OVERHEAD_A_CALL_NS)
    if calls < (50 if job.has_accelerator else 200) or not matters(job, lost, 0.05, on_a_cpu=0.2):
        return None
    return Found(
        lost,
        heaviest(updates, "line"),
        f"The optimizer updates one tensor at a time, in {calls:,.0f} operators{a_step(job)}.",
        "Pass fused=True, or foreach=True, to the optimizer.",
        is_unrecorded=True,
    )
