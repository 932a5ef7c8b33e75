"""Finds the work in a whole run that is no part of a usual step: where it is, how often it comes, and its total."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tracelamp.attribution.run_phases import LEAST_VISIT_NS
from tracelamp.attribution.wall import RUN_PHASES, Wall
from tracelamp.common.roles import in_lightning
from tracelamp.common.runfolder import BLOCK
from tracelamp.model.arrays import NONE
from tracelamp.model.samples import Sum

_LEAST_SAMPLES = 1.5
_SLOWER = 2
_LEAST_PART = 0.2
_NEXT_TO_ALL = 0.9
_IDLING = frozenset({"select", "accept", "serve_forever", "run_forever"})


@dataclass
class Cause:
    phase: str
    line: str | None  # The user's, where most of the time is.
    source: str
    called_at: str | None  # The user's outermost line in that work, if it is another.
    function: str | None  # Of a trainer or a framework, where the work is theirs.
    time_ns: int
    count: int
    first_step: int
    last_step: int
    every: int | None  # Steps.
    is_recorded: bool = False
    holds_steps: bool = False


@dataclass
class Recorded:
    """What the windows have."""

    lines: set[str]
    steps: list[int]
    step_ns: float  # Their median.
    usual_ns: float  # That of all the run's steps.


def of_phase(wall: Wall, phase: str, *, steps_are_updates: bool) -> Cause | None:
    chosen = [
        (known, entry)
        for known, (its, entry) in zip(wall.samples.sums, wall.phase_of, strict=True)
        if its == phase
    ]
    entries: Counter[int] = Counter()
    for known, entry in chosen:
        entries[entry] += known.time_ns
    if not entries:
        return None
    time = wall.samples.with_descendants([known for known, _ in chosen])
    entry = entries.most_common(1)[0][0]
    cause, seen = _described(wall, phase, entry, time, entries.total()), wall.samples.seen[entry]
    if seen.steps > _LEAST_SAMPLES * cause.count:
        # Either it comes so often that no sample falls between, or its own batches are numbered as steps.
        cause.count = seen.steps if steps_are_updates else cause.count
        cause.every = _every(cause.first_step, cause.last_step, cause.count) if steps_are_updates else None
    return cause


def of_startup(wall: Wall, *, with_imports: bool) -> Cause | None:
    sums = [at for at in _sums(wall, "startup") if with_imports or not wall.phases.contexts[at.node].package]
    time = wall.samples.with_descendants(sums)
    return _described(wall, "startup", NONE, time, time[NONE]) if sums else None


def others(wall: Wall, steps: int, recorded: Recorded) -> Iterator[Cause]:
    """The outermost lines and blocks that take long but are in few of the steps, or in none that is recorded."""
    samples, contexts = wall.samples, wall.phases.contexts
    sums = [at for at in _sums(wall, None) if not _is_idle(wall, at.node)]
    time, counts = samples.with_descendants(sums), samples.with_descendants(sums, "samples")
    waiting = list(samples.children[NONE])
    while waiting:
        node = waiting.pop()
        frame, seen, visits = samples.frames[node], samples.seen[node], max(samples.seen[node].visits, 1)
        if time[node] < LEAST_VISIT_NS:
            continue
        is_long = time[node] >= visits * max(LEAST_VISIT_NS, recorded.usual_ns / 2)
        is_rare = is_long and counts[node] >= _LEAST_SAMPLES * visits and seen.steps <= min(visits, steps / 2)
        is_unseen = bool(recorded.lines) and f"{frame.path}:{frame.line}" not in recorded.lines
        spans_a_recorded_step = any(seen.first_step <= at <= seen.last_step for at in recorded.steps)
        is_apart = is_unseen and not spans_a_recorded_step
        is_unlike = time[node] >= _SLOWER * recorded.step_ns * (seen.last_step - seen.first_step + 1)
        is_own = frame.role == "user" and is_apart and (is_unlike or contexts[node].is_test)
        # A branch that is taken now and then often does several things in turn.
        parts = [at for at in samples.children[node] if time[at] >= _LEAST_PART * time[node]]
        is_several = (
            frame.role == BLOCK and frame.source.lstrip().startswith(("if", "elif")) and len(parts) > 1
        )
        if frame.role in ("user", "trainer", BLOCK) and (is_rare or is_own) and not is_several:
            cause = _described(wall, contexts[node].in_step, node, time, time[node])
            cause.is_recorded = (
                {cause.line, cause.called_at or cause.line} <= recorded.lines
                and (seen.first_step >= steps or spans_a_recorded_step)
                and (cause.function is None or not is_unseen)
            )
            cause.holds_steps = seen.steps > 2 * visits
            yield cause
        else:
            waiting += samples.children[node]


def _sums(wall: Wall, phase: str | None) -> list[Sum]:
    """With None, those of the phases within steps."""
    return [
        known
        for known, (its, _) in zip(wall.samples.sums, wall.phase_of, strict=True)
        if its == phase or (phase is None and its not in RUN_PHASES)
    ]


def _is_idle(wall: Wall, node: int) -> bool:
    """A rank that waits for another, or a server for a request. A wait for a DataLoader's worker looks like that."""
    frames, context = wall.samples.frames, wall.phases.contexts[node]
    if context.waits_for_ranks:
        return True
    if node == NONE or frames[node].function.rpartition(".")[2] not in _IDLING or context.in_step == "data":
        return False
    return not any(
        frames[at].path.startswith(("subprocess", "multiprocessing")) for at in wall.samples.path_to(node)
    )


