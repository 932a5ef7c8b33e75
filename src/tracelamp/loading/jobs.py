"""Tells apart the traces of different jobs, which must not be added up as the ranks or windows of one."""

from pathlib import Path

from tracelamp.common.findings import Finding, some_of
from tracelamp.common.runfolder import Manifest
from tracelamp.common.text import encodable
from tracelamp.loading.sources import Discovered
from tracelamp.loading.windows import Window
from tracelamp.measures.contents import Contents

_UNIX_TIME_FROM_NS = 10**18  # Other clocks count from a boot or a trace's start, and cannot be compared.
_FAR_APART_NS = 600 * 10**9


def one_job(windows: list[Window], *, were_named: bool) -> tuple[list[Window], list[Finding]]:
    """The windows of the job with the most, or of the latest. Files that the user named one by one all stay."""
    jobs: list[_Job] = []
    for window in sorted(windows, key=lambda window: window.origin_ns):
        job = next((job for job in jobs if job.could_hold(window)), None)
        if job is None:
            jobs.append(job := _Job())
        job.add(window)
    if len(jobs) < 2:
        return windows, []
    chosen = max(reversed(jobs), key=lambda job: len(job.windows))
    others = some_of(Path(at.source).name for job in jobs if job is not chosen for at in job.windows)
    if were_named:
        return windows, [
            Finding(
                "several-jobs", len(jobs), f"all were read, as they were named; {others} is not like the rest"
            )
        ]
    kept = set(map(id, chosen.windows))
    said = f"read: {some_of(Path(at.source).name for at in chosen.windows)}; left out: {others}"
    return [window for window in windows if id(window) in kept], [Finding("several-jobs", len(jobs), said)]


def keep_one_run(found: Discovered, given: set[Path]) -> list[Finding]:
    """Of our own run folders, drops all but the latest job's, unless the user named each."""
    by_folder: dict[Path, list[Manifest]] = {}
    for process in sorted(found.processes, key=lambda process: process.manifest.started_ns):
        by_folder.setdefault(process.folder.parent, []).append(process.manifest)
    jobs: list[_OwnJob] = []
    for folder, manifests in by_folder.items():
        job = next((job for job in reversed(jobs) if job.could_hold(manifests)), None)
        if job is None:
            jobs.append(job := _OwnJob())
        job.add(folder, manifests)
    if len(jobs) < 2:
        return []
    others = {folder for job in jobs[:-1] for folder in job.folders}
    latest, earlier = (
        some_of(encodable(str(at)) for at in sorted(side)) for side in (jobs[-1].folders, others)
    )
    if all(not given.isdisjoint({at.folder, at.folder.parent}) for at in found.processes):
        return [
            Finding(
                "several-jobs",
                len(jobs),
                f"all were read, as they were named; {earlier} is not of {latest}'s",
            )
        ]
    found.processes = [process for process in found.processes if process.folder.parent not in others]
    found.sources = [
        at for at in found.sources if (at.path.parent.parent if at.process else at.path.parent) not in others
    ]
    return [Finding("several-jobs", len(jobs), f"read: {latest}; left out: {earlier}")]


class _OwnJob:
    def __init__(self) -> None:
        self.folders: list[Path] = []
        self._processes: set[tuple[str, int, int]] = set()
        self._ranks: set[int | None] = set()
        self._kin: set[tuple[object, ...]] = set()
        self._last_ns = 0

    def add(self, folder: Path, manifests: list[Manifest]) -> None:
        self.folders.append(folder)
        self._processes.update((at.host, at.pid, at.started_ns) for at in manifests)
        self._ranks.update(at.rank for at in manifests)
        self._kin.update(map(_kin, manifests))
        self._last_ns = max(
            self._last_ns, *(at.ended_ns or at.started_ns + _FAR_APART_NS for at in manifests)
        )

    def could_hold(self, manifests: list[Manifest]) -> bool:
        """A job may have a folder for each capture, for each host's ranks, or for each process."""
        if any((at.host, at.pid, at.started_ns) in self._processes for at in manifests):
            return True
        ranked = [at for at in manifests if at.rank is not None]
        is_kin = not self._kin.isdisjoint(map(_kin, ranked or manifests))
        if ranked:
            return is_kin and self._ranks.isdisjoint(at.rank for at in ranked)
        return is_kin and manifests[0].started_ns < self._last_ns


def _kin(manifest: Manifest) -> tuple[object, ...]:
    """What the processes of one job share."""
    if manifest.rank is not None:
        return (manifest.world_size,)
    return manifest.host, manifest.launcher or manifest.parent_pid


class _Job:
    def __init__(self) -> None:
        self.windows: list[Window] = []
        self._world_size: int | None = None
        self._processes: set[tuple[str, str]] = set()
        self._last_ns = 0

    def add(self, window: Window) -> None:
        self.windows.append(window)
        self._world_size = self._world_size or window.process.world_size
        self._processes.add((window.process.host, window.process.pid))
        self._last_ns = max(self._last_ns, window.origin_ns + window.measure(Contents).last_start)

    def could_hold(self, window: Window) -> bool:
        """A job has one world size, and its ranks record at about the same time, or again later."""
        process = window.process
        if None not in (process.world_size, self._world_size) and process.world_size != self._world_size:
            return False
        is_much_later = (
            self._last_ns > _UNIX_TIME_FROM_NS and window.origin_ns - self._last_ns > _FAR_APART_NS
        )
        return (
            not is_much_later or (process.host, process.pid) in self._processes or self._is_next_round(window)
        )

    def _is_next_round(self, window: Window) -> bool:
        """A rank that an earlier round of windows lacks, on the same kind of device."""
        ranks = {at.process.rank for at in self.windows}
        return (
            window.process.rank not in (*ranks, None)
            and window.devices_used() == self.windows[0].devices_used()
        )
