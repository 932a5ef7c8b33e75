"""Reads and attributes everything under some paths."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tracelamp.common.errors import InputError, NotATraceError, NothingToShowError, TracelampError, UsageError
from tracelamp.common.findings import Finding, merged, some_of
from tracelamp.common.text import encodable, near_misses
from tracelamp.loading import copies, jobs, ranks
from tracelamp.loading.graphs import with_replays_joined
from tracelamp.loading.local import Executor, LocalExecutor, Paths
from tracelamp.loading.parse import Parsed
from tracelamp.loading.sharing import Deduplicator
from tracelamp.loading.sources import Discovered, Source
from tracelamp.loading.whole_runs import add_whole_runs
from tracelamp.loading.windows import Recording, Window
from tracelamp.measures.contents import Contents
from tracelamp.model.attributed import Attributed
from tracelamp.readers import dialects

# Called with the bytes read so far and the bytes in all.
Progress = Callable[[int, int], None]

# The spans of fewer sources stay in memory, which saves reading them again when a window is opened.
_SPANS_DROPPED_FROM_SOURCES = 4


def load(
    paths: Paths,
    progress: Progress | None = None,
    scheduler: str | None = None,
    step_range: str | None = None,
) -> Recording:
    if not paths:
        raise UsageError("Give at least one trace, folder or glob.")
    reading = _Reading(_executor(scheduler), paths)
    found, own = reading.found, reading.own
    for source in found.sources + found.repeats:
        source.step_range = step_range
    reading.read_all(
        progress, with_spans=scheduler is None and len(found.sources) < _SPANS_DROPPED_FROM_SOURCES
    )
    processes, findings = ranks.own_ranks(found.processes, own)
    findings += reading.findings + [finding for process in processes for finding in process.findings()]
    every = reading.foreign + [window for process in processes for window in own[process.folder]]
    every, repeated = copies.without_copies(every)
    findings += repeated + copies.said(
        {encodable(str(copy)): encodable(str(at)) for copy, at in found.copied}
    )
    windows, companions = ranks.without_companions(every)
    has_samples = any(process.samples for process in processes) and not found.unreadable
    if not (windows or has_samples or any(len(process.log) for process in processes)):
        raise _nothing_read(paths, found, reading.skipped, findings)
    foreign, other_jobs = jobs.one_job(
        [window for window in windows if not window.process.is_ours],
        were_named=all(source.named for source in found.sources),
    )
    windows = foreign + [window for window in windows if window.process.is_ours]
    if step_range is not None and not any(window.steps for window in windows):
        raise _no_such_range(step_range, windows)
    capturing = [window for window in every if window.measure(Contents).captures_graphs]
    windows = [with_replays_joined(window, capturing) for window in windows]
    if skipped := [encodable(path.name) for path, _ in reading.skipped]:
        findings.append(Finding("file-skipped", len(skipped), some_of(skipped)))
    findings += [
        Finding("file-unreadable", 1, encodable(f"{path}: {error}")) for path, error in found.unreadable
    ]
    recording = Recording(windows, [*findings, *companions, *other_jobs, *ranks.number(windows, processes)])
    add_whole_runs(recording, processes, found.processes)
    return recording


def _executor(scheduler: str | None) -> Executor:
    if scheduler is None:
        return LocalExecutor()
    from tracelamp.loading.cluster import ClusterExecutor

    return ClusterExecutor(scheduler)


class _Reading:
    def __init__(self, executor: Executor, paths: Paths) -> None:
        self.found = found = executor.discover(paths)
        self.findings = jobs.keep_one_run(found, {Path(path).expanduser() for path in paths})
        self.foreign: list[Window] = []
        self.own: dict[Path, list[Window]] = {process.folder: [] for process in found.processes}
        self.skipped: list[tuple[Path, InputError]] = []
        self._executor = executor
        self._deduplicator = Deduplicator()

    def read_all(self, progress: Progress | None, *, with_spans: bool) -> None:
        self._read(self.found.sources, progress, with_spans)
        stand_ins = self._read_copies_of_unreadable_files(with_spans)
        self.skipped += [
            (at.path, InputError("it repeats other files here."))
            for at in self.found.repeats
            if at not in stand_ins
        ]

    def _read_copies_of_unreadable_files(self, with_spans: bool) -> list[Source]:
        found, used = self.found, []
        for path, error in list(found.unreadable) if found.repeats else ():
            failed = {at.name for at, _ in found.unreadable if at.parent == path.parent}
            whole = {at.path.name for at in found.sources if at.path.parent == path.parent} - failed
            for copy in found.repeats:
                name, before = copy.path.name, len(self.foreign)
                is_its_copy = copy.path.parent == path.parent and dialects.repeats(name, [path.name])
                if is_its_copy and copy not in used and not dialects.repeats(name, whole):
                    used.append(copy)
                    self._read([replace(copy, named=False)], None, with_spans)
                if len(self.foreign) > before:
                    found.unreadable.remove((path, error))
                    self.findings.append(
                        Finding("copy-read", 1, encodable(f"{name} for {path.name}: {error}"))
                    )
                    break
        return used

    def _read(self, sources: list[Source], progress: Progress | None, with_spans: bool) -> None:
        meter = _Meter(sum(source.size for source in sources), progress)
        for outcome, source in zip(
            self._executor.read(sources, with_spans, meter.advance), sources, strict=True
        ):
            meter.finish(source)
            if isinstance(outcome, TracelampError):
                self._failed(source, outcome)
                continue
            windows = [self._window(source, at, parsed) for at, parsed in enumerate(outcome)]
            (self.own.setdefault(source.path.parent, []) if source.process else self.foreign).extend(windows)

    def _window(self, source: Source, position: int, parsed: Parsed) -> Window:
        summary, attributed = parsed
        summary.source = encodable(str(source.path))
        summary.process = replace(source.process or summary.process)
        if attributed is not None:
            return Window(**vars(summary), read_spans=lambda: attributed)
        self._deduplicator.share(summary)
        fingerprint = (summary.origin_ns, summary.measure(Contents))
        return Window(
            **vars(summary), read_spans=partial(_read_again, self._executor, source, position, fingerprint)
        )

    def _failed(self, source: Source, error: TracelampError) -> None:
        if not isinstance(error, InputError):
            raise error
        if source.named and len(self.found.sources + self.found.repeats) == 1:
            raise InputError(f"Cannot read {source.path}: {error}") from error
        (self.skipped if isinstance(error, NotATraceError) else self.found.unreadable).append(
            (source.path, error)
        )


def _read_again(
    executor: Executor, source: Source, position: int, fingerprint: tuple[int, Contents]
) -> Attributed:
    (outcome,) = executor.read([source], True, lambda count: None)
    for summary, attributed in (
        [] if isinstance(outcome, TracelampError) else outcome[position : position + 1]
    ):
        if attributed is not None and (summary.origin_ns, summary.measure(Contents)) == fingerprint:
            return attributed
    raise InputError(f"{source.path} has changed or gone since it was first read. Read it again.")


def _no_such_range(pattern: str, windows: list[Window]) -> UsageError:
    frames = [frame for window in windows for frame in window.stacks.frames]
    names = [frame.name for frame in frames if frame.kind == "annotation"]
    near = near_misses(pattern, names or [frame.name for frame in frames if frame.kind == "op"])
    hint = f"The nearest are {some_of(map(repr, near))}." if near else "The trace has none."
    return UsageError(f"--step-range {pattern!r} matches no annotation. {hint}")


def _nothing_read(
    paths: Sequence[str | os.PathLike[str]],
    found: Discovered,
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
