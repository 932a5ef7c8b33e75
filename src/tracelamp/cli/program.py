"""Tells whether the first word after `tracelamp run` is a Python script or a command."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

from tracelamp.common.errors import UsageError


def command_for(program: list[str], module: bool) -> list[str]:
    if module:
        return [sys.executable, "-m", *program]
    first = program[0]
    after_dashes = sys.argv[-len(program) - 1 :][:1] == ["--"]
    is_script = first == "-" or (Path(first).exists() and not first.endswith(".sh"))
    if shutil.which(first) and (after_dashes or not is_script or not _may_be_python(Path(first))):
        return program
    if is_script:
        return [sys.executable, *program]
    raise UsageError(
        f"There is no script or command {first!r} that can be run. Check the name and its permissions."
    )


def _may_be_python(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return path.suffix == ".py" or b"python" in file.readline(200)
    return False
