"""Reads and attributes everything under some paths."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from tracelamp.common.errors import InputError, NotATraceError, NothingToShowError, TracelampError, UsageError
from tracelamp.common.findings import Finding, merged, some_of
from tracelamp.common.text import encodable
from tracelamp.loading import companions, ranks
from tracelamp.loading.local import LocalReader, Paths, Reader
from tracelamp.loading.own import OwnProcess, working_processes
from tracelamp.loading.sources import Found, Source
from tracelamp.model.history import History
from tracelamp.model.owned import Owned, Recording
from tracelamp.model.selection import Selection
from tracelamp.model.summaries import Sharing
from tracelamp.model.trace import Compilation

# Called with the bytes read so far and the bytes in all.
Progress = Callable[[int, int], None]

_SUMMARIES_FROM_SOURCES = 4


def load(
    paths: Paths,
    progress: Progress | None = None,
    selection: Selection | None = None,
    scheduler: str | None = None,
) -> Recording:
    """Where the sources are many, the parts are summaries, which hold for that selection only."""
    if not paths:
        raise UsageError("Give at least one trace, folder or glob.")
    reading = _Reading(_reader(scheduler), paths)
    is_many = scheduler is not None or len(reading.found.sources) >= _SUMMARIES_FROM_SOURCES
    reading.read_all((selection or Selection()) if is_many else None, progress)
    found, own = reading.found, reading.own
    working, findings = working_processes(found.processes, own)
    findings += [finding for process in working for finding in process.findings()]
    parts, apart = companions.set_apart(reading.foreign + [part for at in working for part in own[at.folder]])
    if not parts and not any(len(process.log) for process in working):
        raise _nothing_read(paths, found, reading.skipped, findings)
    if skipped := [encodable(path.name) for path, _ in reading.skipped]:
        findings.append(Finding("file-skipped", len(skipped), some_of(skipped)))
    findings += [
        Finding("file-unreadable", 1, encodable(f"{path}: {error}")) for path, error in found.unreadable
    ]
    promised = max((at.manifest.world_size or 0 for at in working if at.with_its_run), default=0)
    in_standby = {at.manifest.rank for at in working if at.is_in_standby and at.manifest.rank is not None}
    recording = Recording(
        parts, [*findings, *apart, *ranks.number(parts, promised, in_standby)], reading.read_again
    )
    _add_whole_runs(recording, working, promised)
    return recording


def _reader(scheduler: str | None) -> Reader:
    if scheduler is None:
        return LocalReader()
    from tracelamp.loading.cluster import ClusterReader

    return ClusterReader(scheduler)


class _Reading:
    def __init__(self, reader: Reader, paths: Paths) -> None:
        self.found = found = reader.discover(paths)
        self.foreign: list[Owned] = []
        self.own: dict[Path, list[Owned]] = {process.folder: [] for process in found.processes}
        self.skipped = [(path, InputError("it repeats other files here.")) for path in found.repeats]
        self._reader = reader
        self._origins: dict[int, tuple[Source, int]] = {}  # By the id of a summary's digest.

    def read_all(self, selection: Selection | None, progress: Progress | None) -> None:
        sources, sharing = self.found.sources, Sharing()
        meter = _Meter(sum(source.size for source in sources), progress)
        for outcome, source in zip(
            self._reader.read(sources, selection, meter.advance), sources, strict=True
        ):
            meter.finish(source)
            if isinstance(outcome, TracelampError):
                self._failed(source, outcome)
                continue
            for number, part in enumerate(outcome):
                part.trace.source = encodable(str(source.path))
                part.trace.process = replace(source.process or part.trace.process)
                if part.device_time is not None:
                    sharing.share(part)
                    self._origins[id(part.digest)] = (source, number)
            (self.own.setdefault(source.path.parent, []) if source.process else self.foreign).extend(outcome)

    def read_again(self, summary: Owned) -> Owned:
        source, number = self._origins[id(summary.digest)]
        (outcome,) = self._reader.read([source], None, lambda count: None)
        if (
            isinstance(outcome, TracelampError)
            or number >= len(outcome)
            or len(outcome[number].trace.steps) != len(summary.trace.steps)
        ):
            raise InputError(f"{source.path} has changed or gone since it was first read. Read it again.")
        part, known = outcome[number], summary.trace
        trace = replace(part.trace, source=known.source, process=known.process, steps=known.steps)
        return replace(part, trace=trace, rank=summary.rank, window=summary.window)

    def _failed(self, source: Source, error: TracelampError) -> None:
        if not isinstance(error, InputError):
            raise error
        if source.named and len(self.found.sources) == 1:
            raise InputError(f"Cannot read {source.path}: {error}") from error
        (self.skipped if isinstance(error, NotATraceError) else self.found.unreadable).append(
            (source.path, error)
        )


def _add_whole_runs(recording: Recording, processes: list[OwnProcess], promised: int) -> None:
    rank_of = {
        str(Path(part.trace.source).parent): part.rank
        for part in recording.parts
        if part.trace.process.promised
    }
    taken = {part.rank for part in recording.parts}
    unused = (rank for rank in count(promised) if rank not in taken)
    for process in processes:
        manifest = process.manifest
        rank = rank_of.get(encodable(str(process.folder)), manifest.rank)
        rank = next(unused) if rank is None else rank
        if counted := [
            Compilation(name, at.times, at.duration_ns) for name, at in manifest.compilations.items()
        ]:
            recording.compilations.setdefault(rank, []).extend(counted)
        if len(process.log):
            recording.histories.append(
                History(rank, process.log, manifest.stages, manifest.windows, manifest.slow_steps)
            )
    recording.histories.sort(key=lambda history: history.rank)


def _nothing_read(
    paths: Sequence[str | os.PathLike[str]],
    found: Found,
    skipped: list[tuple[Path, InputError]],
    findings: list[Finding],
) -> Exception:
    where = some_of(map(os.fspath, paths))
    if found.processes and not found.unreadable:
        reasons = "".join(f"\n  {finding}" for finding in merged(findings))
        return NothingToShowError(f"The run in {where} has no finished window.{reasons}")
    problems = found.unreadable + skipped
    reasons = "".join(f"\n  {path}: {error}" for path, error in problems[:5])
    more = f"\n  and {len(problems) - 5} more files" if len(problems) > 5 else ""
    return InputError(f"No trace could be read in {where}.{reasons or ' It holds no files.'}{more}")


class _Meter:
    def __init__(self, total: int, progress: Progress | None) -> None:
        self._total, self._progress = total, progress
        self._finished = self._current = 0

    def advance(self, count: int) -> None:
        self._current += count
        if self._progress:
            self._progress(self._finished + self._current, self._total)

    def finish(self, source: Source) -> None:
        self._finished, self._current = self._finished + source.size, 0
        self.advance(0)
