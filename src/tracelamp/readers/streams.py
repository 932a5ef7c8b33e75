"""A file's bytes, decompressed. Compression and text encoding are told by content."""

import codecs
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import zstandard

from tracelamp.common import limits
from tracelamp.common.text import encodable

_BLOCK = 1 << 20
_GZIP_INPUT = 1 << 15  # Damage loses the output of one piece of input, so the pieces are small.
_HEAD = 4096
_GZIP, _ZSTD, _ZSTD_SKIPPABLE = b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\x2a\x4d\x18"
_ZSTD_WINDOW = 1 << 31  # The largest that zstd --long writes.
_MOST_LAYERS = 2
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

Progress = Callable[[int], None]


class _DamagedError(Exception):
    pass


class Stream:
    """Read it once, through `blocks`. `damage` then says whether, and why, it ended early."""

    def __init__(
        self, path: Path, file: BinaryIO, progress: Progress | None = None, working_folder: str = ""
    ) -> None:
        self.working_folder = working_folder  # The job's, where the file is from one of our own windows.
        self.path, self.name = path, encodable(path.name)
        self.damage: str | None = None
        self.is_compressed = False
        self._progress = progress
        self._stored = 0
        head, blocks = _peek(self._read(file))
        for _ in range(_MOST_LAYERS):  # Downloads and upload tools often compress a file again.
            if head.startswith(_GZIP):
                blocks = _gunzip(blocks)
            elif is_zstd(head):
                blocks = _unzstd(blocks)
            else:
                break
            self.is_compressed = True
            head, blocks = _peek(self._until_damage(blocks))
        # Its blocks are the file's own bytes, so another process can read a part of them from there.
        self.is_verbatim = not self.is_compressed and not head.startswith(_BYTE_ORDER_MARKS)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            blocks = (text.encode() for text in codecs.iterdecode(blocks, "utf-16", "replace"))
        elif head.startswith(codecs.BOM_UTF8):
            blocks = chain([next(blocks)[3:]], blocks)
        self.head, blocks = _peek(blocks)
        self.blocks = self._within_limits(blocks)
        self.likely_size = path.stat().st_size * (limits.USUAL_EXPANSION if self.is_compressed else 1)
        if not self.is_compressed:
            limits.check_size(self.likely_size, self.likely_size)

    def _read(self, file: BinaryIO) -> Iterator[bytes]:
        while block := file.read(_BLOCK):
            self._stored += len(block)
            if self._progress:
                self._progress(len(block))
            yield block

    def _until_damage(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from blocks
        except _DamagedError as error:
            self.damage = self.damage or str(error)

    def _within_limits(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        expanded = 0
        for block in blocks:
            expanded += len(block)
            limits.check_size(expanded, self._stored)
            yield block


def is_zstd(head: bytes) -> bool:
    return head.startswith(_ZSTD) or head[1:4] == _ZSTD_SKIPPABLE


def zstd_reader(source: BinaryIO) -> zstandard.ZstdDecompressionReader:
    decompressor = zstandard.ZstdDecompressor(max_window_size=_ZSTD_WINDOW)
    return decompressor.stream_reader(source, read_across_frames=True)


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    first = b""
    for block in blocks:
        first += block
        if len(first) >= _HEAD:
            break
    return first[:_HEAD], chain([first], blocks)


def _gunzip(blocks: Iterator[bytes]) -> Iterator[bytes]:
    from isal import isal_zlib

    member = None
    for block in blocks:
        for at in range(0, len(block), _GZIP_INPUT):
            data = block[at : at + _GZIP_INPUT]
            # Between members there may be padding.
            while data := data if member else data.lstrip(b"\0"):
                member = member or isal_zlib.decompressobj(31)
                try:
                    yield member.decompress(data)  # At most 1,032 times the input.
                except isal_zlib.error as error:  # type: ignore[misc]
                    raise _DamagedError(f"its gzip data is damaged: {error}") from error
                data, member = (member.unused_data, None) if member.eof else (b"", member)
    if member:
        raise _DamagedError("its gzip data is cut off")


def _unzstd(blocks: Iterator[bytes]) -> Iterator[bytes]:
    class Source:
        def read(self, size: int) -> bytes:
            return next(filter(None, blocks), b"")

    reader = zstd_reader(Source())  # type: ignore[arg-type]
    try:
        while block := reader.read1(_BLOCK):
            yield block
    except zstandard.ZstdError as error:
        raise _DamagedError(f"its zstd data is damaged: {error}") from error
