"""One process's part of a run folder."""

import json
import os
import shutil
import socket
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from tracelamp._version import __version__
from tracelamp.capture.processor import this_processor
from tracelamp.capture.request import Request
from tracelamp.capture.steplog import StepLog
from tracelamp.common import runfolder
from tracelamp.common.runfolder import Compilations, Manifest, Note, WindowEntry
from tracelamp.common.text import encodable

_MOST_NOTES = 200


def add_note(notes: list[Note], code: str, detail: str = "") -> None:
    """Counts a repeated finding in place, so that a fault in every step takes no more memory."""
    detail = encodable(detail)
    for note in notes:
        if note.code == code and (note.detail == detail or len(notes) >= _MOST_NOTES):
            note.count += 1
            return
    notes.append(Note(code, 1, detail))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"


def distributed_rank() -> tuple[int | None, int | None]:
    """This process's rank and the world size, from torch.distributed or else from its launcher."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and getattr(distributed, "is_initialized", bool)():
        return distributed.get_rank(), distributed.get_world_size()
    rank, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if rank.isdecimal():
        return int(rank), int(world_size) if world_size.isdecimal() else None
    return None, None


class Store:
    def __init__(self, run_folder: Path, request: Request) -> None:
        self.run_folder, self.request = run_folder, request
        self.manifest = Manifest(
            runfolder.FORMAT, __version__, socket.gethostname(), os.getpid(), time.time_ns(), asdict(request)
        )
        self.manifest.parent_pid = os.getppid()
        self.manifest.processor, self.manifest.emulated_types = this_processor()
        with suppress(KeyError, ValueError):
            self.manifest.launcher = json.loads(os.environ[runfolder.REQUEST_VARIABLE])["launcher"]
        self.log = StepLog(self.manifest.stages)
        self.is_stale = request.standby  # The manifest has changed in a way that is worth writing.
        self._folder: Path | None = None
        self._windows_made = 0
        self._complained = False

    def note(self, code: str, detail: str = "") -> None:
        known = len(self.manifest.findings)
        add_note(self.manifest.findings, code, detail)
        self.is_stale |= len(self.manifest.findings) > known

    def count_compilation(self, function: str, duration_ns: int, step: int) -> None:
        known = self.manifest.compilations
        name = function if function in known or len(known) < _MOST_NOTES else "[other functions]"
        counted = known.setdefault(name, Compilations(first_step=step))
        counted.times += 1
        counted.duration_ns += duration_ns
        counted.later_times += step > counted.first_step

    def save(self) -> None:
        """Writes the manifest. If that fails there is nowhere to keep the finding, so it is printed."""
        rank, world_size = distributed_rank()
        if rank is not None:
            self.manifest.rank, self.manifest.world_size = rank, world_size
        try:
            runfolder.write_record(self._own_folder() / runfolder.MANIFEST, self.manifest)
            self.is_stale = False
        except OSError as error:
            self.is_stale = True
            if not self._complained and sys.stderr is not None:
                self._complained = True
                print(
                    f"tracelamp: cannot write to {self.run_folder} ({error.strerror}). The job goes on, "
                    "with no profile for now. Choose another folder or free some space.",
                    file=sys.stderr,
                )

    def flush_log(self) -> None:
        if self._folder is not None and self.log.has_unwritten:
            with suppress(OSError):  # The manifest says so, or fails too and prints it.
                self.log.flush(self._folder / runfolder.STEP_LOG)

    @property
    def folder(self) -> Path | None:
        return self._folder

    @property
    def is_written(self) -> bool:
        return self._folder is not None

    def new_window_folder(self) -> Path:
        folder = self._own_folder() / f"window-{self._windows_made}"
        self._windows_made += 1
        folder.mkdir()
        return folder

    def drop_windows(self, entries: list[WindowEntry]) -> None:
        self.manifest.windows = [entry for entry in self.manifest.windows if entry not in entries]
        self.save()
        for entry in entries:
            shutil.rmtree(self._own_folder() / entry.folder, ignore_errors=True)

    def erase(self) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _own_folder(self) -> Path:
        if self._folder is None:
            self.run_folder.mkdir(parents=True, exist_ok=True)
            host = "".join(letter if letter.isalnum() else "-" for letter in self.manifest.host)
            folder = self.run_folder / f"{host}-{self.manifest.pid}"
            if folder.exists():  # After exec, or in another container with the same host name and pid.
                folder = folder.with_name(f"{folder.name}-{self.manifest.started_ns}")
            folder.mkdir()
            self._folder = folder
        return self._folder
