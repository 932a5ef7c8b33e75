"""The parse cache. It only ever saves time: any trouble with it is a miss."""

import functools
import hashlib
import mmap
import os
import struct
import time
from contextlib import suppress
from pathlib import Path
from types import GenericAlias
from typing import Any

import msgspec
import numpy as np
from isal.isal_zlib import crc32
from platformdirs import user_cache_path

from tracelamp.common.runfolder import appearing_whole
from tracelamp.measures import MEASURES
from tracelamp.measures.measure import Measure
from tracelamp.model.attributed import Attributed

FOLDER_VARIABLE = "TRACELAMP_CACHE"
MOST_BYTES = 4 << 30

_SUFFIX = ".tables"
_HEADER = struct.Struct("<QQ")  # Where the description starts, and a checksum of all after the header.
_ALIGNMENT = 16
_MAPPED_FROM_BYTES = 32 << 20  # A mapping holds a descriptor, which a thousand small ranks cannot each have.
_ABANDONED_AFTER_SECONDS = 3600
_CHECKS_A_FILLING = 100

# A source's traces, each with its measures.
Tables = list[tuple[Attributed, tuple[Measure, ...]]]
_STORED_AS: Any = GenericAlias(list, GenericAlias(tuple, (Attributed, GenericAlias(tuple, MEASURES))))

_unchecked_bytes: dict[Path, int] = {}


def entry_for(files: list[Path], step_range: str | None) -> Path | None:
    """Where the tables of these files go. It changes with the files, and with our own code."""
    chosen = os.environ.get(FOLDER_VARIABLE)
    if chosen == "off":
        return None
    try:
        folder = Path(chosen) if chosen else user_cache_path("tracelamp")
        identity = [_code_version(), step_range, [(str(path.resolve()), *_stamp(path)) for path in files]]
    except (OSError, RuntimeError):
        return None
    return folder / (hashlib.sha256(ascii(identity).encode()).hexdigest()[:32] + _SUFFIX)


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    with path.open("rb") as file:  # Some file systems keep times to the second only.
        head = crc32(file.read(1 << 16))
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, head


@functools.cache
def _code_version() -> list[tuple[str, int, int]]:
    package = Path(__file__).parent.parent
    stages = ("common", "model", "readers", "attribution", "measures", "loading")
    files = sorted(path for stage in stages for path in (package / stage).rglob("*.py"))
    return [(path.name, (status := path.stat()).st_size, status.st_mtime_ns) for path in files]


def read(entry: Path) -> Tables | None:
    try:
        with entry.open("rb") as file:
            large = entry.stat().st_size >= _MAPPED_FROM_BYTES
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if large else file.read())
        description_at, checksum = _HEADER.unpack_from(data)
        if crc32(data[_HEADER.size :]) != checksum:
            return None

        def array(kind: type, stored: Any) -> Any:
            dtype, shape, offset = stored
            return np.ndarray(shape, np.dtype(dtype), data, offset)

        tables: Tables = msgspec.msgpack.decode(data[description_at:], type=_STORED_AS, dec_hook=array)
    except (OSError, ValueError, struct.error, msgspec.DecodeError):
        return None
    with suppress(OSError):
        os.utime(entry)
    return tables


def write(entry: Path, tables: Tables) -> None:
    blocks: list[bytes | memoryview] = []
    size = _HEADER.size

    def described(array: Any) -> tuple[str, tuple[int, ...], int]:
        nonlocal size
        offset, data = size, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        blocks.extend([data, bytes(-len(data) % _ALIGNMENT)])
        size += len(data) + len(blocks[-1])
        return array.dtype.str, array.shape, offset

    with suppress(OSError, UnicodeError, OverflowError):
        blocks.append(msgspec.msgpack.encode(tables, enc_hook=described))
        if size > MOST_BYTES:
            return
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Looking at every entry before each write would be quadratic in the number of ranks.
        _unchecked_bytes[entry.parent] = (
            _unchecked_bytes.get(entry.parent, MOST_BYTES) + size + len(blocks[-1])
        )
        if _unchecked_bytes[entry.parent] > MOST_BYTES // _CHECKS_A_FILLING:
            _unchecked_bytes[entry.parent] = 0
            _make_room(entry.parent, size + len(blocks[-1]))
        checksum = functools.reduce(lambda so_far, block: crc32(block, so_far), blocks, 0)
        with appearing_whole(entry) as partial, partial.open("xb") as file:
            file.writelines([_HEADER.pack(size, checksum), *blocks])


def _make_room(folder: Path, needed: int) -> None:
    """Removes the least recently used entries, and what killed writers left."""
    entries = []
    for found in os.scandir(folder):
        with suppress(OSError):
            status = found.stat()
            if found.name.endswith(_SUFFIX):
                entries.append((status.st_mtime, status.st_size, found.path))
            elif f"{_SUFFIX}." in found.name and time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS:
                Path(found.path).unlink()
    for _, size, path in sorted(entries, reverse=True):
        needed += size
        if needed > MOST_BYTES:
            Path(path).unlink(missing_ok=True)
