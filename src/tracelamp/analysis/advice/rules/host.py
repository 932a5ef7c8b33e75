"""Rules for a host that keeps the work waiting."""

from functools import partial

import numpy as np

from tracelamp.analysis.advice.causes import HostCause, host_causes
from tracelamp.analysis.advice.found import Found, a_step, least_gain
from tracelamp.analysis.advice.job import Job, owned_by
from tracelamp.analysis.replay.subject import Change, Subject, without
from tracelamp.analysis.where import matching
from tracelamp.common.text import duration, plural
from tracelamp.measures.breakdown import StepParts
from tracelamp.measures.graph import Link
from tracelamp.measures.losses import GLUE_NS, LONGEST_LAUNCH_NS
from tracelamp.measures.pieces import TINY_OP_NS, Cause
from tracelamp.model.arrays import NONE, Array, sum_by
from tracelamp.model.meanings import Meaning
from tracelamp.model.owners import NO_LINE
from tracelamp.model.summary import grouped, heaviest
from tracelamp.model.work import in_steps

_CAUSES_TRIED = 3
_NEARLY_ALL = 0.9
_BUSY_WORKERS = 0.5
_MISSED, _MISSED_WITH_NO_WORKER_SEEN, _LEAST_LOGGED_WAIT = 0.75, 0.25, 0.15


def input_bound(job: Job) -> Found | None:
    least = least_gain(job, 0.1, on_a_cpu=0.15)
    on_path = job.view.paths.whole_steps.shares()[Cause.INPUT] * job.step_ns
    logged = _wait_that_the_window_missed(job)
    if max(job.data_wait_ns, on_path) < least and logged is None:
        return None
    who = (
        "The device is idle while data loads" if job.has_accelerator else "The job waits for its data loader"
    )
    path = job.view.paths.whole_steps.works(Cause.INPUT)
    line = heaviest(path, "line") or heaviest(owned_by(job.work("host"), "phase", "data"), "line")
    evidence = f"{who}, for {duration(logged[0] if logged else job.data_wait_ns)}{a_step(job)}."
    evidence += " That is by the step log: the recorded steps found batches ready." * bool(logged)
    remedy = (
        "Give the DataLoader more num_workers, with persistent_workers=True, or do this work once, ahead."
    )
    if workers := job.workers:
        are = f"{plural(workers.workers, 'worker')} {'is' if workers.workers == 1 else 'are'}"
        evidence += f" Its {are} busy {workers.busy_share:.0%} of the time"
        if workers.busy_share < _BUSY_WORKERS and not logged:
            evidence += "."
            remedy = "More workers will not help. Try persistent_workers=True and a larger prefetch_factor."
        else:
            line = heaviest(workers.works, "line") or line
            share = job.time(owned_by(workers.works, "line", line)) / job.time(workers.works)
            evidence += f", {share:.0%} of that on this line."
            remedy = (
                "Make this line faster, do its work once, ahead, or give the DataLoader more num_workers."
            )
    elif logged:
        remedy += " Record more steps to find the slow line."
    elif any(len(in_steps(window, work)) < len(work) for window, work in path):
        evidence += " Another thread loads it."
        remedy = "Make this line faster, do its work once, ahead, or load in a DataLoader's worker processes."
    return Found(
        line,
        evidence,
        remedy,
        lambda subject: Change(host=without(subject.owned(subject.host, "phase", "data"))),
        least,
        logged_gain=logged,
    )


def _wait_that_the_window_missed(job: Job) -> tuple[float, float] | None:
    """With its share of a step. Workers deliver in bursts, and a short window can fall between two."""
    logged = job.unrecorded
    missed = _MISSED if job.workers else _MISSED_WITH_NO_WORKER_SEEN
    if logged is None or job.recorded_data_ns > missed * logged.data_wait_ns:
        return None
    busy = job.part("compute", "communication", "copies") if job.has_device else 0
    gain = min(logged.data_wait_ns, logged.step_ns - busy)
    return (gain, gain / logged.step_ns) if gain >= _LEAST_LOGGED_WAIT * logged.step_ns else None


def host_sync(job: Job) -> Found | None:
    syncs, least = job.evidence("sync"), least_gain(job, 0.05)
    if not job.has_accelerator or job.time(syncs) < least:
        return None
    op = heaviest(syncs, "op")
    return Found(
        heaviest(syncs, "line"),
        f"The host waits for the device {job.calls(syncs):,.3g} times{a_step(job)}{f', mostly in {op}' * bool(op)}, "
        "which then runs out of work.",
        "Keep values on the device: read .item(), .cpu() or print only now and then, and copy with non_blocking=True.",
        lambda subject: Change(unblocked=subject.graph.link == Link.SYNC),
        least,
    )


def launch_bound(job: Job) -> Found | None:
    small, least = job.evidence("dispatch"), least_gain(job, 0.15, on_a_cpu=0.25)
    calls, line, op = job.calls(small), heaviest(small, "line"), heaviest(small, "op")
    if calls < (50 if job.has_device else 500) or job.time(small) < least:
        return None
    what = (
        "keep the device waiting for their launch"
        if job.has_device
        else "take longer to call than to compute"
    )
    evidence = f"{calls:,.0f} small operators{a_step(job)} {what}."
    if any(op in window.names_meaning(Meaning.JIT_CALL) for window, _ in small):

        def as_one_program(subject: Subject) -> Change:
            """That needs none of the Python around them, and fuses their work too."""
            host, device = (
                subject.owned(work, "line", line or NO_LINE) for work in (subject.host, subject.device)
            )
            return Change(without(host | _dispatching(subject)), without(device))

        remedy = (
            "Each runs as a program of its own. Put this work inside the function that you give to jax.jit."
        )
        return Found(line, evidence, remedy, as_one_program, least)
    remedy = (
        "Do this work in fewer, larger operators: vectorise the loop, raise the batch size, or compile it"
    )
    remedy += " with CUDA graphs." if job.has_accelerator else "."

    def fix(subject: Subject) -> Change:
        has_own_rule = subject.owned(subject.host, "phase", "data") | subject.owned(
            subject.host, "phase", "optimizer"
        )
        return Change(host=without(_dispatching(subject) & ~has_own_rule))

    return Found(line, evidence, remedy, fix, least)


