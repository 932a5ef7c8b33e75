"""Collectives and copies as each rank saw them: how many bytes, how fast, and how much of it nothing hid."""

from dataclasses import dataclass

import numpy as np

from tracelamp.analysis.view import View
from tracelamp.measures.collectives import Collectives, Message
from tracelamp.measures.copies import Copies, Route
from tracelamp.model.arrays import runs, stable_order
from tracelamp.model.summary import Summary, heaviest
from tracelamp.model.work import Tally, Work

# How many times its size, less the rank's own share, a collective sends through each link. As nccl-tests counts.
_BUS_PASSES = {
    "all_reduce": 2,
    "all_gather": 1,
    "reduce_scatter": 1,
    "all_to_all": 1,
    "gather": 1,
    "scatter": 1,
}
_SENT_ONCE = ("broadcast", "reduce", "send", "recv", "send_recv", "permute")


@dataclass
class CollectiveRate:
    """Summed over ranks. A rank's time includes its wait for the others, so its rates can be below the links'."""

    op: str
    group: str | None
    ranks: int | None
    bytes: int | None  # Of one call.
    line: str | None
    count: int
    time_ns: int
    exposed_ns: int
    hidden_ns: int
    algorithm_bytes_per_second: float | None
    bus_bytes_per_second: float | None


@dataclass
class CopyRate:
    direction: str
    memory: str | None
    inferred: bool
    bytes: int | None  # Of all of them.
    line: str | None
    count: int
    time_ns: int
    exposed_ns: int
    hidden_ns: int
    bytes_per_second: float | None


def collectives(view: View) -> list[CollectiveRate]:
    """The longest first."""
    alike: dict[Message, list[tuple[Summary, Tally]]] = {}
    for at in view.selected:
        messages, tally = collective_tally(at.window)
        tally = tally.take(at.admitted[tally.work.step])
        order = stable_order(tally.work.shape)
        for kind, rows in runs(tally.work.shape[order]):
            alike.setdefault(messages[kind], []).append((at.window, tally.take(order[rows])))
    rates = [_collective(message, tallies) for message, tallies in alike.items()]
    return sorted(rates, key=lambda rate: (-rate.time_ns, rate.op, rate.bytes or 0))


def collective_tally(window: Summary) -> tuple[list[Message], Tally]:
    """The tally's `shape` indexes the messages, which have only what a row shows."""
    known = window.measure(Collectives)
    work = Work(known.stack, known.kind, known.step, known.end - known.start, np.ones_like(known.kind))
    shown = [Message(at.op, at.group_name, at.group_size, at.bytes) for at in known.kinds]
    return shown, Tally(work, {"exposed": known.exposed})


def bus_passes(message: Message) -> float:
    ranks = message.group_size
    return (
        1 if message.op in _SENT_ONCE else _BUS_PASSES.get(message.op, 0) * max(ranks - 1, 0) / max(ranks, 1)
    )


def _collective(message: Message, tallies: list[tuple[Summary, Tally]]) -> CollectiveRate:
    line, count, time, exposed, hidden = _totals(tallies)
    ranks, rate = message.group_size, message.bytes * count * 1e9 / time if time else 0
    return CollectiveRate(
        message.op,
        message.group or None,
        ranks or None,
        message.bytes or None,
        line,
        count,
        time,
        exposed,
        hidden,
        rate or None,
        rate * bus_passes(message) or None,
    )


def copies(view: View) -> list[CopyRate]:
    """The longest first."""
    rates = [copy_rate(route, tallies) for route, tallies in Copies.merge(view.selected).items()]
    return sorted(rates, key=lambda rate: (-rate.time_ns, rate.direction))


def copy_rate(route: Route, tallies: list[tuple[Summary, Tally]]) -> CopyRate:
    moved, moving = (sum(int(tally.sums[name].sum()) for _, tally in tallies) for name in ("bytes", "moving"))
    rate = moved * 1e9 / moving if moving else None
    return CopyRate(
        route.direction, route.memory or None, route.inferred, moved or None, *_totals(tallies), rate
    )


def _totals(tallies: list[tuple[Summary, Tally]]) -> tuple[str | None, int, int, int, int]:
    works = [(window, tally.work) for window, tally in tallies]
    time, count = (sum(int(getattr(work, name).sum()) for _, work in works) for name in ("time", "count"))
    exposed = sum(int(tally.sums["exposed"].sum()) for _, tally in tallies)
    return heaviest(works, "line"), count, time, exposed, time - exposed
