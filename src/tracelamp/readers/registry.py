"""Chooses a reader by a file's content."""

import re
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tracelamp.common import wire
from tracelamp.common.errors import InputError, NotATraceError
from tracelamp.readers import memory_snapshot, nsight, other_files, sqlite
from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.chrome import reader as chrome
from tracelamp.readers.repairs import repair
from tracelamp.readers.rocprof import json_file, rocpd
from tracelamp.readers.streams import Progress, Stream

_Read = Callable[[Stream], list[TraceBuilder]]


class Reader(NamedTuple):
    recognises: Callable[[bytes], bool]
    read: _Read
    is_json: bool = False  # Many files that are no traces begin as it does.


def _imported_on_use(module: str) -> _Read:
    """Protobuf is slow to import."""
    return lambda stream: list(import_module(f"tracelamp.readers.{module}.reader").read(stream))


def _read_database(stream: Stream) -> list[TraceBuilder]:
    with sqlite.opened(stream) as database:
        for reader in (nsight, rocpd):
            if reader.recognises(database):
                return list(reader.read(database, str(stream.path)))
        if "rocpd_api" in database.tables:
            raise NotATraceError(other_files.RPD)
    raise NotATraceError(
        "it is a SQLite database, but not one from nsys export --type sqlite or from rocprofv3."
    )


def _is_perfetto(head: bytes) -> bool:
    """Its first packets are whole messages, and one has a field that every writer sets early on."""
    with suppress(ValueError):
        packets = list(islice(wire.fields(memoryview(head)), 3))
        whole = [packet for packet in packets if not packet.is_cut]
        fields = [found for packet in whole for found in wire.fields(packet.data)]
        return (
            all(packet.number == 1 for packet in packets)
            and not any(found.data and found.is_cut for found in fields)
            and any(found.number in _PERFETTO_FIELDS for found in fields)
        ) or (not whole and bool(_LARGE_PACKET.match(head)))
    return False


# A first plane, perhaps with an id, whose name is one of XLA's.
_XSPACE = re.compile(
    rb"\n[\x80-\xff]{0,9}[\0-\x7f](?:\x08[\x80-\xff]{0,9}[\0-\x7f])?\x12.(?:/host:|/device:|Task Env|Host)",
    re.DOTALL,
)
# Clocks, the sequence's id, an event, the configuration, the trace's id, packets compressed, and a track.
_PERFETTO_FIELDS = (6, 10, 11, 33, 89, 50, 60)
_LARGE_PACKET = re.compile(rb"\n[\x80-\xff]{1,3}[\0-\x7f](\x92\x03|\x8a\x02)")

READERS = (
    Reader(lambda head: bool(_XSPACE.match(head)), _imported_on_use("xla")),
    Reader(memory_snapshot.recognises, memory_snapshot.read),
    Reader(sqlite.recognises, _read_database),
    Reader(json_file.recognises, json_file.read),
    Reader(chrome.recognises, chrome.read, is_json=True),
    Reader(_is_perfetto, _imported_on_use("perfetto")),
)


def read_file(path: Path, progress: Progress | None = None, working_folder: str = "") -> list[TraceBuilder]:
    """Errors complete the sentence "Cannot read PATH: …"."""
    try:
        with path.open("rb") as file:
            stream = Stream(path, file, progress, working_folder)
            builders = _reader_for(stream).read(stream)
    except OSError as error:
        raise InputError(f"{error.strerror or error}. Check the path and its permissions.") from error
    for builder in builders:
        repair(builder)
    return builders


def recognise(path: Path) -> None:
    """Raises where the file's start is that of no trace."""
    with path.open("rb") as file:
        _reader_for(Stream(path, file))


def _reader_for(stream: Stream) -> Reader:
    other_files.refuse_by_name(stream)
    reader = next((known for known in READERS if known.recognises(stream.head)), None)
    if reader is None or reader.is_json:
        other_files.refuse_by_content(stream.head)
    if reader is not None:
        return reader
    for suffix, what in ((".xplane.pb", "an XSpace"), (".pftrace", "a Perfetto trace")):
        if stream.name.removesuffix(".gz").endswith(suffix):
            raise InputError(f"it does not begin as {what} does, so it is cut off or damaged. Copy it again.")
    raise NotATraceError(
        "it is not in a known format. tracelamp reads its own run folders, Chrome-style JSON and Perfetto traces, XSpace "
        "files, Nsight Systems SQLite exports, rocprofv3's JSON and databases and torch's memory snapshots, plain or "
        "compressed with gzip or zstd."
    )
