"""One profile at a time: arms the job, waits for its windows, and has them written under SGLang's names."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from tracelamp.common import runfolder
from tracelamp.common.debug import log_fault
from tracelamp.common.errors import TracelampError
from tracelamp.common.stages import mode_name
from tracelamp.remote.collect import collect
from tracelamp.remote.job import Job
from tracelamp.remote.live import STATUS, Capture, Member
from tracelamp.web.fields import FieldError, ProfileRequest, folder_inside

_TRAFFIC_SECONDS = 3600.0
_ARM_SECONDS = 10.0
_SAVE_SECONDS = 120.0


class StateError(Exception):
    """The request is sound, but not now."""


class Profiles:
    def __init__(self, run_folder: Path, allowed: Path) -> None:
        self.allowed = allowed
        self._job = Job(run_folder)
        self._lock = threading.Lock()
        self._capture: Capture | None = None
        self._finisher: threading.Thread | None = None
        self._status: dict[str, Any] = {
            "state": "idle",
            "recorded": {},
            "files": [],
            "problems": [],
            "shortfalls": [],
        }

    def status(self) -> dict[str, Any]:
        return {**self._status, "run_folder": str(self._job.run_folder)}

    def rank_count(self) -> int:
        return len(self._job.ask_all(STATUS))

    def start(self, asked: ProfileRequest) -> None:
        with self._lock:
            if self._status["state"] == "saving":
                self.wait()
            if self._status["state"] != "idle":
                raise StateError("Profiling is already in progress. Call /stop_profile first.")
            if any(asked.folder.glob(f"{_stem(asked)}-TP-*")):
                raise FieldError(
                    "profile_id", "is already used in that folder, and files are never overwritten"
                )
            capture = Capture(self._job, asked.request, _TRAFFIC_SECONDS, not_before=asked.start_step)
            try:
                capture.arm(_ARM_SECONDS)
            except TracelampError as error:
                raise StateError(str(error)) from error
            self._capture = capture
            self._status = {
                "state": "armed",
                "profile_id": asked.profile_id,
                "capture": capture.id,
                "recorded": {},
                "files": [],
                "problems": [],
                "shortfalls": [],
            }
            self._finisher = threading.Thread(target=self._finish, args=(capture, asked), daemon=True)
            self._finisher.start()

    def stop(self) -> list[str]:
        """Returns when the files are whole, with whatever went wrong."""
        with self._lock:
            if self._capture is None or self._status["state"] == "idle":
                raise StateError("Profiling is not in progress. Call /start_profile first.")
            self._capture.end()
        self.wait()
        status = self._status
        unwritten = ["the files are not written yet"] * (status["state"] != "idle")
        return [*status["problems"], *status["shortfalls"], *unwritten]

    def wait(self) -> None:
        if self._finisher is not None:
            self._finisher.join(_SAVE_SECONDS)

    def _finish(self, capture: Capture, asked: ProfileRequest) -> None:
        try:
            capture.wait(self._show)
            self._status = {**self._status, "state": "saving", "capture": capture.id}
            self._status |= {"problems": capture.failures(), "shortfalls": capture.shortfalls()}
            self._write_files(capture, asked)
        except Exception as error:
            log_fault("a profile could not be finished")
            self._status["problems"] = [*self._status["problems"], str(error)]
        finally:
            self._status = {**self._status, "state": "idle"}

    def _show(self, members: list[Member]) -> None:
        progress = members[0].progress
        state = "armed" if progress["state"] == "armed" else "recording"
        self._status = {**self._status, "state": state, "recorded": progress["recorded"]}

    def _write_files(self, capture: Capture, asked: ProfileRequest) -> None:
        scratch = Path(tempfile.mkdtemp(prefix=".export-", dir=self._job.run_folder))
        try:
            if not collect(self._job.run_folder, capture.id, asked.request, scratch):
                return
            saved = [member for member in capture.members if member.progress.get("windows")]
            ranks = [
                at if member.process.rank is None else member.process.rank for at, member in enumerate(saved)
            ]
            stages = {stage for member in saved for stage in member.progress["recorded"]}
            for stage in sorted(stages) if asked.request["by_stage"] else [""]:
                suffix, only = (f"-{mode_name(stage)}"[:60], [f"--stage={stage}"]) if stage else ("", [])
                only = ["--stage=[no stage]"] if asked.request["by_stage"] and not stage else only
                for rank in ranks:
                    self._export(
                        scratch, asked, f"{_stem(asked)}-TP-{rank}{suffix}", [f"--rank={rank}", *only]
                    )
                if asked.merged:
                    self._export(scratch, asked, f"merged-{_stem(asked)}{suffix}", only)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _export(self, source: Path, asked: ProfileRequest, stem: str, filters: list[str]) -> None:
        """In another process, since this one may be the job."""
        made = source / ".made.trace.json.gz"
        command = [sys.executable, "-m", "tracelamp", "export", str(source), "-o", str(made), *filters]
        environment = {**os.environ, runfolder.REQUEST_VARIABLE: ""}
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if done.returncode:
            self._status["problems"] = [*self._status["problems"], f"{stem}: {done.stderr.strip()[:500]}"]
            return
        folder = folder_inside(self.allowed, asked.folder)  # Again, as a link may have appeared since.
        folder.mkdir(parents=True, exist_ok=True)
        with runfolder.appearing_whole(folder / f"{stem}.trace.json.gz") as partial:
            shutil.move(made, partial)
        self._status["files"] = [*self._status["files"], str(folder / f"{stem}.trace.json.gz")]


def _stem(asked: ProfileRequest) -> str:
    return "-".join(filter(None, (asked.prefix, asked.profile_id)))
