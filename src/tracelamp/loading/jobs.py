"""Tells apart the traces of different jobs, which must not be added up as the ranks or windows of one."""

from pathlib import Path

from tracelamp.common.findings import Finding, some_of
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
