"""The host's events in an XSpace: Python frames, calls of programs, launches, steps and compilations."""

import re
from dataclasses import dataclass, field

import numpy as np

from tracelamp.common.runfolder import CLOCK_MARK
from tracelamp.model.arrays import NONE, Array, group, runs
from tracelamp.model.nesting import nest
from tracelamp.model.trace import Compilation, Kind, Step, Track
from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.dialects import xla
from tracelamp.readers.xla.events import ABSENT
from tracelamp.readers.xla.planes import EventKind, Plane
from tracelamp.readers.xla.runs import Call

_PYTHON = re.compile(r"\$(?:(\S+):(\d+) )?(.*)", re.DOTALL)


@dataclass
class Host:
    calls: list[Call] = field(default_factory=list)
    ran_programs: bool = False
    # A window that closes inside a call loses that call's span, but has the execution within it.
    last_execution: Call | None = None


def read(plane: Plane, rows: Array, builder: TraceBuilder, host: Host) -> None:
    described = [_describe(kind) for kind in plane.kinds]
    kind_of, name_of = (
        np.array([(kind, builder.names[name]) for kind, name in described], np.int32).reshape(-1, 2).T
    )
    rows = rows[kind_of[plane.columns["kind"][rows]] != NONE]
    event, line, start, duration = (
        plane.columns[name][rows] for name in ("kind", "line", "start", "duration")
    )
    correlation, step = plane.stat("correlation_id")[rows], plane.stat("step_num")[rows]
    kind = np.where(correlation != ABSENT, Kind.RUNTIME, kind_of[event])
    track, samples = group(line, (kind == Kind.PYTHON).astype(np.int8))
    threads = ((plane.lines[line[at]], bool(kind[at] == Kind.PYTHON)) for at in samples)
    track = builder.tracks.numbers(
        Track(None, id_, name or f"thread {id_}", python) for (id_, name), python in threads
    )[track]

    is_step = step != ABSENT
    marks = (column[is_step].tolist() for column in (step, start, duration, track))
    builder.steps += [Step(*mark) for mark in zip(*marks, strict=True)]
    builder.add(
        track=track[~is_step],
        start=start[~is_step],
        duration=duration[~is_step],
        kind=kind[~is_step],
        name=name_of[event[~is_step]],
        correlation=np.where(correlation == ABSENT, NONE, correlation)[~is_step],
    )
    used = np.flatnonzero(np.bincount(event, minlength=1)).tolist()
    executes = np.flatnonzero(
        np.isin(event, [at for at in used if xla.EXECUTES.search(plane.kinds[at].name)])
    )
    host.ran_programs |= bool(len(executes))
    telling = np.zeros(len(plane.kinds), np.bool_)
    telling[
        [
            at
            for at in used
            if xla.is_call(plane.kinds[at].name) or plane.kinds[at].name.startswith(xla.COMPILES)
        ]
    ] = True
    chosen = np.flatnonzero(telling[event])
    chosen = chosen[np.lexsort([-duration[chosen], start[chosen], track[chosen]])]
    for number, of_track in runs(track[chosen]):
        on_track = chosen[of_track]
        names = [plane.kinds[at].name for at in event[on_track].tolist()]
        _calls_and_compilations(number, names, start[on_track], duration[on_track], builder, host)
    marks = track[name_of[event] == builder.names[CLOCK_MARK]]
    if len(marks) and len(own := executes[track[executes] == marks[0]]):
        calls_end = (start + duration)[chosen[track[chosen] == marks[0]]].max(initial=0)
        after = start[own][start[own] > calls_end]
        host.last_execution = Call("", int(marks[0]), int(after.min())) if len(after) else None


def _describe(event: EventKind) -> tuple[int, str]:
    if event.name.startswith(xla.BOOKKEEPING):
        return NONE, ""
    if python := _PYTHON.fullmatch(event.name):
        path, line, function = python.groups()
        return Kind.PYTHON, f"{path}({line}): {function}" if path else f"<built-in {function}>"
    if xla.is_call(event.name):
        return Kind.OP, event.name
    # TensorFlow's operations are `scope/name:Type`.
    is_op = event.display_name and event.name.endswith(f":{event.display_name}")
    return (Kind.OP, event.display_name) if is_op else (Kind.ANNOTATION, event.name)


def _calls_and_compilations(
    track: int, names: list[str], start: Array, duration: Array, builder: TraceBuilder, host: Host
) -> None:
    """Calls inside a call only trace it, and a compilation inside one is of its function."""
    tree = nest(start, start + duration)
    outer = tree.outermost(np.ones(len(names), np.bool_)).tolist()
    for row, name in enumerate(names):
        function = xla.JIT_CALL.fullmatch(names[outer[row]])
        if not xla.is_call(name):
            if tree.parent[row] == NONE or xla.is_call(names[tree.parent[row]]):
                builder.compilations.append(
                    Compilation(function[1] if function else "XLA graph", 1, int(duration[row]))
                )
                if xla.is_call(names[outer[row]]):
                    host.calls[-1].compiled = int(start[row] + duration[row])
        elif outer[row] == row:
            # XLA keeps only the letters, digits and a few signs of a function's name.
            program = "jit_" + re.sub(r"[^\w.-]", "_", function[1]).rstrip("_") if function else ""
            host.calls.append(Call(program, track, int(start[row])))