def _described(wall: Wall, phase: str, entry: int, time: list[int], total_ns: int) -> Cause:
    samples, frames = wall.samples, wall.samples.frames
    around = samples.path_to(entry)
    has_trainer = any(frames[at].role == "trainer" or in_lightning(frames[at].path) for at in around)
    inside = list(_heaviest_path(wall, entry, time, users_only=phase == "checkpoint" and not has_trainer))
    # The line that calls a function is on the stack throughout, where that function's own lines come and go.
    while phase in RUN_PHASES and len(around) > 1 and _only_calls(wall, around[-2], around[-1], time):
        inside.insert(0, around.pop())
    users = [frames[at] for at in [*around, *inside] if frames[at].role == "user"]
    within = [frames[at] for at in [*around[-1:], *inside] if frames[at].role == "user"]
    line, called_at = (f"{at[0].path}:{at[0].line}" if at else None for at in (users[-1:], within[:1]))
    first, last, _, visits = samples.seen[around[-1]] if around else (0, 0, 1, 1)
    return Cause(
        phase,
        line,
        users[-1].source.strip() if users else "",
        None if called_at == line or phase == "startup" else called_at,
        frames[entry].function if has_trainer and frames[entry].role not in ("user", BLOCK) else None,
        total_ns,
        max(visits, 1),
        first,
        last,
        _every(first, last, visits),
    )


def _only_calls(wall: Wall, caller: int, node: int, time: list[int]) -> bool:
    seen = wall.samples.seen
    is_alike = (
        time[caller] >= _NEXT_TO_ALL * wall.node_ns[caller]
        and _NEXT_TO_ALL * seen[caller].steps <= seen[node].steps
    )
    return is_alike and wall.samples.frames[caller].role != BLOCK


def _heaviest_path(wall: Wall, entry: int, time: list[int], *, users_only: bool) -> Iterator[int]:
    """It stops at a model, whose own lines say nothing of why it is run."""
    node, contexts = entry, wall.phases.contexts
    while children := [at for at in wall.samples.children[node] if time[at]]:
        is_theirs = node != NONE and wall.samples.frames[node].role not in ("user", BLOCK)
        node = max(children, key=time.__getitem__)
        if (users_only and is_theirs) or (contexts[node].in_step == "forward" != contexts[entry].in_step):
            return
        yield node


def _every(first: int, last: int, count: int) -> int | None:
    return round((last - first) / (count - 1)) or None if count > 1 else None
