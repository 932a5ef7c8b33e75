"""The processes of our own run folders: what their manifests say went wrong."""

import os
import socket
import time
from dataclasses import dataclass, field
from pathlib import Path

from tracelamp.common import runfolder
from tracelamp.common.findings import Finding, some_of
from tracelamp.common.lifecycle import State
from tracelamp.common.runfolder import Compilations, Manifest
from tracelamp.common.text import duration, plural
from tracelamp.liveness import is_alive
from tracelamp.model.arrays import Array, none
from tracelamp.model.trace import Process
from tracelamp.readers.records import findings_from

_SILENT_AFTER_SECONDS = 60
_OPEN_STATES = (State.WARM_UP, State.RECORDING)


@dataclass
class OwnProcess:
    """One process's folder in a run of ours."""

    folder: Path
    manifest: Manifest
    with_its_run: bool  # Found in its run folder, so the run's other ranks should be too.
    log: Array = field(default_factory=lambda: none(0))
    memory_log: Array = field(default_factory=lambda: none(0))
    samples: bytes | None = b""  # None where they were left unread.
    status: int | None = None  # Of the command that it was part of, unless that was 0.
    write_error: str | None = None  # Why its manifest is not its last word.

    @property
    def identity(self) -> Process:
        manifest = self.manifest
        return Process(
            manifest.host,
            str(manifest.pid),
            manifest.rank,
            manifest.world_size,
            True,
            manifest.processor,
            tuple(manifest.emulated_types),
        )

    @property
    def is_running(self) -> bool:
        if self.manifest.state == State.STOPPED:
            return False
        if self.manifest.host != socket.gethostname() or os.name == "nt":
            return self._logs_steps()
        return is_alive(self.manifest.pid)

    def _logs_steps(self) -> bool:
        """Lately, by its log's own time, which a copy of the folder would not have."""
        try:
            status = (self.folder / runfolder.STEP_LOG).stat()
            written = status.st_mtime - (self.folder / runfolder.MANIFEST).stat().st_mtime
        except OSError:
            return False
        return written > 1 and time.time() - status.st_mtime < _SILENT_AFTER_SECONDS

    @property
    def is_in_standby(self) -> bool:
        """It has no window because none was asked of it."""
        manifest = self.manifest
        was_asked = not manifest.request.get("standby") and manifest.state != State.STANDBY
        return not (was_asked or manifest.windows or manifest.state in _OPEN_STATES)

    def findings(self) -> list[Finding]:
        manifest = self.manifest
        found = findings_from(manifest.findings)
        again = [(name, at) for name, at in manifest.compilations.items() if at.later_times]
        if again:
            again.sort(key=lambda pair: -pair[1].later_times)
            detail = some_of(f"{name} \u00d7{at.later_times}{_why_again(at)}" for name, at in again)
            found.append(Finding("recompiled", sum(at.later_times for _, at in again), detail))
        if manifest.slow_steps:
            worst = manifest.slow_steps[0]
            detail = f"step {worst.step} took {duration(worst.duration_ns)}"
            where = f", at {worst.lines[0].line}" if worst.lines else ""
            found.append(Finding("slow-step", manifest.slow_step_count, detail + where))
        if self.samples is None:
            found.append(Finding("samples-left-out"))
        if self.is_in_standby:
            found.append(Finding("no-window"))
        if self.write_error:
            return [*found, Finding("write-failed", 1, f"process {manifest.pid}: {self.write_error}")]
        if self.is_running:
            return [*found, Finding("job-running")] if manifest.state != State.STANDBY else found
        if manifest.state in _OPEN_STATES:
            found.append(
                Finding("window-lost", 1, f"process {manifest.pid} was last heard of while recording")
            )
        first = [entry for entry in manifest.windows if entry.trigger == "start" and not entry.warm_up]
        recorded = sum(len(entry.steps) for entry in first)
        asked, skip = manifest.request.get("steps"), manifest.request.get("skip")
        if manifest.steps_seen and manifest.windows and all(entry.warm_up for entry in manifest.windows):
            found.append(
                Finding("warm-up-only", 1, f"{plural(manifest.steps_seen, 'step')} seen, {skip} to skip")
            )
        elif asked and 0 < recorded < asked and first[-1].ended_by not in ("steps", "budget", "overflow"):
            found.append(Finding("fewer-steps", 1, f"{recorded} of {asked}"))
        return found


def _why_again(counted: Compilations) -> str:
    cause = max(counted.recompiles, key=lambda cause: cause.duration_ns, default=None)
    return f" at {cause.line}: {cause.reason}" if cause else ""
