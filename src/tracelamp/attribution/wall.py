"""A whole run's samples as a summary with the one metric `wall`, which groups and draws like any other."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracelamp.attribution.owners import owners_of
from tracelamp.attribution.run_phases import RunPhases
from tracelamp.common.runfolder import BLOCK, PACKAGE, PROFILER
from tracelamp.model.arrays import NONE, Interner, none
from tracelamp.model.owners import OUR_OWN, PYTHON
from tracelamp.model.samples import Samples
from tracelamp.model.stacks import Frame, StackBuilder
from tracelamp.model.summary import Summary
from tracelamp.model.trace import Process
from tracelamp.model.work import Work

# Those that are no part of a useful step. Each is the root of its stacks.
RUN_PHASES = ("startup", "compiling", "evaluation", "checkpoint", PROFILER)
WHOLE_RUN = -1  # In place of a window's number.


@dataclass
class Wall:
    samples: Samples
    phases: RunPhases
    phase_of: list[tuple[str, int]]  # Beside the samples' sums, as `RunPhases.of` gives it.
    summary: Summary

    @cached_property
    def node_ns(self) -> list[int]:
        return self.samples.with_descendants(self.samples.sums)


def attribute_wall(samples: Samples, source: str, process: Process, steps: int, *, trains: bool) -> Wall:
    phases = RunPhases(samples, steps, trains=trains)
    phase_of = [phases.of(known) for known in samples.sums]
    stacks, rows = StackBuilder(), dict[tuple[str, int], int]()
    leaves = [
        _row(stacks, rows, samples, phase, at.node)
        for at, (phase, _) in zip(samples.sums, phase_of, strict=True)
    ]
    built = stacks.build()
    owners = owners_of(built)
    names: Interner[str] = Interner()
    names.numbers(owners.names)
    owners.columns["phase"][leaves] = names.numbers(phase for phase, _ in phase_of)
    owners.names = list(names)
    time, count = (np.array([at[column] for at in samples.sums], np.int64) for column in (2, 3))
    work = Work(np.array(leaves, np.int32), none(len(leaves)), none(len(leaves)), time, count).summed()
    summary = Summary(
        source=source,
        process=process,
        lines="exact",
        stacks=built,
        owners=owners,
        work={"wall": work},
        measures={},
        number=WHOLE_RUN,
    )
    for frame in samples.frames:
        if frame.source:
            summary.source_lines.setdefault(frame.path, {})[frame.line] = frame.source
    return Wall(samples, phases, phase_of, summary)


def _row(
    stacks: StackBuilder, rows: dict[tuple[str, int], int], samples: Samples, phase: str, node: int
) -> int:
    if phase == PROFILER:  # Our own cost is on none of the job's lines.
        return stacks.push(NONE, Frame("unowned", OUR_OWN))
    root = phase if phase in RUN_PHASES else ""
    missing = []
    while node != NONE and (root, node) not in rows:
        missing.append(node)
        node = samples.parent[node]
    row = (
        rows[root, node]
        if node != NONE
        else stacks.push(NONE, Frame("annotation", f"[{root}]"))
        if root
        else NONE
    )
    for node in reversed(missing):
        frame = samples.frames[node]
        if frame.role == PACKAGE:
            row = stacks.push(row, Frame("annotation", frame.function))
        elif frame.role != BLOCK:
            row = stacks.push(row, Frame("python", frame.function, frame.path, frame.line, frame.role))
        rows[root, node] = row
    return stacks.push(NONE, Frame("unowned", PYTHON)) if row == NONE else row
