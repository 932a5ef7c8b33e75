"""Whether a folder is free for a run. Runs are never overwritten, but the processes of one job share a folder."""

import os
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tracelamp.common import runfolder
from tracelamp.common.errors import UsageError
from tracelamp.common.ranks import is_one_of_many_launchers

_IMPORTED_NS = time.time_ns()
_Manifest = dict[str, Any]


def claim_for_process(folder: Path, rank: int | None) -> None:
    """For a process that records itself. The job's others have other ranks, or else the same parent."""

    def is_of_this_job(manifest: _Manifest) -> bool:
        if rank is not None and manifest.get("rank") is not None:
            return bool(manifest["rank"] != rank)
        if (manifest.get("host"), manifest.get("pid")) == (socket.gethostname(), os.getpid()):
            return False
        ended_ns = manifest.get("ended_ns")
        return manifest.get("parent_pid") == os.getppid() and not (ended_ns and ended_ns < _IMPORTED_NS)

    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give a folder for the run.")
    if _holds_another_job(folder, is_of_this_job):
        raise _taken(folder, "Give a new folder.")


def claim_for_command(folder: Path, is_alive: Callable[[int], bool]) -> None:
    """For `run` and `capture`. The job's other launchers may have started, on other hosts or as other tasks."""

    def is_of_this_job(manifest: _Manifest) -> bool:
        if manifest.get("host") != socket.gethostname():
            return not manifest.get("ended_ns")
        return is_one_of_many_launchers() and is_alive(manifest.get("pid", 0))

    # A capture from a server leaves no manifest.
    has_results = (folder / runfolder.REPORT_PAGE).exists() or any(folder.glob("*.xplane.pb"))
    if has_results or _holds_another_job(folder, is_of_this_job):
        raise _taken(folder, "Give a new folder with -o.")


def _holds_another_job(folder: Path, is_of_this_job: Callable[[_Manifest], bool]) -> bool:
    return not all(map(is_of_this_job, runfolder.peek_manifests(folder).values()))


def _taken(folder: Path, remedy: str) -> UsageError:
    return UsageError(f"{folder} already holds a run, and runs are never overwritten. {remedy}")
