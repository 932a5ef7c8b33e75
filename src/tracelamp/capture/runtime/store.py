"""One process's part of a run folder."""

import json
import os
import shutil
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from tracelamp._version import __version__
from tracelamp.capture.policy.request import Request
from tracelamp.capture.runtime.call_tree import CallTree
from tracelamp.capture.runtime.memory_log import MemoryLog
from tracelamp.capture.runtime.processor import this_processor
from tracelamp.capture.runtime.steplog import StepLog
from tracelamp.common import runfolder
from tracelamp.common.debug import log_fault, say_in_job
from tracelamp.common.ranks import Rank
from tracelamp.common.runfolder import Compilations, Manifest, WindowEntry, add_note

_MOST_FUNCTIONS = 200
_SAMPLES_EVERY_SECONDS = 1.0


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"


class Store:
    def __init__(self, run_folder: Path, request: Request, rank: Callable[[], Rank]) -> None:
        self.run_folder, self.rank = run_folder, rank
        self.manifest = Manifest(
            runfolder.FORMAT, __version__, socket.gethostname(), os.getpid(), time.time_ns(), asdict(request)
        )
        self.manifest.parent_pid = os.getppid()
        self.manifest.processor, self.manifest.emulated_types = this_processor()
        with suppress(KeyError, ValueError):
            self.manifest.launcher = json.loads(os.environ[runfolder.REQUEST_VARIABLE])["launcher"]
        self.log = StepLog(self.manifest.stages)
        self.memory_log, self.samples = MemoryLog(), CallTree()
        self._samples_due = 0.0
        self.is_stale = request.standby  # The manifest has changed in a way that is worth writing.
        self._folder: Path | None = None
        self._windows_made = 0
        self._complained = False
        self._failure_mark: Path | None = None

    def note(self, code: str, detail: str = "") -> None:
        known = len(self.manifest.findings)
        add_note(self.manifest.findings, code, detail)
        self.is_stale |= len(self.manifest.findings) > known

    def note_fault(self, code: str, what: str, error: Exception) -> None:
        """Called while `error` is being handled."""
        log_fault(f"{code}: {what}" if what else code)
        self.note(code, f"{what}: {describe(error)}" if what else describe(error))

    def compilations_of(self, function: str, step: int) -> Compilations:
        known = self.manifest.compilations
        name = function if function in known or len(known) < _MOST_FUNCTIONS else "[other functions]"
        return known.setdefault(name, Compilations(first_step=step))

    def count_compilation(self, function: str, duration_ns: int, step: int) -> None:
        counted = self.compilations_of(function, step)
        counted.times += 1
        counted.duration_ns += duration_ns
        counted.later_times += step > counted.first_step

    def save(self) -> None:
        """Writes the manifest. If that fails there is nowhere to keep the finding, so it is printed."""
        rank, world_size = self.rank()
        if rank is not None:
            self.manifest.rank, self.manifest.world_size = rank, world_size
        try:
            runfolder.write_record(self._own_folder() / runfolder.MANIFEST, self.manifest)
            self.is_stale = False
            if self._failure_mark is not None:
                self._failure_mark.unlink(missing_ok=True)
                self._failure_mark = None
        except OSError as error:
            self.is_stale = True
            if self._folder is not None and self._failure_mark is None:
                # An empty file needs no space. Without it, the manifest that stays reads as a process that died.
                self._failure_mark = self._folder / f"{runfolder.WRITE_FAILED}{error.errno}"
                with suppress(OSError):
                    self._failure_mark.touch()
            if not self._complained:
                self._complained = True
                log_fault("the manifest could not be written")
                say_in_job(
                    f"{self.run_folder} was deleted or moved. The job goes on, with no profile."
                    if self._folder is not None and isinstance(error, FileNotFoundError)
                    else f"cannot write to {self.run_folder} ({error.strerror}). The job goes on, "
                    "with no profile for now. Choose another folder or free some space."
                )

    def flush_log(self, *, is_last: bool = False) -> None:
        if self._folder is None:
            return
        with suppress(OSError):  # The manifest says so, or fails too and prints it.
            if self.log.has_unwritten:
                self.log.flush(self._folder / runfolder.STEP_LOG)
            self.memory_log.flush(self._folder / runfolder.MEMORY_LOG)
            if is_last or time.monotonic() > self._samples_due:
                self._samples_due = time.monotonic() + _SAMPLES_EVERY_SECONDS
                self.samples.flush(self._folder / runfolder.SAMPLES)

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

    def list_windows(self, entries: Sequence[WindowEntry]) -> None:
        """Deletes the others, once the manifest on disk has stopped listing them."""
        dropped = {entry.folder for entry in self.manifest.windows} - {entry.folder for entry in entries}
        self.manifest.windows = list(entries)
        if dropped:
            self.save()
        for folder in dropped:
            shutil.rmtree(self._own_folder() / folder, ignore_errors=True)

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
