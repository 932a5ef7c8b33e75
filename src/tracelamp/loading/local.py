"""Reads sources on this machine: one after another, or where they are many, in a pool of processes."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol

from tracelamp import workers
from tracelamp.common import limits
from tracelamp.loading.discovery import discover
from tracelamp.loading.parse import Outcome, parse
from tracelamp.loading.sources import Discovered, Source

_POOL_FROM_SOURCES = 4
_POOL_FROM_BYTES = 16 << 20
_WORKER_BYTES = 100 << 20

Paths = Sequence[str | os.PathLike[str]]


class Executor(Protocol):
    def discover(self, paths: Paths) -> Discovered: ...

    def read(
        self, sources: list[Source], with_spans: bool, advance: Callable[[int], None]
    ) -> Iterator[Outcome]:
        """In order. `advance` hears of bytes read, where that is known."""


class LocalExecutor:
    def discover(self, paths: Paths) -> Discovered:
        return discover(paths)

    def read(
        self, sources: list[Source], with_spans: bool, advance: Callable[[int], None]
    ) -> Iterator[Outcome]:
        count = _pool_size(sources)
        if count < 2:
            yield from (parse(source, with_spans, advance) for source in sources)
            return
        with closing(workers.Workers(count)) as pool:
            waiting = [pool.submit(parse, source, with_spans) for source in sources][::-1]
            while waiting:
                try:
                    yield waiting.pop().result()
                except workers.WorkerKilledError as error:
                    yield error


def _pool_size(sources: list[Source]) -> int:
    """Reading takes a little less memory than the trace has bytes."""
    sizes = [source.size * (limits.USUAL_EXPANSION if source.is_packed else 1) for source in sources]
    if len(sources) < _POOL_FROM_SOURCES or (sum(sizes) < _POOL_FROM_BYTES and not sources[0].urls):
        return 0
    return min(workers.cores(), len(sources), _free_memory() // 2 // (_WORKER_BYTES + max(sizes)))


def _free_memory() -> int:
    import psutil

    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # psutil sees the machine, and not a container's limit.
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return int(free)
