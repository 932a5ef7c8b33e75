"""Time that could be won back, with its owners. Each figure is an upper bound, and they may overlap."""

from functools import cached_property

import numpy as np

from tracelamp.attribution.activity import Activity
from tracelamp.model.arrays import NONE, Array, pick
from tracelamp.model.intervals import Cover
from tracelamp.model.owned import Work
from tracelamp.model.trace import Kind, Meaning

# An operator that is this quick, with the profiler's cost in it, spent its time on dispatch.
TINY_OP_NS = 30_000
# Python that runs no longer than this between two operators is part of the cost of calling them.
_GLUE_NS = 100_000
# An operator that keeps the host for longer is doing more than launching: allocating, tuning or computing.
_LONGEST_LAUNCH_NS = 500_000


class Losses:
    def __init__(self, activity: Activity) -> None:
        self._activity = activity

    def all(self) -> dict[str, Work]:
        activity = self._activity
        ops, dispatch = activity.outer_ops, self._dispatch()
        updates, loads = activity.in_phase(ops, "optimizer"), activity.in_phase(ops, "data")
        small = ~updates & ~loads & (dispatch > 0)
        found = {
            "dispatch": activity.owned(ops[small], dispatch[small]),
            "update": self._updates(ops[updates], dispatch[updates]),
            "communication": self._communication(),
        }
        if activity.devices:
            fp32 = activity.work[activity.meaning[activity.work] == Meaning.FP32_MATMUL]
            time = activity.part.trace.spans.duration[fp32] // len(activity.devices)
            found |= {"sync": self._syncs(), "pageable": self._pageable(), "fp32": activity.owned(fp32, time)}
        return found

    @cached_property
    def _waiting(self) -> list[Cover]:
        """For each device, when it was idle."""
        activity = self._activity
        return [~(busy | activity.device_paused | activity.unseen) for busy in activity.busy]

    def _idle(self, start: Array, end: Array, except_in: Cover | None = None) -> Array:
        covers = [cover - except_in if except_in else cover for cover in self._waiting]
        idle: Array = np.sum([cover.within(start, end) for cover in covers], axis=0) // len(covers)
        return idle

    def _dispatch(self) -> Array:
        """Beside the outermost operators: the device's wait for each, or on a CPU the time of a tiny one."""
        activity = self._activity
        ops = activity.outer_ops
        start, end, track = activity.start[ops], activity.end(ops), activity.part.trace.spans.track[ops]
        is_small = end - start <= (_LONGEST_LAUNCH_NS if activity.devices else TINY_OP_NS)
        glued = (track[1:] == track[:-1]) & (start[1:] - end[:-1] <= _GLUE_NS)
        end[:-1][glued] = start[1:][glued]
        if activity.devices:
            return np.where(
                is_small, self._idle(start, end, activity.compiling | activity.cover(activity.syncs)), 0
            )
        return np.where(is_small, end - start, 0)

    def _updates(self, ops: Array, dispatch: Array) -> Work:
        """Of an optimizer that updates one tensor at a time."""
        activity = self._activity
        if (activity.meaning[ops] == Meaning.FUSED_UPDATE).any():
            return Work.joined([])
        if not activity.devices:
            return activity.owned(ops, np.maximum(dispatch, activity.part.trace.spans.duration[ops]))
        kernels = activity.work[activity.in_phase(activity.work, "optimizer")]
        if (activity.meaning[kernels] == Meaning.FUSED_UPDATE).any():
            return Work.joined([])
        running = activity.owned(
            kernels, activity.part.trace.spans.duration[kernels] // len(activity.devices)
        )
        running.count[:] = 0
        return Work.joined([activity.owned(ops, dispatch), running])

    def _syncs(self) -> Work:
        """Without a sync the host would have run ahead for as long as it waited, and filled as much idle time."""
        activity, rows = self._activity, self._activity.syncs
        if not len(rows):
            return Work.joined([])
        start, end = activity.start[rows], activity.end(rows)
        until = np.maximum(np.append(start[1:], activity.step_end[-1]), end)
        during, after = self._idle(start, end), self._idle(end, until, activity.compiling)
        # A long wait for a device that looks idle is for work that the trace lacks.
        # After the last work there is nothing to gain: that sync is the profiler's or the job's end.
        matters = end < activity.start[activity.work].max()
        return activity.owned(
            rows[matters],
            (np.minimum(during, _LONGEST_LAUNCH_NS) + np.minimum(end - start - during, after))[matters],
        )

    def _pageable(self) -> Work:
        activity = self._activity
        copies = activity.work[activity.meaning[activity.work] == Meaning.PAGEABLE]
        if not len(copies):
            return Work.joined([])
        launch = activity.part.spans.parent[copies]
        staging = np.where(launch == NONE, 0, self._idle(activity.start[launch], activity.end(launch)))
        return self._exposed(copies, staging)

    def _communication(self) -> Work:
        activity = self._activity
        rows = np.flatnonzero(activity.meaning == Meaning.COLLECTIVE)
        if not len(rows):
            return Work.joined([])
        if len(on_device := rows[activity.kind[rows] == Kind.KERNEL]) or activity.devices:
            return self._exposed(on_device, np.zeros(len(on_device), np.int64))
        # gloo works on threads of its own. That is exposed while the job runs no operator.
        rows, ops = rows[activity.kind[rows] <= Kind.OP], activity.outer_ops
        theirs = np.isin(activity.part.trace.spans.track[ops], activity.part.trace.spans.track[rows])
        ops = ops[~theirs]
        rows, start = self._in_turn(rows)
        exposed = (~activity.cover(ops)).within(start, np.maximum(activity.end(rows), start))
        in_order = ops[np.argsort(activity.start[ops], kind="stable")]
        caller = pick(in_order, np.searchsorted(activity.start[in_order], activity.start[rows], "right") - 1)
        return activity.owned(np.where(caller == NONE, rows, caller), exposed)

    def _exposed(self, chosen: Array, extra: Array) -> Work:
        """Their time during which their device computed nothing."""
        activity, parts = self._activity, []
        for of_device in activity.devices:
            others = of_device[
                (activity.kind[of_device] == Kind.KERNEL)
                & (activity.meaning[of_device] != Meaning.COLLECTIVE)
            ]
            rows, start = self._in_turn(np.intersect1d(chosen, of_device))
            time = (~activity.cover(others)).within(start, np.maximum(activity.end(rows), start))
            parts.append(
                activity.owned(rows, (time + extra[np.searchsorted(chosen, rows)]) // len(activity.devices))
            )
        return Work.joined(parts)

    def _in_turn(self, rows: Array) -> tuple[Array, Array]:
        """In order of time, each starting no sooner than the earlier ones end."""
        activity = self._activity
        rows = rows[np.argsort(activity.start[rows], kind="stable")]
        reached = np.maximum.accumulate(activity.end(rows))
        return rows, np.maximum(activity.start[rows], np.append(0, reached[:-1])[: len(rows)])
