"""Finds the traces and run folders under some paths of this machine."""

import glob
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tracelamp.common import runfolder
from tracelamp.common.debug import log_fault
from tracelamp.common.errors import InputError
from tracelamp.common.runfolder import ExitRecord, Manifest
from tracelamp.loading import unpacking
from tracelamp.loading.own import OwnProcess
from tracelamp.model.trace import Process
from tracelamp.readers import dialects
from tracelamp.readers.dialects import sglang
from tracelamp.readers.records import read_if_there, read_memory_log, read_record, read_step_log

_PACKED = (".gz", ".zst")
_LOG_RECORDS_IN_ALL = 2_000_000
_SAMPLE_BYTES_IN_ALL = 32 << 20


@dataclass
class Source:
    """A foreign trace file, or one of our windows."""

    path: Path
    named: bool  # The user named this very file.
    process: Process | None = None  # For one of our windows.
    size: int = 0
    is_packed: bool = False
    urls: list[str] = field(default_factory=list)  # Of its files, where they are not on this machine.
    # Those of a cluster that have it on a disk of their own.
    workers: list[str] = field(default_factory=list)
    step_range: str | None = None  # A pattern for the annotations that are its steps.
    unpacked: Path | None = None  # Where it lies for now, if it came from an archive or a pipe.

    def files(self) -> list[Path]:
        return sorted(self.path.glob("[!.]*")) if self.process else [self.path]


@dataclass
class Discovered:
    sources: list[Source] = field(default_factory=list)
    processes: list[OwnProcess] = field(default_factory=list)
    repeats: list[Source] = field(default_factory=list)
    unreadable: list[tuple[Path, InputError]] = field(default_factory=list)
    copied: list[tuple[Path, Path]] = field(default_factory=list)  # Processes' folders: a copy, its original.

    def renamed(self, rename: Callable[[Path], Path]) -> "Discovered":
        return Discovered(
            [replace(source, path=rename(source.path)) for source in self.sources],
            [replace(process, folder=rename(process.folder)) for process in self.processes],
            [replace(source, path=rename(source.path)) for source in self.repeats],
            [(rename(path), error) for path, error in self.unreadable],
            [(rename(copy), rename(original)) for copy, original in self.copied],
        )


def search(paths: Sequence[str | os.PathLike[str]]) -> Discovered:
    found = Discovered()
    shown_as: dict[Path, Path] = {}
    for given in paths:
        path = Path(given).expanduser()
        matches = [path] if os.path.exists(path) or given == unpacking.STDIN else _matches(path)  # noqa: PTH110
        if not matches or not os.fspath(given):
            raise InputError(f"{os.fspath(given)!r} matches no file or folder. Check the path.")
        for match in matches:
            named = match == path
            if unpacked := unpacking.unpack(match, is_stdin=given == unpacking.STDIN, named=named):
                shown_as[unpacked.path], match = unpacked.shown, unpacked.path
                found.unreadable += [(match, unpacked.damage)] if unpacked.damage else []
            if match.is_dir():
                _search_folder(match, found)
            elif match.name == runfolder.MANIFEST and _is_process_folder(match.parent):
                _search_folder(match.parent, found)
            elif match.is_file():
                found.sources.append(Source(match, named))
            elif named:
                raise InputError(f"{match} is no file, folder or pipe. Give a trace.")
    found.sources = list({source.path.resolve(): source for source in found.sources}.values())
    found.processes = list({process.folder.resolve(): process for process in found.processes}.values())
    _drop_copied_processes(found)
    for source in found.sources:
        with suppress(OSError):
            files = source.files()
            source.size = sum(file.stat().st_size for file in files)
            source.is_packed = any(at.suffix in _PACKED for at in files)
    repeats = set(_repeats(found))
    found.repeats = [source for source in found.sources if source.path in repeats]
    found.sources = [source for source in found.sources if source.path not in repeats]
    _read_logs(found.processes)
    return _under_given_names(found, shown_as) if shown_as else found


def _matches(pattern: Path) -> list[Path]:
    """A part of the pattern that names something as it stands, as `my run [1]` may, is taken as that name."""
    found = [Path()]
    for at, part in enumerate(pattern.parts, 1):
        is_last = at == len(pattern.parts)
        found = [
            folder / name
            for folder in found
            if os.path.isdir(folder)  # noqa: PTH112
            for name in (
                [part]
                if os.path.lexists(folder / part)
                else [""] * (part == "**" and not is_last) + glob.glob(part, root_dir=folder, recursive=True)  # noqa: PTH207
            )
        ]
    return sorted(set(found))


def _under_given_names(found: Discovered, shown_as: dict[Path, Path]) -> Discovered:
    def shown(path: Path) -> Path:
        top = next((at for at in (path, *path.parents) if at in shown_as), None)
        return path if top is None else shown_as[top] / path.relative_to(top)

    for source in found.sources + found.repeats:
        source.unpacked = source.path if shown(source.path) != source.path else None
    return found.renamed(shown)


