"""Reads and attributes everything under some paths."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from tracelamp.common.errors import InputError, NotATraceError, NothingToShowError, UsageError
from tracelamp.common.findings import Finding, merged, some_of
from tracelamp.common.runfolder import STEP_LOG
from tracelamp.common.text import encodable
from tracelamp.loading import cache, companions, ranks
from tracelamp.loading.sources import Found, OwnProcess, Source, discover
from tracelamp.model.history import History
from tracelamp.model.owned import Owned, Recording
from tracelamp.model.trace import Compilation, Kind
from tracelamp.readers.records import read_step_log

# Called with the bytes read so far and the bytes in all.
Progress = Callable[[int, int], None]


def load(paths: Sequence[str | os.PathLike[str]], progress: Progress | None = None) -> Recording:
    if not paths:
        raise UsageError("Give at least one trace, folder or glob.")
    found = discover(paths)
    meter = _Meter(found.sources, progress)
    foreign: list[Owned] = []
    own: dict[Path, list[Owned]] = {process.folder: [] for process in found.processes}
    skipped = [(path, InputError("it repeats other files here.")) for path in found.repeats]
    for source in found.sources:
        try:
            parts = _read(source, meter.advance)
        except InputError as error:
            # A shell expands a glob before we see it, so among several files one may be a stray.
            if source.named and (len(found.sources) == 1 or not isinstance(error, NotATraceError)):
                raise InputError(f"Cannot read {source.path}: {error}") from error
            (skipped if isinstance(error, NotATraceError) else found.unreadable).append((source.path, error))
        else:
            (own.setdefault(source.owner.folder, []) if source.owner else foreign).extend(parts)
        meter.finish(source)

    working, findings = _working_processes(found.processes, own)
    parts = foreign + [part for process in working for part in own[process.folder]]
    findings += [finding for process in working for finding in process.findings()]
    parts, apart = companions.set_apart(parts)
    findings += apart
    logs = {process.folder: read_step_log(process.folder) for process in working}
    if not parts and not any(map(len, logs.values())):
        raise _nothing_read(paths, found, skipped, findings)
    if skipped:
        findings.append(
            Finding("file-skipped", len(skipped), some_of(encodable(path.name) for path, _ in skipped))
        )
    findings += [
        Finding("file-unreadable", 1, encodable(f"{path}: {error}")) for path, error in found.unreadable
    ]
    promised = max((at.manifest.world_size or 0 for at in working if at.with_its_run), default=0)
    in_standby = {at.manifest.rank for at in working if at.is_in_standby and at.manifest.rank is not None}
    recording = Recording(parts, findings + ranks.number(parts, promised, in_standby))
    taken = {part.rank for part in parts}
    by_source = {part.trace.source: part for part in parts}
    by_folder = {
        folder: [by_source[at.trace.source] for at in read if at.trace.source in by_source]
        for folder, read in own.items()
    }
    unused = (rank for rank in count(promised) if rank not in taken)
    for process in working:
        manifest, windows = process.manifest, by_folder.get(process.folder)
        rank = windows[0].rank if windows else next(unused) if manifest.rank is None else manifest.rank
        counted = [Compilation(name, at.times, at.duration_ns) for name, at in manifest.compilations.items()]
        if counted:
            recording.compilations.setdefault(rank, []).extend(counted)
        if len(log := logs[process.folder]):
            recording.histories.append(
                History(rank, log, manifest.stages, manifest.windows, manifest.slow_steps)
            )
    recording.histories.sort(key=lambda history: history.rank)
    return recording


def _read(source: Source, advance: Callable[[int], None]) -> list[Owned]:
    entry = cache.entry_for(source.files())
    parts = cache.read(entry) if entry else None
    if parts is None:
        parts = _parse(source, advance)
        if entry and entry == cache.entry_for(source.files()):  # Or it was still being written.
            cache.write(entry, parts)
    for part in parts:
        part.trace.source = encodable(str(source.path))
        if source.owner:
            part.trace.process = replace(source.owner.identity)
    return parts


def _parse(source: Source, advance: Callable[[int], None]) -> list[Owned]:
    from tracelamp.attribution.attribute import attribute
    from tracelamp.readers import registry, windows

    try:
        if source.owner:
            drafts = [windows.read_window(source.path, source.owner.identity, advance)]
        else:
            drafts = registry.read_file(source.path, advance)
        return [attribute(draft.finish()) for draft in drafts]
    except MemoryError as error:
        raise InputError("there is not enough memory to read it. Record fewer steps.") from error


def _working_processes(
    processes: list[OwnProcess], parts: dict[Path, list[Owned]]
) -> tuple[list[OwnProcess], list[Finding]]:
    """Launchers and helpers are Python processes too, but they are not ranks."""

    def standing(process: OwnProcess) -> int:
        manifest = process.manifest
        has_ops = any((part.trace.spans.kind == Kind.OP).any() for part in parts[process.folder])
        has_steps = (
            manifest.steps_seen or manifest.state == "recording" or (process.folder / STEP_LOG).exists()
        )
        if (has_steps and manifest.step_source != "module") or (
            manifest.rank is not None and (has_ops or has_steps)
        ):
            return 3
        if has_steps:  # Preprocessing workers call modules too.
            return 2
        return int(has_ops)

    standings = [standing(process) for process in processes]
    best_in_run: dict[Path, int] = {}
    for process, level in zip(processes, standings, strict=True):
        best_in_run[process.folder.parent] = max(level, best_in_run.get(process.folder.parent, 0))
    working, findings = [], []
    for process, level in zip(processes, standings, strict=True):
        if level == best_in_run[process.folder.parent]:
            working.append(process)
        elif level:
            findings.append(Finding("process-left-out", 1, encodable(process.folder.name)))
    return working, findings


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
    def __init__(self, sources: list[Source], progress: Progress | None) -> None:
        self._progress = progress
        self._sizes = {source.path: _size(source) for source in sources} if progress else {}
        self._total = sum(self._sizes.values())
        self._finished = self._current = 0

    def advance(self, count: int) -> None:
        self._current += count
        if self._progress:
            self._progress(self._finished + self._current, self._total)

    def finish(self, source: Source) -> None:
        self._finished, self._current = self._finished + self._sizes.get(source.path, 0), 0
        self.advance(0)


def _size(source: Source) -> int:
    with suppress(OSError):
        return sum(path.stat().st_size for path in source.files())
    return 0
