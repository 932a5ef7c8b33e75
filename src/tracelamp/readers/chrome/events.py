"""The parts of a Chrome trace event that we read. msgspec skips the rest without building it."""

import functools
from collections.abc import Callable
from types import GenericAlias
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw, field

from tracelamp.readers.dialects import ARGUMENT_READERS

Id = int | str


class _FormatArgs(msgspec.Struct, gc=False, frozen=True):
    correlation: int = -1
    sequence: int = field(default=-1, name="Sequence number")
    external_id: int = field(default=0, name="External id")
    python_id: int = field(default=0, name="Python id")
    dims: Raw = field(default=Raw(), name="Input Dims")
    old_dims: Raw = field(default=Raw(), name="Input dims")
    types: Raw = field(default=Raw(), name="Input type")
    call_stack: str = field(default="", name="Call stack")
    finished: bool = True
    # A metadata event's.
    name: str = ""
    labels: str = ""
    # A memory event's.
    size: int = field(default=0, name="Bytes")
    address: int = field(default=-1, name="Addr")
    total: int = field(default=-1, name="Total Allocated")
    reserved: int = field(default=-1, name="Total Reserved")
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


def _fields_between(first: str, last: str) -> tuple[str, ...]:
    names = _FormatArgs.__struct_fields__
    return names[names.index(first) : names.index(last) + 1]


SPAN_ARGS = _fields_between("correlation", "finished")
METADATA_ARGS = _fields_between("name", "labels")
MEMORY_ARGS = _fields_between("size", "device_id")
XLA_ARGS = _fields_between("hlo_op", "step_num")
_FORMAT_FIELDS = dict(zip(_FormatArgs.__struct_encode_fields__, _FormatArgs.__struct_fields__, strict=True))
_DIALECT_KEYS = dict.fromkeys(
    key
    for readers in ARGUMENT_READERS.values()
    for reader in readers
    for key in reader.keys
    if key not in _FORMAT_FIELDS
)
_DIALECT_FIELDS = {key: f"dialect_{at}" for at, key in enumerate(_DIALECT_KEYS)}
# By an argument's key in the file, its field in `Args`.
FIELD_OF_KEY = _FORMAT_FIELDS | _DIALECT_FIELDS

if TYPE_CHECKING:
    Args = _FormatArgs
else:
    # What the dialects ask for stays undecoded: many events have the same, and it is decoded once for all of them.
    Args = msgspec.defstruct(
        "Args",
        [(name, Raw, field(default=Raw(), name=key)) for key, name in _DIALECT_FIELDS.items()],
        bases=(_FormatArgs,),
        module=__name__,
    )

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


ALL_ARGS = frozenset(Args.__struct_fields__)


@functools.cache
def events_decoder(fields: frozenset[str]) -> Callable[[bytes], list[Event]]:
    """Its events' `args` have only those fields. Each one more costs time, even where the file lacks it."""
    kept = [
        (known.name, known.type, field(default=known.default, name=known.encode_name))
        for known in msgspec.structs.fields(Args)
        if known.name in fields
    ]
    args = msgspec.defstruct("Args", kept, gc=False, frozen=True)
    event = msgspec.defstruct("Event", [("args", args, args())], bases=(Event,))
    return msgspec.json.Decoder(GenericAlias(list, event), strict=False).decode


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
