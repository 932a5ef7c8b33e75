"""Packets to slices: follows each writer's interned texts and clock, and pairs each beginning with its end."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracelamp.common import limits

_BEGIN, _END, _INSTANT, _COUNTER = 1, 2, 3, 4
_STATE_CLEARED = 1
_BOOT_CLOCK, _OWN_CLOCKS_FROM = 6, 64
_TABLES = ("categories", "names", "argument_names", "argument_texts")
_UNREAD = {"kernel_events": "packet of kernel events", "gpu_stage": "GPU render stage", "sample": "sample"}


class Lane(NamedTuple):
    """A track, as its writer describes it."""

    name: str = ""
    parent: int = 0
    pid: int | None = None
    tid: int | None = None


class Slice(NamedTuple):
    lane: int
    start: int
    end: int | None  # None if it never ended, and `start` for an instant.
    name: str
    category: str
    arguments: dict[str, Any]
    flows: tuple[int, ...]
    ended_flows: tuple[int, ...]
    is_instant: bool = False


@dataclass
class _Clock:
    offset_ns: int = 0  # To the boot clock.
    unit_ns: int = 1
    reached: int | None = None  # Where timestamps are differences.


@dataclass
class _Sequence:
    texts: dict[str, dict[int, str]] = field(default_factory=lambda: {table: {} for table in _TABLES})
    clocks: dict[int, _Clock] = field(default_factory=dict)
    default_clock: int = 0
    default_lane: int = 0


class Slices:
    def __init__(self) -> None:
        self.lanes: dict[int, Lane] = {}
        self.unread: Counter[str] = Counter()
        self.unopened = self.losses = 0
        self._sequences: dict[int, _Sequence] = {}
        self._clocks: dict[int, _Clock] = {}
        self._open: dict[int, list[Slice]] = defaultdict(list)

    def of(self, packets: Iterable[Any]) -> Iterator[Slice]:
        for packet in packets:
            # A writer's first packet always claims a loss before it.
            self.losses += bool(packet.follows_a_loss) and packet.sequence in self._sequences
            if (
                packet.flags & _STATE_CLEARED
                or packet.state_cleared
                or packet.sequence not in self._sequences
            ):
                self._sequences[packet.sequence] = _Sequence()
            sequence = self._sequences[packet.sequence]
            is_event = packet.HasField("event")
            if not is_event or packet.HasField("interned"):
                self._learn(packet, sequence)
            time = self._time(packet, sequence)
            if is_event and (whole := self._event(packet.event, time, sequence)):
                yield whole
        for still_open in self._open.values():
            yield from still_open

    def _learn(self, packet: Any, sequence: _Sequence) -> None:
        for table in _TABLES if packet.HasField("interned") else ():
            sequence.texts[table].update((at.id, _text(at.text)) for at in getattr(packet.interned, table))
        if packet.HasField("defaults"):
            sequence.default_clock, sequence.default_lane = packet.defaults.clock, packet.defaults.event.track
        if packet.HasField("track"):
            self.lanes[packet.track.uuid] = _lane(packet.track)
        if clocks := packet.clocks.clocks:
            known = next((at for at in clocks if at.id == _BOOT_CLOCK), None)
            known = known or next((at for at in clocks if at.id < _OWN_CLOCKS_FROM), clocks[0])
            now = known.timestamp * (known.unit_ns or 1) + self._clocks.get(known.id, _Clock()).offset_ns
            for at in clocks:
                unit = at.unit_ns or 1
                clock = _Clock(now - at.timestamp * unit, unit, at.timestamp if at.is_incremental else None)
                (sequence.clocks if at.id >= _OWN_CLOCKS_FROM else self._clocks)[at.id] = clock
        self.unread.update(what for name, what in _UNREAD.items() if packet.HasField(name))

    def _time(self, packet: Any, sequence: _Sequence) -> int:
        number, ticks = packet.clock or sequence.default_clock, int(packet.timestamp)
        clock = sequence.clocks.get(number) or self._clocks.get(number)
        if clock is None:
            return ticks
        if clock.reached is not None:
            ticks = clock.reached = clock.reached + ticks
        return ticks * clock.unit_ns + clock.offset_ns

    def _event(self, event: Any, time: int, sequence: _Sequence) -> Slice | None:
        lane = event.track if event.HasField("track") else sequence.default_lane
        kind, texts = event.type, sequence.texts
        if kind == _END:
            if not self._open[lane]:
                self.unopened += 1
                return None
            begun = self._open[lane].pop()
            begun.arguments.update(_arguments(event, texts))
            return begun._replace(end=time)
        if kind not in (_BEGIN, _INSTANT):
            self.unread["counter value" if kind == _COUNTER else "legacy event"] += 1
            return None
        categories = event.category_ids
        found = Slice(
            lane,
            time,
            None if kind == _BEGIN else time,
            texts["names"].get(event.name_id) or _text(event.name),
            texts["categories"].get(categories[0], "")
            if categories
            else _text(b"".join(event.categories[:1])),
            _arguments(event, texts),
            tuple(event.flows),
            tuple(event.ended_flows),
            kind == _INSTANT,
        )
        if kind == _INSTANT:
            return found
        self._open[lane].append(found)
        if len(self._open[lane]) > limits.SPAN_DEPTH:
            raise limits.too_deep("spans nest", limits.SPAN_DEPTH)
        return None


def _lane(track: Any) -> Lane:
    name = _text(track.name or track.static_name or track.thread.name or track.process.name)
    if track.HasField("thread"):
        return Lane(name, track.parent, track.thread.pid, track.thread.tid)
    return Lane(name, track.parent, track.process.pid if track.HasField("process") else None)


def _arguments(event: Any, texts: dict[str, dict[int, str]]) -> dict[str, Any]:
    return {
        texts["argument_names"].get(at.name_id) or _text(at.name): texts["argument_texts"].get(at.text_id)
        or _text(at.text)
        or at.unsigned
        or at.signed
        for at in event.arguments
    }


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
