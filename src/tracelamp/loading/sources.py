"""Finds what to read under the paths that the user gave."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tracelamp.common import runfolder
from tracelamp.common.errors import InputError
from tracelamp.common.runfolder import Manifest
from tracelamp.loading.own import OwnProcess
from tracelamp.model.trace import Process
from tracelamp.readers.records import read_record, read_step_log

_MERGED = re.compile(r"merged-(.+?)(?:-EXTEND|-DECODE)?\.trace\.json\.gz")
_URL = re.compile(r"[a-z][a-z0-9+]+://")
_PACKED = (".gz", ".zst")
_LOG_RECORDS_IN_ALL = 2_000_000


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

    def files(self) -> list[Path]:
        return sorted(self.path.glob("[!.]*")) if self.process else [self.path]


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    processes: list[OwnProcess] = field(default_factory=list)
    repeats: list[Path] = field(default_factory=list)
    unreadable: list[tuple[Path, InputError]] = field(default_factory=list)

    def renamed(self, rename: Callable[[Path], Path]) -> "Found":
        return Found(
            [replace(source, path=rename(source.path)) for source in self.sources],
            [replace(process, folder=rename(process.folder)) for process in self.processes],
            list(map(rename, self.repeats)),
            [(rename(path), error) for path, error in self.unreadable],
        )


def is_url(path: str | os.PathLike[str]) -> bool:
    return bool(_URL.match(os.fspath(path)))


def discover(paths: Sequence[str | os.PathLike[str]]) -> Found:
    found = _discover_here([path for path in paths if not is_url(path)])
    for url in filter(is_url, paths):
        from tracelamp.loading import urls

        for name, added in vars(
            urls.discover(os.fspath(url), lambda mirror: _discover_here([mirror]))
        ).items():
            getattr(found, name).extend(added)
    return found


def _discover_here(paths: Sequence[str | os.PathLike[str]]) -> Found:
    found = Found()
    for given in paths:
        path = Path(given).expanduser()
        matches = [path] if os.path.exists(path) else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH110, PTH207
        if not matches or not os.fspath(given):
            raise InputError(f"{os.fspath(given)!r} matches no file or folder. Check the path.")
        for match in matches:
            if match.is_dir():
                _search(match, found)
            elif match.name == runfolder.MANIFEST and _is_process_folder(match.parent):
                _search(match.parent, found)
            elif not match.is_file():
                raise InputError(f"{match} is not a regular file. Save the trace to one first.")
            else:
                found.sources.append(Source(match, named=match == path))
    found.sources = list({source.path.resolve(): source for source in found.sources}.values())
    paths_found = {source.path for source in found.sources}
    found.repeats = [
        source.path
        for source in found.sources
        if _repeats_an_xspace(source.path, paths_found)
        or _repeats_a_profile(source.path, paths_found, found.processes)
    ]
    repeats = set(found.repeats)
    found.sources = [source for source in found.sources if source.path not in repeats]
    found.processes = list({process.folder.resolve(): process for process in found.processes}.values())
    for source in found.sources:
        with suppress(OSError):
            files = source.files()
            source.size = sum(file.stat().st_size for file in files)
            source.is_packed = any(at.suffix in _PACKED for at in files)
    for process in found.processes:
        process.log = read_step_log(process.folder, _LOG_RECORDS_IN_ALL // len(found.processes))
    return found


def _repeats_an_xspace(path: Path, found: set[Path]) -> bool:
    """XLA writes each XSpace again as JSON, with less in it. Reading both would count everything twice."""
    if path.name == "perfetto_trace.json.gz":
        return any(
            other.parent == path.parent and other != path and ".trace.json" in other.name for other in found
        )
    host, is_json, _ = path.name.partition(".trace.json")
    return bool(is_json) and any(path.with_name(f"{host}.xplane.pb{end}") in found for end in ("", ".gz"))


def _repeats_a_profile(path: Path, found: set[Path], processes: list[OwnProcess]) -> bool:
    """SGLang merges its ranks' files into one more. Our control app copies windows out under the same names."""
    if not path.name.endswith(".trace.json.gz"):
        return False
    if merged := _MERGED.fullmatch(path.name):
        siblings = (other.name for other in found if other.parent == path.parent and other != path)
        if any(f"{merged[1]}-TP-" in name for name in siblings):
            return True
    is_profile = bool(merged) or "-TP-" in path.name
    return is_profile and any(at.with_its_run and at.folder.parent in path.parents for at in processes)


def _search(top: Path, found: Found) -> None:
    if _is_process_folder(top.absolute().parent) and (top / runfolder.WINDOW_RECORD).exists():
        _add_process(top.absolute().parent, found, with_its_run=False, only=top.absolute().name)
        return
    for folder, names in _walk(top, found):
        if _is_process_folder(folder):
            _add_process(folder, found, with_its_run=folder != top)
        else:
            files = (folder / name for name in names if name != runfolder.REPORT_PAGE)
            found.sources += [Source(path, named=False) for path in files if path.is_file()]


def _walk(top: Path, found: Found) -> Iterator[tuple[Path, list[str]]]:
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


def _add_process(folder: Path, found: Found, *, with_its_run: bool, only: str | None = None) -> None:
    path = folder / runfolder.MANIFEST
    try:
        version = read_record(path, dict).get("tracelamp_format")
        if isinstance(version, int) and version > runfolder.FORMAT:
            raise InputError(f"it has format {version}, from a later release. Upgrade tracelamp.")
        process = OwnProcess(folder, read_record(path, Manifest), with_its_run)
    except InputError as error:
        found.unreadable.append((folder, error))
        return
    found.processes.append(process)
    found.sources += [
        Source(folder / Path(entry.folder).name, named=False, process=process.identity)
        for entry in process.manifest.windows
        if only in (None, entry.folder)
    ]