def _dispatching(subject: Subject) -> Array:
    """Beside the host's pieces: small operators, and the Python between one and the next."""
    pieces = subject.pieces
    # A call that blocked on the device makes its operator long, with no more work in it.
    ops, op = np.unique(pieces.outer_op, return_inverse=True)
    own_time = sum_by(op, pieces.end - pieces.start, len(ops))[op]
    in_op = pieces.outer_op != NONE
    is_small = in_op & (own_time <= (LONGEST_LAUNCH_NS if len(subject.window.work["device"]) else TINY_OP_NS))
    at = np.arange(len(pieces))
    before = np.maximum.accumulate(np.where(in_op, at, 0))
    after = np.minimum.accumulate(np.where(in_op, at, len(at) - 1)[::-1])[::-1]
    is_close = (pieces.track[after] == pieces.track[before]) & (
        pieces.start[after] - pieces.end[before] <= GLUE_NS
    )
    found: Array = is_small | (~in_op & is_small[before] & in_op[after] & is_close)
    return found


def unfused_optimizer(job: Job) -> Found | None:
    updates, least = job.evidence("update"), least_gain(job, 0.05, on_a_cpu=0.2)
    calls = job.calls(updates)
    if calls < (50 if job.has_accelerator else 200) or job.time(updates) < least:
        return None
    return Found(
        heaviest(updates, "line"),
        f"The optimizer updates one tensor at a time, in {calls:,.0f} operators{a_step(job)}.",
        "Pass fused=True, or foreach=True, to the optimizer.",
        lambda subject: Change(
            *(without(subject.owned(at, "phase", "optimizer")) for at in (subject.host, subject.device))
        ),
        least,
    )


def slow_host(job: Job) -> Found | None:
    """One runtime call, operator or line that holds the host while the device is starved."""
    path, least = job.view.paths.whole_steps, least_gain(job, 0.1, on_a_cpu=0.25)
    share = path.shares()[Cause.HOST]
    if not job.has_device or share * job.step_ns < least:
        return None
    held = host_causes(path.works(Cause.HOST))
    total = sum(at.time_ns for at in held)
    compiles = job.mean(lambda window: window.measure(StepParts).compiling) > share * job.step_ns / 2
    likely = [
        at
        for at in held[:_CAUSES_TRIED]
        if at.time_ns / total * share * job.step_ns >= least and at.conditions
    ]
    if not likely or (compiles and job.count > 1):
        return None
    cause = max(likely, key=lambda at: job.gain_ns(partial(_without_cause, at)))
    frees = any(cause.call in window.names_meaning(Meaning.FREE) for window, _ in job.rows)
    name = cause.name
    if _only_waits(job, cause):
        name = "a wait for the runtime's own threads"
        remedy = (
            "They are allocating, loading or tuning. Warm up first, and look at them in a Perfetto export."
        )
    elif frees:
        remedy = (
            "Memory goes back to the driver. Keep the caching allocator on, and do not empty it in the loop."
        )
    elif cause.call:
        remedy = "This is time inside the driver. If it loads code or allocates, warm up first and reuse the buffers."
    else:
        remedy = "Run it on the device, do it less often, or move it off the thread that launches the work."
    time = duration(cause.time_ns / total * share * job.step_ns)
    return Found(
        cause.line,
        f"The device is starved while the host spends {time}{a_step(job)} in {name}.{_if_in_one_step(job, cause)}",
        remedy,
        partial(_without_cause, cause),
        least,
        name,
    )


def _if_in_one_step(job: Job, cause: HostCause) -> str:
    """A mean hides that a stall happened once."""
    works = job.view.paths.whole_steps.works(Cause.HOST)
    its = [(window, work.take(matching(window, work, cause.conditions))) for window, work in works]
    times = {step: time for (step,), (time, _) in grouped(its, ["step"]).items()}
    step = max(times, key=times.__getitem__, default=None)
    if step is None or job.count < 2 or times[step] < _NEARLY_ALL * sum(times.values()):
        return ""
    return f" That is a mean: {duration(times[step])} of it came in step {step} alone."


def _only_waits(job: Job, cause: HostCause) -> bool:
    frames = (
        frame
        for window, _ in job.rows
        for frame in window.stacks.frames
        if frame.meaning & Meaning.AWAITS_RUNTIME
    )
    return any(f"{frame.path}:{frame.line}" == cause.line for frame in frames)


def _without_cause(cause: HostCause, subject: Subject) -> Change:
    chosen = matching(subject.window, subject.host, cause.conditions) & ~_dispatching(subject)
    node, follows_wait = subject.piece_nodes
    return Change(
        host=without(chosen),
        unblocked=np.isin(subject.graph.target, node[chosen & follows_wait])
        & (subject.graph.link == Link.BLOCKED),
    )
