"""Streams a Chrome trace's JSON as decoded chunks, and collects the metadata around its events."""

import re
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from isal.isal_zlib import crc32

from tracelamp.common import limits
from tracelamp.common.errors import InputError, NotATraceError
from tracelamp.common.findings import Finding, some_of
from tracelamp.readers import other_files
from tracelamp.readers.chrome.chunks import Chunk, decode_chunk
from tracelamp.readers.chrome.events import DECODE_ERRORS
from tracelamp.readers.chrome.repair import BrokenError, IncompleteError, repair
from tracelamp.readers.chrome.salvage import BOUNDARY
from tracelamp.readers.streams import Stream
from tracelamp.workers import Workers, cores

CHUNK_BYTES = 2 << 20
PARALLEL_FROM_BYTES = 32 << 20  # Below this, starting workers takes longer than they save.

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_TRACE_KEY = re.compile(rb'"(?:schemaVersion|traceEvents|distributedInfo|deviceProperties)"')
_BOUNDARY_SEARCHED = 4096
_MOST_WORKERS = 8
_CHUNKS_AHEAD_PER_WORKER = 2

_Piece = tuple[bytes, bool, bool]


class Document:
    """`metadata` and `findings` are complete once `chunks` has been read to its end."""

    def __init__(self, stream: Stream) -> None:
        self.metadata: dict[str, Any] = {}
        self.findings: list[Finding] = []
        self._stream = stream
        self._repairs: Counter[str] = Counter()

    def chunks(self) -> Iterator[Chunk]:
        header, blocks = self._split_header()
        pending: list[bytes] = []  # An event that spans pieces, or what follows the list.
        ended, dropped, tried_at, is_first = False, 0, 0, True
        for (data, _, is_last), chunk in self._decoded(_pieces(blocks), header):
            if pending or ended:
                pending.append(data)
                size = sum(map(len, pending))
                if size > limits.EVENT_BYTES + 2 * CHUNK_BYTES and ended:
                    break
                # Trying again only when the size has doubled keeps this linear.
                if ended or (size < min(2 * tried_at, limits.EVENT_BYTES) and not is_last):
                    continue
                data, chunk = b"".join(pending), None
            chunk = chunk or decode_chunk(data, is_first, is_last)
            pending, tried_at = [chunk.rest] if chunk.rest else [], len(chunk.rest)
            ended, dropped = chunk.list_ended, dropped + chunk.dropped
            is_first = is_first and not chunk.event_count
            if tried_at > limits.EVENT_BYTES and not ended:
                raise limits.event_too_large()
            self._repairs.update(chunk.repairs)
            yield chunk
        self._finish(header, b"".join(pending) if ended else None, dropped)

    def _split_header(self) -> tuple[bytes | None, Iterator[bytes]]:
        """The text up to the list of events (None for a bare list), and the blocks from inside it."""
        text = b""
        for block in self._stream.blocks:
            searched, text = len(text), text + block
            if text.lstrip().startswith(b"["):
                return None, chain([text.lstrip()[1:]], self._stream.blocks)
            if match := _EVENTS_KEY.search(text, max(searched - _BOUNDARY_SEARCHED, 0)):
                return text[: match.end()], chain([text[match.end() :]], self._stream.blocks)
            if len(text) > limits.EVENT_BYTES:
                break
        if len(text) > limits.EVENT_BYTES:
            if _TRACE_KEY.search(text) or other_files.is_named_as_a_trace(self._stream.path):
                raise limits.event_too_large()
            raise NotATraceError(
                f'it is JSON with no "traceEvents" list within the limit of {limits.EVENT_BYTES >> 20} MB of '
                "metadata. If it is a trace, remove the metadata before its events."
            )
        if b'"schemaVersion"' in text[:1000] or b'"traceEvents"' in text or self._stream.damage:
            raise InputError(
                "it ends, or is damaged, before its first event. Copy it again, or record again."
            )
        raise NotATraceError(
            'it is JSON with no "traceEvents" list. Give the trace that the profiler exported.'
        )

    def _decoded(
        self, pieces: Iterator[_Piece], header: bytes | None
    ) -> Iterator[tuple[_Piece, Chunk | None]]:
        """Each piece, with a worker's decoding of it on the guess that it begins between events."""
        count = min(cores(), _MOST_WORKERS) if self._stream.likely_size >= PARALLEL_FROM_BYTES else 0
        if not count:
            yield from ((piece, None) for piece in pieces)
            return
        ahead: deque[tuple[_Piece, Future[Chunk | None]]] = deque()
        path, offset = self._stream.path.absolute(), len(header or b"")
        with closing(Workers(count)) as workers:
            for piece in pieces:
                data, *edges = piece
                # Reading it from the file again takes a worker less time than receiving it through a pipe.
                sent = (
                    _Part(path, offset, len(data), crc32(data))
                    if header and self._stream.is_verbatim
                    else data
                )
                offset += len(data)
                ahead.append((piece, workers.submit(_decode_on_a_guess, sent, *edges)))
                while (
                    sum(len(waiting[0]) for waiting, _ in ahead)
                    > count * _CHUNKS_AHEAD_PER_WORKER * CHUNK_BYTES
                ):
                    oldest, decoding = ahead.popleft()
                    yield oldest, decoding.result()
            for oldest, decoding in ahead:
                yield oldest, decoding.result()

    def _finish(self, header: bytes | None, tail: bytes | None, dropped: int) -> None:
        name = self._stream.name
        damage = self._stream.damage or ("its list of events does not end" if tail is None else None)
        if tail and (_EVENTS_KEY.search(tail) or re.search(rb'"ph"\s*:', tail)):
            damage = "more events follow the end of the trace; keep each trace in a file of its own"
        if header is not None:
            self._read_metadata(header, tail if damage is None else tail or b"}")
        if damage:
            self.findings.append(Finding("truncated", 1, f"{name}: {damage}"))
        if dropped:
            self.findings.append(Finding("events-dropped", dropped, name))
        if self._repairs:
            self.findings.append(
                Finding("json-repaired", self._repairs.total(), some_of(sorted(self._repairs)))
            )

    def _read_metadata(self, header: bytes, tail: bytes | None) -> None:
        for text in (header + b"]" + (tail or b""), header + b"]}", b'{"":0' + (tail or b"")):
            try:
                self.metadata = msgspec.json.decode(text, type=dict[str, Any])
                return
            except DECODE_ERRORS:
                self._repairs["metadata"] = 1
            try:
                self.metadata = msgspec.json.decode(repair(text, 0).json, type=dict[str, Any])
                return
            except (IncompleteError, BrokenError, *DECODE_ERRORS):
                continue


