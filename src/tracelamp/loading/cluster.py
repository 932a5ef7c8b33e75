"""Reads sources on a Dask cluster. Only summaries come back."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from tracelamp import workers
from tracelamp._version import __version__
from tracelamp.common.debug import log_fault
from tracelamp.common.errors import InputError, TracelampError, UsageError
from tracelamp.common.extras import needs_extra
from tracelamp.loading.discovery import discover, is_url
from tracelamp.loading.local import Paths
from tracelamp.loading.parse import Outcome, parse
from tracelamp.loading.sources import Discovered, Source

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 120
_TASKS_AHEAD = 2000


class ClusterExecutor:
    def __init__(self, address: str) -> None:
        self._address = address

    def discover(self, paths: Paths) -> Discovered:
        """Paths that this machine lacks are looked for on each worker's own disk."""
        try:
            here = discover(paths)
        except InputError:
            if any(map(is_url, paths)):
                raise
            with self._client() as client:
                by_worker = client.run(_discover, [os.fspath(Path(path).absolute()) for path in paths])
            if not any(by_worker.values()):
                raise
            return _united({worker: found for worker, found in sorted(by_worker.items()) if found})
        if any(source.unpacked for source in here.sources):
            raise UsageError(
                "A cluster's workers cannot read an archive or a pipe of this machine. Unpack it where they can "
                "see it, or leave out --scheduler."
            )
        return here

    def read(
        self, sources: list[Source], with_spans: bool, advance: Callable[[int], None]
    ) -> Iterator[Outcome]:
        with self._client() as client:
            for first in range(0, len(sources), _TASKS_AHEAD):
                waiting = [
                    client.submit(
                        _parse,
                        replace(source, path=source.path.absolute()),
                        with_spans,
                        pure=False,
                        workers=source.workers or None,
                        allow_other_workers=bool(source.workers),
                    )
                    for source in sources[first : first + _TASKS_AHEAD]
                ][::-1]
                while waiting:
                    yield self._result(client, waiting.pop())

    def _result(self, client: Any, task: Any) -> Outcome:
        from distributed import KilledWorker

        while True:
            try:
                outcome: Outcome = task.result(timeout=_WORKER_SECONDS)
            except KilledWorker:
                return InputError("every worker that tried to read it died. Give them more memory.")
            except TimeoutError:
                self._require_workers(client)
            except Exception as error:
                if client.status != "running" or task.status in ("cancelled", "lost"):
                    raise TracelampError(
                        f"The scheduler at {self._address} went away. Start it again."
                    ) from error
                log_fault("a worker failed")
                return InputError(f"a worker could not read it ({type(error).__name__}: {error}).")
            else:
                return outcome

    @contextmanager
    def _client(self) -> Iterator[Any]:
        try:
            from distributed import Client
        except ImportError as error:
            raise UsageError(needs_extra("--scheduler", "cluster")) from error
        where = {"scheduler_file" if self._address.endswith(".json") else "address": self._address}
        if "scheduler_file" in where and not Path(self._address).exists():
            raise UsageError(
                f"There is no scheduler file {self._address}. Start dask scheduler with it first."
            )
        try:
            client = Client(**where, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise TracelampError(
                f"No Dask scheduler answers at {self._address} ({error}). Start one with dask scheduler."
            ) from error
        with client:
            self._require_workers(client)
            versions = client.run(metadata.version, "tracelamp", on_error="return")
            if others := [
                worker
                for worker, version in versions.items()
                if version != __version__ and not isinstance(version, OSError)
            ]:
                raise TracelampError(
                    f"The worker {others[0]} lacks tracelamp {__version__}. Install the same release there."
                )
            yield client

    def _require_workers(self, client: Any) -> None:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError as error:
            raise TracelampError(
                f"The scheduler at {self._address} has no workers. Start some with dask worker."
            ) from error


def _parse(source: Source, with_spans: bool) -> Outcome:
    workers.is_worker = True
    try:
        return parse(source, with_spans)
    except Exception as error:  # Dask never finishes a task whose exception it cannot pickle.
        log_fault(f"reading {source.path} failed")
        return InputError(f"a worker could not read it ({type(error).__name__}: {error}).")


def _discover(paths: list[str]) -> Discovered | None:
    try:
        return discover(paths)
    except InputError:
        return None


def _united(by_worker: dict[str, Discovered]) -> Discovered:
    """Workers that share a disk find the same files."""

    def once(listed: Callable[[Discovered], list[Source]]) -> list[Source]:
        sources: dict[tuple[Path, int], Source] = {}
        for worker, found in by_worker.items():
            for source in listed(found):
                sources.setdefault((source.path, source.size), source).workers.append(worker)
        return [sources[key] for key in sorted(sources)]

    every = by_worker.values()
    return Discovered(
        once(lambda found: found.sources),
        list({process.folder: process for found in every for process in found.processes}.values()),
        once(lambda found: found.repeats),
        list({path: (path, error) for found in every for path, error in found.unreadable}.values()),
    )
