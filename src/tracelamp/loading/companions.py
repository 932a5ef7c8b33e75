"""Traces that a server writes beside its ranks' own: they are read, but are not ranks."""

from pathlib import Path

from tracelamp.attribution import replays
from tracelamp.common.findings import Finding, some_of
from tracelamp.model.owned import Owned

_FRONT_END = ".async_llm."


def set_apart(parts: list[Owned]) -> tuple[list[Owned], list[Finding]]:
    """The parts that are ranks, with their graph replays joined to the captures."""
    has_server = any(part.trace.steps_are_counted for part in parts)
    has_replays = any(len(part.trace.graphs.replays) for part in parts)
    capturing = [part for part in parts if part.trace.graphs.captured]
    ranks, left_out = [], []
    for part in parts:
        if (has_server or has_replays) and _only_captures(part):
            left_out.append(f"{Path(part.trace.source).name} is a graph capture")
        elif has_server and _is_front_end(part):
            left_out.append(f"{Path(part.trace.source).name} is a front end")
        else:
            ranks.append(replays.join(part, _likeliest_first(part, capturing)))
    return ranks, [Finding("not-a-rank", len(left_out), some_of(left_out))] if left_out else []


def _likeliest_first(part: Owned, capturing: list[Owned]) -> list[Owned]:
    """Pipeline stages have graphs of their own, so another rank's serve only where it has none."""
    own = [at for at in capturing if at.trace.process.rank == part.trace.process.rank]
    return sorted(own or capturing, key=lambda at: at is not part)


def _only_captures(part: Owned) -> bool:
    trace = part.trace
    return bool(trace.graphs.captured) and not len(trace.graphs.replays) and not trace.steps_are_counted


def _is_front_end(part: Owned) -> bool:
    trace = part.trace
    works = part.digest.has_ops or bool(len(part.work["device"]))
    return not trace.steps and (
        _FRONT_END in Path(trace.source).name or (not works and trace.process.rank is None)
    )