def _drop_copied_processes(found: Discovered) -> None:
    """Of a run folder and its copy, the one that was taken later has more."""
    originals: dict[object, list[OwnProcess]] = {}
    for process in sorted(found.processes, key=_completeness):
        manifest = process.manifest
        identity = (manifest.host, manifest.pid, manifest.started_ns, manifest.rank)
        # Each capture from a process has a folder too, with some of its windows.
        known, windows = originals.setdefault(identity, []), {entry.folder for entry in manifest.windows}
        holders = (at for at in known if windows <= {entry.folder for entry in at.manifest.windows})
        if original := next(holders, None):
            found.copied.append((process.folder, original.folder))
        else:
            known.append(process)
    copies = {copy for copy, _ in found.copied}
    found.processes = [process for process in found.processes if process.folder not in copies]
    found.sources = [at for at in found.sources if not (at.process and at.path.parent in copies)]


def _completeness(process: OwnProcess) -> tuple[int, ...]:
    manifest = process.manifest
    return -len(manifest.windows), not manifest.ended_ns, -manifest.steps_seen, len(str(process.folder))


def _read_logs(processes: list[OwnProcess]) -> None:
    room = _SAMPLE_BYTES_IN_ALL
    for process in sorted(processes, key=lambda at: (at.manifest.rank is None, at.manifest.rank)):
        folder, most = process.folder, _LOG_RECORDS_IN_ALL // len(processes)
        process.log, process.memory_log = read_step_log(folder, most), read_memory_log(folder, most)
        process.samples = read_if_there(folder / runfolder.SAMPLES) if room > 0 else None
        room -= len(process.samples or b"")
        process.write_error = runfolder.write_error(folder)
        with suppress(InputError):
            process.status = read_record(folder / runfolder.EXIT_RECORD, ExitRecord).status


def _repeats(found: Discovered) -> list[Path]:
    """The files that only repeat others. Reading both would count everything twice."""
    names_in: dict[Path, set[str]] = {}
    for source in found.sources:
        names_in.setdefault(source.path.parent, set()).add(source.path.name)
    runs = {process.folder.parent for process in found.processes if process.with_its_run}
    return [
        path
        for path in (source.path for source in found.sources)
        if dialects.repeats(path.name, names_in[path.parent])
        # Our control app copies a run's windows out under the names that SGLang would give them.
        or (sglang.is_profile(path.name) and not runs.isdisjoint(path.parents))
    ]


def _search_folder(top: Path, found: Discovered) -> None:
    if _is_process_folder(top.absolute().parent) and (top / runfolder.WINDOW_RECORD).exists():
        _add_process(top.absolute().parent, found, with_its_run=False, only=top.absolute().name)
        return
    for folder, names in _walk(top, found):
        if _is_process_folder(folder):
            _add_process(folder, found, with_its_run=folder != top)
        else:
            files = (folder / name for name in names if name != runfolder.REPORT_PAGE)
            found.sources += [Source(path, named=False) for path in files if path.is_file()]


def _walk(top: Path, found: Discovered) -> Iterator[tuple[Path, list[str]]]:
    def unreadable(error: OSError) -> None:
        found.unreadable.append(
            (Path(error.filename), InputError(f"{error.strerror}. Check its permissions."))
        )

    seen = set()
    for folder, subfolders, names in os.walk(top, onerror=unreadable, followlinks=True):
        real = os.path.realpath(folder)
        descend = real not in seen and not _is_process_folder(Path(folder))
        subfolders[:] = sorted(name for name in subfolders if descend and not name.startswith("."))
        if real not in seen:
            seen.add(real)
            yield Path(folder), sorted(name for name in names if not name.startswith("."))


def _is_process_folder(folder: Path) -> bool:
    try:
        with (folder / runfolder.MANIFEST).open("rb") as file:
            if b'"tracelamp_format"' in file.read(1 << 16):
                return True
    except OSError:
        pass
    return any(folder.glob(f"window-*/{runfolder.WINDOW_RECORD}"))


def _add_process(folder: Path, found: Discovered, *, with_its_run: bool, only: str | None = None) -> None:
    path = folder / runfolder.MANIFEST
    try:
        version = read_record(path, dict).get("tracelamp_format")
        if isinstance(version, int) and version > runfolder.FORMAT:
            raise InputError(f"it has format {version}, from a later release. Upgrade tracelamp.")
        process = OwnProcess(folder, read_record(path, Manifest), with_its_run)
    except InputError as error:
        log_fault(f"reading {path} failed")
        found.unreadable.append((folder, error))
        return
    found.processes.append(process)
    found.sources += [
        Source(folder / Path(entry.folder).name, named=False, process=process.identity)
        for entry in process.manifest.windows
        if only in (None, entry.folder)
    ]
