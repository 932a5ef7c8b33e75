"""Runs of programs: which call launched each, and steps for traces that mark none."""

from dataclasses import dataclass

import numpy as np

from tracelamp.model.arrays import NONE, Array, group, none, runs, sum_by
from tracelamp.model.trace import INFERRED_CORRELATIONS_FROM, Kind, Step
from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.xla.events import ABSENT
from tracelamp.readers.xla.thunks import Thunks


@dataclass
class Runs:
    """The runs of one program on one device."""

    program: str
    rows: Array  # Its thunks.
    run: Array  # Beside `rows`.
    start: Array
    end: Array
    work_ns: int


@dataclass
class Call:
    """A host event that starts a program. `program` is empty where the event does not say which."""

    program: str
    track: int
    start: int
    compiled: int = NONE  # When a compilation inside it ended.

    @property
    def dispatched(self) -> int:
        return max(self.start, self.compiled)


def find(thunks: Thunks, builder: TraceBuilder) -> list[Runs]:
    columns = thunks.columns
    if not columns:
        return []
    devices = sorted({track.device or "" for track in builder.tracks})
    device = np.array([devices.index(track.device or "") for track in builder.tracks])[columns["track"]]
    place = group(columns["program"], device)[0]
    order = np.lexsort([columns["start"], place])
    found = []
    for _, of_place in runs(place[order]):
        rows = order[of_place]
        if columns["program"][rows[0]] == NONE:
            continue
        start, duration = columns["start"][rows], columns["duration"][rows]
        run = _number_runs(columns["run_id"][rows], group(columns["name"][rows], columns["stack"][rows])[0])
        first, last = np.full(run.max() + 1, np.iinfo(np.int64).max), np.zeros(run.max() + 1, np.int64)
        np.minimum.at(first, run, start)
        np.maximum.at(last, run, start + duration)
        work_ns = int(duration[columns["kind"][rows] != Kind.DEVICE_MARK].sum())
        found.append(Runs(thunks.programs[columns["program"][rows[0]]], rows, run, first, last, work_ns))
    return found


def _number_runs(run_id: Array, identity: Array) -> Array:
    if (run_id != ABSENT).all():
        _, firsts, inverse = np.unique(run_id, return_index=True, return_inverse=True)
        numbered: Array = np.argsort(np.argsort(firsts))[inverse]
        return numbered
    # With no ids: a run begins where a thunk that is outside any loop comes round again.
    counts = np.bincount(identity)
    usual = np.bincount(counts[counts <= 2 * counts.min() + 1]).argmax()
    outside_loops = np.flatnonzero(counts[identity] <= usual + 1)
    begins, seen = np.zeros(len(identity), np.int32), set[int]()
    for row, thunk in zip(outside_loops.tolist(), identity[outside_loops].tolist(), strict=True):
        if thunk in seen:
            begins[row] = 1
            seen.clear()
        seen.add(thunk)
    return np.cumsum(begins)


def link_to_calls(
    found: list[Runs], calls: list[Call], last: Call | None, thunks: Thunks, builder: TraceBuilder
) -> None:
    """Dispatch is asynchronous and nothing names a run's call, but both happen in the same order."""
    by_function: dict[str, list[Call]] = {}
    for call in sorted(calls, key=lambda call: call.start):
        by_function.setdefault(call.program, []).append(call)
    queues: dict[tuple[str, str | None], list[Runs]] = {}
    tracks = list(builder.tracks)
    for program in found:
        name = program.program.rpartition("(")[0] or program.program
        device = tracks[thunks.columns["track"][program.rows[0]]].device
        queues.setdefault((name if name in by_function else "", device), []).append(program)
    correlation, first_number = thunks.columns.get("correlation", none(0)), INFERRED_CORRELATIONS_FROM
    for (name, _), programs in queues.items():
        made = by_function.get(name, [])
        starts = np.concatenate([program.start for program in programs])
        if last is not None and len(made) < len(starts):
            made = [*made, last]
        call_of_run = _in_order(np.array([call.start for call in made], np.int64), starts)
        first_run = 0
        for program in programs:
            call = call_of_run[first_run + program.run]
            linked = (call >= 0) & (correlation[program.rows] == NONE)  # A GPU's kernels have real launches.
            correlation[program.rows[linked]] = first_number + call[linked].astype(np.int64)
            first_run += len(program.start)
        builder.add(
            track=[call.track for call in made],
            start=[call.dispatched for call in made],
            duration=0,
            kind=Kind.RUNTIME,
            name=builder.names["dispatch"],
            correlation=first_number + np.arange(len(made)),
        )
        first_number += len(made)


def _in_order(calls: Array, starts: Array) -> Array:
    """Each run's call. The first runs may have been called before the trace began."""
    order = np.argsort(starts, kind="stable")
    calls_before = np.searchsorted(calls, starts[order], "right")
    earlier_runs = max(int((np.arange(1, len(starts) + 1) - calls_before).max(initial=0)), 0)
    found = none(len(starts))
    found[order] = np.maximum(np.arange(len(starts)) - earlier_runs, NONE)
    return found


def as_steps(found: list[Runs], module_starts: dict[str, list[Array]], track: int) -> list[Step]:
    """From one run of the program with the most device time to its next."""
    if not found:
        return []
    programs = sorted({program.program for program in found})
    numbers = np.array([programs.index(program.program) for program in found])
    times = sum_by(numbers, np.array([program.work_ns for program in found]), len(programs))
    main = [program for program in found if program.program == programs[int(times.argmax())]]
    by_device = module_starts.get(main[0].program) or [program.start for program in main]
    most = max(map(len, by_device))
    starts = np.sort(np.min([starts for starts in by_device if len(starts) == most], axis=0)).tolist()
    ends = [*starts[1:], max(starts[-1], *(int(program.end.max()) for program in main)) + 1]
    return [
        Step(number, start, end - start, track)
        for number, (start, end) in enumerate(zip(starts, ends, strict=True))
    ]
