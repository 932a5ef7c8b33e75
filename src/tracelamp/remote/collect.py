"""Gives the windows of one capture a run folder of their own."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from tracelamp.common import runfolder
from tracelamp.common.errors import OutputError

# Findings that are about the job's other windows, and so no part of a capture.
_NOT_CARRIED = ("profiler-fault", "windows-rotated", "window-cut", "other-profiler-active")


def collect(run_folder: Path, capture: str, request: dict[str, Any], target: Path) -> bool:
    """Whether there was any window. Files are linked where they can be, so they take no more space."""
    found = False
    try:
        for folder, manifest in runfolder.peek_manifests(run_folder).items():
            windows = [entry for entry in manifest["windows"] if entry["capture"] == capture]
            if not windows:
                continue
            found, copy = True, target / folder.name
            for entry in windows:
                shutil.copytree(folder / entry["folder"], copy / entry["folder"], copy_function=link_or_copy)
            with suppress(FileNotFoundError):
                shutil.copyfile(folder / runfolder.STEP_LOG, copy / runfolder.STEP_LOG)
            notes = [note for note in manifest["findings"] if note["code"] not in _NOT_CARRIED]
            changes = {"windows": windows, "request": request, "state": "stopped", "findings": notes}
            with runfolder.appearing_whole(copy / runfolder.MANIFEST) as partial:
                partial.write_text(json.dumps(manifest | changes, indent=1), encoding="ascii")
    except OSError as error:
        raise OutputError(
            f"Cannot copy the capture to {target}: {error}. It is still in {run_folder}."
        ) from error
    return found


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
