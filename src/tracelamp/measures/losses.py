"""Evidence for advice: time lost in known ways, with its owners. Only a replay can say what a fix would gain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracelamp.measures import exposure
from tracelamp.measures.activity import Activity
from tracelamp.measures.copies import is_pageable
from tracelamp.measures.measure import Selected
from tracelamp.measures.pieces import TINY_OP_NS
from tracelamp.model.arrays import NONE, Array, pick
from tracelamp.model.intervals import Intervals
from tracelamp.model.meanings import Meaning
from tracelamp.model.summary import Summary, Works
from tracelamp.model.trace import Kind
from tracelamp.model.work import Work

# Python that runs no longer than this between two operators is part of the cost of calling them.
GLUE_NS = 100_000
# An operator that keeps the host for longer is doing more than launching: allocating, tuning or computing.
LONGEST_LAUNCH_NS = 500_000


@dataclass
class Losses:
    by_kind: dict[str, Work]

    @classmethod
    def of(cls, activity: Activity) -> "Losses":
        return cls(_Finder(activity).all())

    @classmethod
    def merge(cls, selection: Sequence[Selected]) -> dict[str, Works]:
        merged: dict[str, list[tuple[Summary, Work]]] = {}
        for at in selection:
            for kind, work in at.window.measure(cls).by_kind.items():
                merged.setdefault(kind, []).append((at.window, at.work(work)))
        return dict(merged)


class _Finder:
    def __init__(self, activity: Activity) -> None:
        self._activity = activity

    def all(self) -> dict[str, Work]:
        activity = self._activity
        ops, dispatch = activity.outer_ops, self._dispatch()
        updates, loads = activity.in_phase(ops, "optimizer"), activity.in_phase(ops, "data")
        small = ~updates & ~loads & (dispatch > 0)
        found = {
            "dispatch": activity.charged(ops[small], dispatch[small]),
            "update": self._updates(ops[updates], dispatch[updates]),
            "communication": self._communication(),
        }
        if activity.devices:
            fp32 = activity.work[activity.means(Meaning.FP32_MATMUL, activity.work)]
            time = activity.attributed.trace.spans.duration[fp32] // len(activity.devices)
            found |= {
                "sync": self._syncs(),
                "pageable": self._pageable(),
                "fp32": activity.charged(fp32, time),
            }
        return found

    @cached_property
    def _waiting(self) -> list[Intervals]:
        """For each device, when it was idle, and known to be."""
        activity = self._activity
        states = activity.states
        return [
            (starved | (queued - busy)) - activity.unseen
            for starved, queued, busy in zip(states.starved, states.queued, states.busy, strict=True)
        ]

    def _idle(self, start: Array, end: Array, except_in: Intervals | None = None) -> Array:
        covers = [cover - except_in if except_in else cover for cover in self._waiting]
        idle: Array = np.sum([cover.within(start, end) for cover in covers], axis=0) // len(covers)
        return idle

    def _dispatch(self) -> Array:
        """Beside the outermost operators: the device's wait for each, or on a CPU the time of a tiny one."""
        activity = self._activity
        ops = activity.outer_ops
        start, end, track = activity.start[ops], activity.end(ops), activity.attributed.trace.spans.track[ops]
        is_small = end - start <= (LONGEST_LAUNCH_NS if activity.devices else TINY_OP_NS)
        glued = (track[1:] == track[:-1]) & (start[1:] - end[:-1] <= GLUE_NS)
        end[:-1][glued] = start[1:][glued]
        if activity.devices:
            return np.where(
                is_small, self._idle(start, end, activity.compiling | activity.cover(activity.syncs)), 0
            )
        return np.where(is_small, end - start, 0)

    def _updates(self, ops: Array, dispatch: Array) -> Work:
        """Of an optimizer that updates one tensor at a time."""
        activity = self._activity
        if (activity.means(Meaning.FUSED_UPDATE, ops)).any():
            return Work.joined([])
        if not activity.devices:
            return activity.charged(ops, np.maximum(dispatch, activity.attributed.trace.spans.duration[ops]))
        kernels = activity.work[activity.in_phase(activity.work, "optimizer")]
        if (activity.means(Meaning.FUSED_UPDATE, kernels)).any():
            return Work.joined([])
        running = activity.charged(
            kernels, activity.attributed.trace.spans.duration[kernels] // len(activity.devices)
        )
        running.count[:] = 0
        return Work.joined([activity.charged(ops, dispatch), running])

    def _syncs(self) -> Work:
        """Without a sync the host would have run ahead for as long as it waited, and filled as much idle time."""
        activity, rows = self._activity, self._activity.syncs
        if not len(rows):
            return Work.joined([])
        start, end = activity.start[rows], activity.end(rows)
        until = np.maximum(np.append(start[1:], activity.step_end[-1]), end)
        during, after = self._idle(start, end), self._idle(end, until, activity.compiling)
        # After the last work there is nothing to gain: that sync is the profiler's or the job's end.
        matters = end < activity.start[activity.work].max()
        return activity.charged(
            rows[matters],
            (during + np.minimum(end - start - during, after))[matters],
        )

    def _pageable(self) -> Work:
        activity = self._activity
        copies = activity.work[is_pageable(activity.attributed, activity.work)]
        if not len(copies):
            return Work.joined([])
        launch = activity.attributed.parent[copies]
        staging = np.where(launch == NONE, 0, self._idle(activity.start[launch], activity.end(launch)))
        return self._exposed(copies, staging)

    def _communication(self) -> Work:
        activity = self._activity
        rows = activity.meaning(Meaning.COLLECTIVE)
        if not len(rows):
            return Work.joined([])
        if len(on_device := rows[activity.kind[rows] == Kind.KERNEL]) or activity.devices:
            return self._exposed(on_device, np.zeros(len(on_device), np.int64))
        rows = rows[activity.kind[rows] <= Kind.OP]
        ops = exposure.ops_beside(activity, rows)
        in_order = ops[np.argsort(activity.start[ops], kind="stable")]
        caller = pick(in_order, np.searchsorted(activity.start[in_order], activity.start[rows], "right") - 1)
        return activity.charged(np.where(caller == NONE, rows, caller), exposure.on_host(activity, rows))

    def _exposed(self, rows: Array, extra: Array) -> Work:
        activity = self._activity
        return activity.charged(rows, (exposure.on_devices(activity, rows) + extra) // len(activity.devices))
