"""Archives and pipes. Their content is copied to a temporary folder, which goes when this process ends."""

import atexit
import lzma
import re
import shutil
import stat
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

import zstandard

from tracelamp.common import limits
from tracelamp.common.errors import InputError
from tracelamp.readers.streams import is_zstd, zstd_reader

STDIN = "-"
MOST_MEMBERS = 100_000

_BLOCK = 1 << 20
_DESCRIPTOR = re.compile(r"/dev/stdin|/(dev|proc/self)/fd/\d+")  # Our workers could not open it.
# A password is a RuntimeError, and a method that Python lacks is a NotImplementedError, which is one too.
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    zstandard.ZstdError,
    EOFError,
    RuntimeError,
    OSError,
    ValueError,
)


class Unpacked(NamedTuple):
    path: Path
    shown: Path
    damage: InputError | None = None  # Why an archive could not be read to its end.


def unpack(path: Path, *, is_stdin: bool, named: bool) -> Unpacked | None:
    """None for anything that can be read where it is."""
    is_piped = is_stdin or (named and (path.is_fifo() or bool(_DESCRIPTOR.fullmatch(str(path)))))
    shown = Path("stdin") if is_stdin else path
    try:
        stored = _save_pipe(None if is_stdin else path, _new_folder() / shown.name) if is_piped else path
        if not _is_archive(stored):
            return Unpacked(stored, shown) if is_piped else None
        folder = _new_folder()
        return Unpacked(folder, shown, _extract(stored, folder))
    except OSError as error:
        raise InputError(f"Cannot read {shown}: {error.strerror or error}.") from error
    except InputError as error:
        raise InputError(f"Cannot read {shown}: {error}") from error


def _new_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="tracelamp-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _save_pipe(path: Path | None, target: Path) -> Path:
    from tracelamp.readers import registry

    if path is None and sys.stdin is None:
        raise InputError("it is closed. Pipe a trace in, or give its path.")
    with open(path or sys.stdin.fileno(), "rb", closefd=path is not None) as pipe:
        if pipe.isatty():
            raise InputError("it is a terminal. Pipe a trace in, or give its path.")
        size = 0
        while block := pipe.read(_BLOCK):
            is_first, size = not size, size + len(block)
            limits.check_size(size, size)
            _append(target, block)
            if is_first and size == _BLOCK and not _is_archive(target):
                registry.recognise(target)  # A pipe may never end.
    if not size:
        raise InputError(
            "nothing came through the pipe. Check the command that writes to it, and name a pipe only once."
        )
    return target


def _is_archive(path: Path) -> bool:
    with suppress(*_DAMAGE):
        if path.is_file():
            if _is_zip(path):
                return True
            with _open_tar(path) as archive:
                return archive.next() is not None
    return False


def _is_zip(path: Path) -> bool:
    """By its start, as one that is cut off has lost its end."""
    with path.open("rb") as file:
        return file.read(4) == b"PK\3\4"


@contextmanager
def _open_tar(path: Path) -> Iterator[tarfile.TarFile]:
    """Before Python 3.14, tarfile knows every usual compression but zstd."""
    with path.open("rb") as file:
        if is_zstd(file.peek()):
            with tarfile.open(fileobj=zstd_reader(file), mode="r|") as archive:
                yield archive
        else:
            with tarfile.open(fileobj=file) as archive:
                yield archive


def _extract(archive: Path, folder: Path) -> InputError | None:
    """Only regular files are written, and only under `folder`, whatever their names say."""
    stored, size = archive.stat().st_size, 0
    try:
        for name, member in _zip_members(archive) if _is_zip(archive) else _tar_members(archive):
            parts = [part for part in PurePosixPath(name.replace("\\", "/")).parts if part.strip("/.")]
            target = folder.joinpath(*parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(b"")
            while block := member.read(_BLOCK):
                size += len(block)
                limits.check_size(size, stored)
                _append(target, block)
    except _DAMAGE as error:
        return InputError(
            f"the archive is cut off, damaged or locked ({error}). Copy it again, or unpack it yourself."
        )
    return None


def _zip_members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        _check_count(len(entries))
        limits.check_size(sum(entry.file_size for entry in entries), path.stat().st_size)
        for entry in entries:
            if not entry.is_dir() and not stat.S_ISLNK(entry.external_attr >> 16):
                with archive.open(entry) as member:
                    yield entry.filename, member


def _tar_members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with _open_tar(path) as archive:
        size = 0
        for count, entry in enumerate(archive, 1):
            _check_count(count)
            size += entry.size
            limits.check_size(size, path.stat().st_size)
            if entry.isfile() and (member := archive.extractfile(entry)):
                yield entry.name, member


def _check_count(count: int) -> None:
    if count > MOST_MEMBERS:
        raise limits.LimitError(
            f"the archive is over the limit of {MOST_MEMBERS:,} files. Unpack it, and give the traces' folder."
        )


def _append(target: Path, block: bytes) -> None:
    try:
        with target.open("ab") as file:
            file.write(block)
    except OSError as error:
        raise InputError(
            f"it cannot be copied to {tempfile.gettempdir()} ({error.strerror}). Set TMPDIR to a folder with room."
        ) from error
