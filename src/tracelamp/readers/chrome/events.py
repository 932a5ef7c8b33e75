"""The parts of a Chrome trace event that we read. msgspec skips the rest without building it."""

from typing import Any

import msgspec
from msgspec import Raw, field

Id = int | str


class Args(msgspec.Struct, gc=False, frozen=True):
    correlation: int = -1
    sequence: int = field(default=-1, name="Sequence number")
    external_id: int = field(default=0, name="External id")
    python_id: int = field(default=0, name="Python id")
    dims: Raw = field(default=Raw(), name="Input Dims")
    old_dims: Raw = field(default=Raw(), name="Input dims")
    call_stack: str = field(default="", name="Call stack")
    finished: bool = True
    name: str = ""
    labels: str = ""
    kernel: Raw = Raw()
    types: Raw = field(default=Raw(), name="Input type")
    values: Raw = field(default=Raw(), name="Concrete Inputs")
    # A collective's.
    collective: Raw = field(default=Raw(), name="Collective name")
    group: Raw = field(default=Raw(), name="Process Group Name")
    group_ranks: Raw = field(default=Raw(), name="Process Group Ranks")
    group_size: Raw = field(default=Raw(), name="Group size")
    number: Raw = field(default=Raw(), name="Seq")
    sent: Raw = field(default=Raw(), name="In msg nelems")
    received: Raw = field(default=Raw(), name="Out msg nelems")
    dtype: Raw = Raw()
    # A memory event's.
    size: int = field(default=0, name="Bytes")
    address: int = field(default=-1, name="Addr")
    total: int = field(default=-1, name="Total Allocated")
    device_type: int = field(default=0, name="Device Type")
    device_id: int = field(default=0, name="Device Id")
    # XLA's.
    hlo_op: str = ""
    hlo_module: str = ""
    tf_op: str = ""
    source: str = ""
    hlo_category: str = ""
    run_id: Id = ""
    device_ordinal: Id = ""
    correlation_id: Id = ""
    step_num: Id = ""


XLA_ARGS = Args.__struct_fields__[Args.__struct_fields__.index("hlo_op") :]
NO_ARGS = Args()
NO_TIME = Raw(b"null")


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: Id = ""
    tid: Id = ""
    # As text: a float cannot hold an epoch time to the nanosecond.
    ts: Raw = NO_TIME
    dur: float | None = None
    id: Id = ""
    args: Args = NO_ARGS


decode_events = msgspec.json.Decoder(list[Event], strict=False).decode
_decode_event = msgspec.json.Decoder(Event, strict=False).decode
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode

# What decoding raises for anything but valid JSON of the expected types.
DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def decode_event(data: bytes) -> Event:
    """One event. A member of an unexpected type is converted or left out."""
    try:
        return _decode_event(data)
    except msgspec.ValidationError:
        return Event(**_fitting_members(Event, data))


_FIELDS = {kind: msgspec.structs.fields(kind) for kind in (Event, Args)}


def _fitting_members(kind: type[Event] | type[Args], data: bytes | Raw) -> dict[str, Any]:
    members, fitting = _decode_members(data), {}
    for known in _FIELDS[kind]:
        if (raw := members.get(known.encode_name)) is None:
            continue
        try:
            fitting[known.name] = (
                Args(**_fitting_members(Args, raw))
                if known.type is Args
                else msgspec.json.decode(raw, type=known.type, strict=False)
            )
        except msgspec.ValidationError:
            if known.type in (str, Id) and bytes(raw) != b"null":
                fitting[known.name] = bytes(raw).decode(errors="replace")
    return fitting
