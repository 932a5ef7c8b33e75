"""A Perfetto trace as its packets, a batch at a time."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError

from tracelamp.common import limits, wire
from tracelamp.model.protos import messages

# Texts are bytes, since writers do not all check theirs.
_perfetto = messages(
    "perfetto_read",
    Trace="1 packet:Packet*",
    Packet="8 timestamp:uint64, 58 clock:uint32, 10 sequence:uint32, 11 event:Event, 12 interned:Interned, "
    "13 flags:uint32, 41 state_cleared:bool, 42 follows_a_loss:uint32, 60 track:Track, 59 defaults:Defaults, "
    "6 clocks:Clocks, 50 compressed:bytes, 1 kernel_events:bytes, 53 gpu_stage:bytes, 66 sample:bytes",
    Defaults="58 clock:uint32, 11 event:Event",
    Clocks="1 clocks:Clock*",
    Clock="1 id:uint32, 2 timestamp:uint64, 3 is_incremental:bool, 4 unit_ns:uint64",
    Track="1 uuid:uint64, 2 name:bytes, 10 static_name:bytes, 3 process:Process, 4 thread:Thread, 5 parent:uint64",
    Process="1 pid:int32, 6 name:bytes",
    Thread="1 pid:int32, 2 tid:int64, 5 name:bytes",
    Event="3 category_ids:uint64*, 22 categories:bytes*, 4 arguments:Argument*, 9 type:int32, 10 name_id:uint64, "
    "23 name:bytes, 11 track:uint64, 47 flows:fixed64*, 48 ended_flows:fixed64*",
    Argument="1 name_id:uint64, 10 name:bytes, 3 unsigned:uint64, 4 signed:int64, 6 text:bytes, 17 text_id:uint64",
    Interned="1 categories:Text*, 2 names:Text*, 3 argument_names:Text*, 29 argument_texts:Text*",
    Text="1 id:uint64, 2 text:bytes",
)
_PACKET = 1


class Packets:
    """`damage` says, once they have all been read, why they ended early."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self.damage: str | None = None
        self._blocks = blocks
        self._stored = self._expanded = 0

    def __iter__(self) -> Iterator[Any]:
        held = b""
        try:
            for block in self._blocks:
                self._stored, held = self._stored + len(block), held + block
                whole = wire.whole_fields(memoryview(held), _PACKET)
                yield from self._decoded(memoryview(held)[:whole])
                held = held[whole:]
                if held and held[0] != _PACKET << 3 | wire.SIZED:
                    raise DecodeError("something other than a packet follows one")
                if len(held) > limits.EVENT_BYTES:
                    raise limits.event_too_large()
            self.damage = "it ends inside a packet" if held else None
        except (DecodeError, zlib.error) as error:
            self.damage = f"it is damaged: {error}"

    def _decoded(self, data: memoryview) -> Iterator[Any]:
        for packet in _whole_packets(data):
            if not packet.compressed:
                yield packet
                continue
            inflater = zlib.decompressobj()
            inflated = inflater.decompress(packet.compressed, limits.EVENT_BYTES)
            if inflater.unconsumed_tail:
                raise limits.event_too_large()
            self._expanded += len(inflated)
            limits.check_size(self._expanded, self._stored)
            yield from _whole_packets(memoryview(inflated))


def _whole_packets(data: memoryview) -> Iterator[Any]:
    try:
        batch = _perfetto.Trace.FromString(data).packet
    except DecodeError:  # Those before the bad one are still good.
        ends = wire.fields(data[: wire.whole_fields(data, _PACKET)])
        yield from (_perfetto.Packet.FromString(found.data) for found in ends)
        raise
    yield from batch
