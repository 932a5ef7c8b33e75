"""Decodes many XEvent messages at once. Going through protobuf's objects takes ten times as long."""

from collections.abc import Iterator

import numpy as np

from tracelamp.common import wire
from tracelamp.model.arrays import Array, Interner
from tracelamp.readers.xla.protos import text

ABSENT = np.iinfo(np.int64).min
_EVENTS_AT_ONCE = 50_000
_EVENT_COLUMNS = {1: "kind", 2: "offset_ps", 3: "duration_ps", 5: "occurrences"}
_STATS, _STAT_KEY, _STAT_TEXT, _STAT_REFERENCE = 4, 1, 5, 7
_MOST_FIELDS = 10_000


def decode(
    events: list[bytes], wanted: dict[int, str], references: dict[int, str], texts: Interner[str]
) -> dict[str, Array]:
    """Columns for the events' own fields and for the `wanted` stats, which are named by their key.

    A stat that holds text gives its number in `texts`. Raises ValueError for damaged events.
    """
    columns = {name: np.zeros(len(events), np.int64) for name in _EVENT_COLUMNS.values()}
    for first in range(0, len(events), _EVENTS_AT_ONCE):
        batch = events[first : first + _EVENTS_AT_ONCE]
        data = b"".join([*batch, bytes(32)])
        lengths = np.fromiter(map(len, batch), np.int64, len(batch))
        ends = np.cumsum(lengths)
        for rows, number, value, at in _fields(data, ends - lengths, ends):
            for known, name in _EVENT_COLUMNS.items():
                chosen = number == known
                columns[name][first + rows[chosen]] = value[chosen]
            stats = number == _STATS
            for name, found, values in _stats(data, at[stats], value[stats], wanted, references, texts):
                if name not in columns:
                    columns[name] = np.full(len(events), ABSENT)
                columns[name][first + rows[stats][found]] = values
    return columns


def _stats(
    data: bytes,
    starts: Array,
    sizes: Array,
    wanted: dict[int, str],
    references: dict[int, str],
    texts: Interner[str],
) -> Iterator[tuple[str, Array, Array]]:
    key, form, value, place = (np.zeros(len(starts), np.int64) for _ in range(4))
    for rows, number, found, at in _fields(data, starts, starts + sizes):
        is_key = number == _STAT_KEY
        key[rows[is_key]] = found[is_key]
        rows = rows[~is_key]
        form[rows], value[rows], place[rows] = number[~is_key], found[~is_key], at[~is_key]
    for known, name in wanted.items():
        rows = np.flatnonzero(key == known)
        if not len(rows):
            continue
        referring, written = rows[form[rows] == _STAT_REFERENCE], rows[form[rows] == _STAT_TEXT]
        distinct, inverse = np.unique(value[referring], return_inverse=True)
        value[referring] = texts.numbers(references.get(reference, "") for reference in distinct.tolist())[
            inverse
        ]
        spans = zip(place[written].tolist(), value[written].tolist(), strict=True)
        value[written] = texts.numbers(text(data[at : at + size]) for at, size in spans)
        yield name, rows, value[rows]


def _fields(data: bytes, at: Array, ends: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Steps through all messages together: their rows, a field's number, its value or size, and its start."""
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    rows = np.arange(len(at))
    for _ in range(_MOST_FIELDS):
        going = at < ends
        if not going.all():
            if (at > ends).any():
                raise ValueError("an event runs past its end")
            rows, at, ends = rows[going], at[going], ends[going]
        if not len(rows):
            return
        key, at = _varints(words, at)
        value, after = _varints(words, at)
        kind = key & 7
        after = np.where(kind == wire.FIXED64, at + 8, np.where(kind == wire.FIXED32, at + 4, after))
        size = np.where(kind == wire.SIZED, value, 0)
        if ((size < 0) | (size > ends - after)).any():
            raise ValueError("an event runs past its end")
        yield rows, key >> 3, value, after
        at = after + size
    raise ValueError("an event has too many fields")


def _varints(words: Array, at: Array) -> tuple[Array, Array]:
    """The numbers that start at `at`, and where they end. Works on eight bytes at a time."""
    word = words[at].view(np.int64)
    if not (word & 0x80).any():
        return word & 0x7F, at + 1
    last_bytes = ~word & ~0x7F7F7F7F7F7F7F7F
    own_bits = last_bytes ^ (last_bytes - 1)
    value = word & own_bits & 0x7F7F7F7F7F7F7F7F
    value = (value & 0x007F007F007F007F) | (value & 0x7F007F007F007F00) >> 1
    value = (value & 0x00003FFF00003FFF) | (value & 0x3FFF00003FFF0000) >> 2
    value = (value & 0x000000000FFFFFFF) | (value & 0x0FFFFFFF00000000) >> 4
    end = at + ((own_bits & 0x0101010101010101) * 0x0101010101010101 >> 56)
    long = np.flatnonzero(last_bytes == 0)
    if len(long):
        rest = words[at[long] + 8].view(np.int64)
        has_tenth = rest >> 7 & 1
        value[long] |= (rest & 0x7F) << 56 | (has_tenth & rest >> 8) << 63
        end[long] += 1 + has_tenth
    return value, end
