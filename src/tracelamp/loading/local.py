"""Reads sources on this machine: one after another, or where they are many, in a pool of processes."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol

from tracelamp.common import limits, workers
from tracelamp.loading.reduce import Outcome, reduce
from tracelamp.loading.sources import Found, Source, discover
from tracelamp.model.selection import Selection

_POOL_FROM_SOURCES = 4
_POOL_FROM_BYTES = 16 << 20
_WORKER_BYTES = 100 << 20

Paths = Sequence[str | os.PathLike[str]]


class Reader(Protocol):
    def discover(self, paths: Paths) -> Found: ...

    def read(
        self, sources: list[Source], selection: Selection | None, advance: Callable[[int], None]
    ) -> Iterator[Outcome]:
        """In order. `advance` hears of bytes read, where that is known."""


class LocalReader:
    def discover(self, paths: Paths) -> Found:
        return discover(paths)

    def read(
        self, sources: list[Source], selection: Selection | None, advance: Callable[[int], None]
    ) -> Iterator[Outcome]:
        count = _pool_size(sources)
        if count < 2:
            yield from (reduce(source, selection, advance) for source in sources)
            return
        with closing(workers.Workers(count)) as pool:
            waiting = [pool.submit(reduce, source, selection) for source in sources][::-1]
            for source in sources:
                outcome = waiting.pop().result()
                yield reduce(source, selection) if outcome is None else outcome


def _pool_size(sources: list[Source]) -> int:
    """Reading takes a little less memory than the trace has bytes."""
    sizes = [source.size * (limits.USUAL_EXPANSION if source.is_packed else 1) for source in sources]
    if len(sources) < _POOL_FROM_SOURCES or (sum(sizes) < _POOL_FROM_BYTES and not sources[0].urls):
        return 0
    return min(workers.cores(), len(sources), _free_memory() // 2 // (_WORKER_BYTES + max(sizes)))


def _free_memory() -> int:
    limits = []
    with suppress(OSError, ValueError, IndexError):
        limits.append(int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) << 10)
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits, default=8 << 30)