class _Part(NamedTuple):
    path: Path
    offset: int
    size: int
    checksum: int

    def read(self) -> bytes | None:
        """None where the file has changed meanwhile."""
        with self.path.open("rb", buffering=0) as file:
            file.seek(self.offset)
            data = file.read(self.size)
        return data if crc32(data) == self.checksum else None


def _decode_on_a_guess(sent: bytes | _Part, is_first: bool, is_last: bool) -> Chunk | None:
    """None leaves the piece to the driver. A broken limit may only mean that it does not begin between events."""
    try:
        data = sent.read() if isinstance(sent, _Part) else sent
        return None if data is None else decode_chunk(data, is_first, is_last)
    except (limits.LimitError, OSError):
        return None


def _pieces(blocks: Iterator[bytes]) -> Iterator[_Piece]:
    """Cuts the text after likely boundaries. Yields each piece, whether it is the first, and the last."""
    held: list[bytes | memoryview] = []
    held_bytes, is_first = 0, True
    for block in blocks:
        at = 0
        while boundary := BOUNDARY.search(block, at + max(CHUNK_BYTES - held_bytes, 0)):
            yield b"".join([*held, memoryview(block)[at : boundary.end()]]), is_first, False
            held, held_bytes, is_first, at = [], 0, False, boundary.end()
        held.append(memoryview(block)[at:])
        held_bytes += len(block) - at
        if held_bytes > limits.EVENT_BYTES + CHUNK_BYTES:
            # No commas between events, or one huge event. Decoding will tell.
            yield b"".join(held), is_first, False
            held, held_bytes, is_first = [], 0, False
    # The last piece always takes the slow path, so it is kept short.
    text = b"".join(held)
    found = (
        BOUNDARY.search(text, max(len(text) - size, 0)) for size in (_BOUNDARY_SEARCHED, 1 << 16, 1 << 18)
    )
    if boundary := next(filter(None, found), None):
        yield text[: boundary.end()], is_first, False
        text, is_first = text[boundary.end() :], False
    yield text, is_first, True
