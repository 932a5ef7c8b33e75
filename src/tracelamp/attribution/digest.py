"""Reduces a trace's spans to the few figures a step that analysis needs."""

from dataclasses import replace

import numpy as np

from tracelamp.attribution import allocations, breakdown
from tracelamp.attribution.activity import Activity
from tracelamp.attribution.collectives import collectives
from tracelamp.attribution.launches import device_findings
from tracelamp.attribution.losses import TINY_OP_NS, Losses
from tracelamp.model.arrays import NONE, Array, pick, runs, sum_by
from tracelamp.model.owned import Digest, Owned, Work
from tracelamp.model.trace import Cost, Kind, Meaning, is_runtime_call, paused

# What recording adds to the host's time, roughly, for where no unrecorded step says.
_OVERHEAD_NS = {"op": 2_500, "call": 1_500, "python": 350}


def digested(part: Owned) -> Owned:
    activity = Activity(part)
    time = (
        activity.step_end
        - activity.step_start
        - activity.unseen.within(activity.step_start, activity.step_end)
    )
    columns = {"time": time, "overhead": _overhead(activity), **_until_done(activity)}
    if activity.devices:
        parts = breakdown.on_devices(activity, time)
        columns |= {
            "host_bound": parts["idle_launching"] + parts["idle_python"] + parts["idle_data"],
            **_delays(activity),
        }
    else:
        parts, ops = breakdown.by_phase(activity, time), activity.outer_ops
        columns["host_bound"] = time - activity.by_step(
            activity.cover(ops[part.trace.spans.duration[ops] > TINY_OP_NS])
        )
    columns["compiling"] = activity.by_step(activity.compiling)
    freed = part.memory_owners.take(part.memory_owners.time < 0)
    part.digest = Digest(
        columns | parts,
        Losses(activity).all(),
        *_costed(activity),
        memory=allocations.follow(part),
        freed=replace(freed, time=-freed.time).summed(),
        findings=device_findings(part),
        collectives=collectives(activity),
        last_start=int(activity.start.max(initial=0)),
        has_ops=bool(len(activity.outer_ops)),
    )
    return part


def _overhead(activity: Activity) -> Array:
    part, size = activity.part, len(activity.step_start)
    total = np.zeros(size, np.int64)
    for chosen, each in ((activity.kind == Kind.OP, "op"), (is_runtime_call(activity.kind), "call")):
        total += np.roll(np.bincount(part.spans.step[chosen] + 1, minlength=size), -1) * _OVERHEAD_NS[each]
    for line in part.trace.timelines.values():
        changes = np.searchsorted(line.time, activity.step_end) - np.searchsorted(
            line.time, activity.step_start
        )
        total += changes * _OVERHEAD_NS["python"]
    return total


def _until_done(activity: Activity) -> dict[str, Array]:
    """Each step until its last kernel has ended. Where the host runs ahead, it begins only as the one before ends."""
    part, start, end = activity.part, activity.step_start[:-1], activity.step_end[:-1].copy()
    step = part.spans.step[activity.work]
    np.maximum.at(end, step[step != NONE], activity.end(activity.work)[step != NONE])
    start = np.minimum(np.maximum(start, np.append(start[:1], np.maximum.accumulate(end)[:-1])), end)
    unseen = paused(part.trace.pauses, "device" if activity.devices else "ops")
    working = activity.cover(activity.work if activity.devices else activity.outer_ops) - unseen
    columns = {
        "until_done": end - start - unseen.within(start, end),
        "working": working.within(start, end),
        "until_next": np.maximum(np.append(start[1:], end[-1:]) - end, 0),
    }
    return {name: np.append(column, 0) for name, column in columns.items()}


def _delays(activity: Activity) -> dict[str, Array]:
    """From the end of a launch to the start of its work: each step's median."""
    launch = activity.part.spans.parent[activity.work]
    rows, launch = activity.work[launch != NONE], launch[launch != NONE]
    delay, step = np.maximum(activity.start[rows] - activity.end(launch), 0), activity.part.spans.step[rows]
    medians, order = np.full(len(activity.step_start), NONE, np.int64), np.argsort(step, kind="stable")
    for number, of_step in runs(step[order]):
        medians[number] = np.median(delay[order[of_step]])
    return {"launch_delay": medians}


def _costed(activity: Activity) -> tuple[list[Cost], Work]:
    """The time of each costed operator: of the kernels that it launched, or on a CPU its own."""
    part, costs = activity.part, activity.part.trace.costs
    rows, cost, table = costs.rows, costs.cost, costs.table
    time = part.trace.spans.duration[rows]
    if len(rows) and activity.devices:
        kernels = activity.work[activity.kind[activity.work] == Kind.KERNEL]
        among = np.full(len(activity.kind) + 1, NONE, np.int32)
        among[rows] = np.arange(len(rows))
        at, owner = kernels, among[kernels]
        while ((owner == NONE) & (at != NONE)).any():
            at = np.where(owner == NONE, pick(part.spans.parent, at), NONE)
            owner = np.where(owner == NONE, among[at], owner)
        kernels, owner = kernels[owner != NONE], owner[owner != NONE]
        time = sum_by(owner, part.trace.spans.duration[kernels], len(rows))
        in_tf32 = np.isin(np.arange(len(rows)), owner[activity.meaning[kernels] == Meaning.TF32_MATMUL])
        cost, table = cost + in_tf32 * len(table), table + [known._replace(dtype="tf32") for known in table]
    work = Work(part.spans.stack[rows], cost, part.spans.step[rows], time, np.ones_like(rows))
    return table, work.take(time > 0).summed()
