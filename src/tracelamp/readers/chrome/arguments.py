"""Gives events the shapes, attributes and costs that the dialects read from their arguments."""

import json
from collections.abc import Iterable
from contextlib import suppress
from itertools import repeat
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from tracelamp.common.memo import memoized
from tracelamp.model.arrays import Array, Interner
from tracelamp.readers import encoded
from tracelamp.readers.chrome.events import DECODE_ERRORS, FIELD_OF_KEY, NO_ARGS, Args
from tracelamp.readers.dialects import ARGUMENT_READERS, aten
from tracelamp.readers.dialects.base import Arguments

_SEPARATOR = b"\x1f"  # Never inside valid JSON.
_Readers = tuple[Arguments[Any], ...]


def columns(
    categories: list[str], names: list[str], event_type: Array, args: list[Args], texts: Interner[str]
) -> dict[str, Array]:
    """`categories` and `names` are by event type. The columns are beside `args`, and index `texts`."""
    found = {}
    for column in ARGUMENT_READERS:
        groups = Interner[_Readers]({(): 0})
        group = groups.numbers(map(_applying, repeat(column), categories, names))[event_type]
        if len(groups) > 1:
            found[column] = np.full(len(args), texts[""], np.int32)
        for readers, number in list(groups.items())[1:]:
            rows = np.flatnonzero(group == number)
            written: Interner[tuple[int, bytes]] = Interner()
            values = _joined(readers, map(args.__getitem__, rows.tolist()))
            which = written.numbers(zip(event_type[rows].tolist(), values, strict=True))
            read = (_read(readers, names[at], joined) for at, joined in written)
            found[column][rows] = texts.numbers(read)[which]
    return found


def inputs(args: list[Args], texts: Interner[str]) -> Array:
    """The column `shape`, beside `args`."""
    written: Interner[bytes] = Interner()
    numbers = written.numbers(map(_SEPARATOR.join, map(attrgetter("dims", "old_dims", "types"), args)))
    column: Array = texts.numbers(map(_inputs, written))[numbers]
    return column


@memoized
def _inputs(joined: bytes) -> str:
    dims, old_dims, types = joined.split(_SEPARATOR)
    shape, dtype = b"".join((dims or old_dims).split()).replace(b",", b", ").decode(errors="replace"), ""
    with suppress(*DECODE_ERRORS):
        dtype = aten.operator_dtype(msgspec.json.decode(types, type=list))
    return encoded.inputs("" if shape in ("[]", "null") else shape, dtype)


@memoized
def fields_needed(category: str, name: str) -> frozenset[str]:
    readers = (reader for column in ARGUMENT_READERS for reader in _applying(column, category, name))
    return frozenset(FIELD_OF_KEY[key] for reader in readers for key in reader.keys)


@memoized
def _applying(column: str, category: str, name: str) -> _Readers:
    return tuple(reader for reader in ARGUMENT_READERS[column] if reader.applies(category.lower(), name))


def _joined(readers: _Readers, args: Iterable[Args]) -> Iterable[bytes]:
    """What those readers need of each event's arguments, as one value that can be interned."""
    fields = [FIELD_OF_KEY[key] for reader in readers for key in reader.keys]
    values = map(attrgetter(*fields, fields[0]), args)  # With one field alone, it would not give a tuple.
    if not all(isinstance(getattr(NO_ARGS, name), msgspec.Raw) for name in fields):
        return (_SEPARATOR.join(msgspec.json.encode(value) for value in row) for row in values)
    return map(_SEPARATOR.join, values)


@memoized
def _read(readers: _Readers, name: str, joined: bytes) -> str:
    values, result = iter(joined.split(_SEPARATOR)), None
    for reader in readers:
        arguments: dict[str, Any] = {}
        for key, value in zip(reader.keys, values, strict=False):
            with suppress(ValueError, RecursionError):
                arguments |= {key: json.loads(value.decode(errors="replace"))} if value else {}
        read = reader.read(name, arguments)
        result = {**result, **read} if isinstance(result, dict) else result or read
    return encoded.encode(result)
