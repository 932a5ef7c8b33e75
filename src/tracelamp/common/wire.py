"""Just enough of protobuf's wire format for where its library cannot go: inside the job, and cut-off files."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5


class Field(NamedTuple):
    number: int
    value: int  # For a sized field, the size that it claims.
    data: memoryview  # For a sized field, as much of it as there is.

    @property
    def is_cut(self) -> bool:
        return len(self.data) < self.value


def fields(message: memoryview) -> Iterator[Field]:
    """A message's fields, the last perhaps cut short. Raises ValueError where it is not a message."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        kind, value, size = key & 7, 0, 0
        if key < 8 or kind not in (VARINT, FIXED64, SIZED, FIXED32):
            raise ValueError("not a protobuf message")
        if kind in (VARINT, SIZED):
            value, at = _varint(message, at)
        size = {VARINT: 0, FIXED64: 8, SIZED: value, FIXED32: 4}[kind]
        yield Field(key >> 3, value, message[at : at + size])
        at += size


def whole_fields(message: memoryview, number: int) -> int:
    """How many bytes at its start are whole sized fields with that number, which is under 16."""
    at, key = 0, number << 3 | SIZED
    with suppress(ValueError):
        while at < len(message) and message[at] == key:
            size, start = _varint(message, at + 1)
            if start + size > len(message):
                break
            at = start + size
    return at


def nested(message: memoryview, *numbers: int) -> list[memoryview]:
    """The contents of every field that this path of field numbers leads to."""
    found = [message]
    for number in numbers:
        found = [field.data for outer in found for field in fields(outer) if field.number == number]
    return found


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise ValueError("a number is cut off")
