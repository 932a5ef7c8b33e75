import itertools
import json
import os
import shlex
import shutil
import socket
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from tracelamp.cli import options
from tracelamp.cli.report import TERMINAL_ROWS
from tracelamp.common import runfolder
from tracelamp.common.errors import OutputError, UsageError

if TYPE_CHECKING:
    from tracelamp.analysis.view import View

_RUNS = Path("tracelamp-runs")
_ANNOUNCE_AFTER_SECONDS = 1.0

Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="DIR", help=f"Default: a new folder in {_RUNS}/.")
]


def run(
    program: Annotated[list[str], typer.Argument(metavar="SCRIPT... | -m MODULE... | -- COMMAND...")],
    output: Output = None,
    module: Annotated[bool, typer.Option("-m", help="Run a module, as python -m does.")] = False,
    skip: Annotated[
        int | None, typer.Option(metavar="N", help="Steps to let pass first. Default: 3.")
    ] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Steps to record. Default: up to 5.")] = None,
    max_seconds: Annotated[
        float | None, typer.Option(metavar="S", help="Time budget. Default: 20, or 300 with --steps.")
    ] = None,
    max_mb: Annotated[
        float | None, typer.Option(metavar="MB", help="Size budget. Default: 256, or 1024 with --steps.")
    ] = None,
    xla_port: Annotated[
        int | None,
        typer.Option(metavar="PORT", help="Start XLA's profiler server, which listens on every interface."),
    ] = None,
    debug: options.Debug = False,
) -> None:
    """Record an unchanged program and its child processes, and print a summary."""
    from tracelamp.capture.request import Request
    from tracelamp.cli import launcher

    request = Request.checked(skip, steps, max_seconds, max_mb, whole_block=False, xla_port=xla_port)
    command = _command(program, module)
    folder = new_run_folder(output, program[0])
    boot = str(Path(__file__).parent.parent / "capture" / "boot")
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [boot, os.environ.get("PYTHONPATH")])),
        runfolder.REQUEST_VARIABLE: json.dumps(
            {"folder": str(folder.absolute()), "request": asdict(request)}
        ),
    }
    status = launcher.supervise(command, environment, _Announcer(folder).poll)
    try:
        _summarise_run(folder)
    except Exception as error:
        if options.debugging:
            raise
        with suppress(OSError):
            options.say_failure(error)
    except KeyboardInterrupt:
        pass
    launcher.exit_as(status)


def _command(program: list[str], module: bool) -> list[str]:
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


def new_run_folder(chosen: Path | None, program: str) -> Path:
    try:
        if chosen is None:
            stem = f"{Path(program).name.removesuffix('.py')}-{time.strftime('%Y%m%d-%H%M%S')}".lstrip("-.")
            for attempt in itertools.count(1):
                with suppress(FileExistsError):
                    chosen = _RUNS / (stem if attempt == 1 else f"{stem}-{attempt}")
                    chosen.mkdir(parents=True)
                    break
        assert chosen is not None
        chosen.mkdir(parents=True, exist_ok=True)
        if not os.access(chosen, os.W_OK):
            raise PermissionError(0, "it is not writable")
    except OSError as error:
        raise OutputError(
            f"Cannot use {chosen} for the run: {error.strerror}. Give another with -o."
        ) from error
    # The launchers of one job on several hosts share a folder, so other hosts' live processes may be in it.
    manifests = runfolder.peek_manifests(chosen).values()
    used = any(found.get("host") == socket.gethostname() or found.get("ended_ns") for found in manifests)
    if used or (chosen / runfolder.REPORT_PAGE).exists() or any(chosen.glob("*.xplane.pb")):
        raise UsageError(
            f"{chosen} already holds a run, and runs are never overwritten. Give a new folder with -o."
        )
    return chosen


class _Announcer:
    """Says where a finished window is, once it is clear that the job goes on."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._due: float | None = None
        self._done = False

    def poll(self) -> None:
        if self._done:
            return
        if self._due is None:
            manifests = runfolder.peek_manifests(self._folder).values()
            finished = any(
                not window["warm_up"] or window["ended_by"] == "budget"
                for found in manifests
                for window in found["windows"]
            )
            if finished and not any(found["state"] == "recording" for found in manifests):
                self._due = time.monotonic() + _ANNOUNCE_AFTER_SECONDS
        elif time.monotonic() > self._due:
            self._done = True
            options.say(
                f"a window is recorded, and the job goes on. Read it now: tracelamp report {_quoted(self._folder)}"
            )


def _summarise_run(folder: Path) -> None:
    if not runfolder.peek_manifests(folder):
        with suppress(OSError):
            folder.rmdir()
        options.say(
            "nothing was recorded: no Python 3.10+ process loaded tracelamp. It is passed on through "
            "PYTHONPATH, which python -I, -E and -S ignore, and which sudo, ssh and containers drop."
        )
        return
    summarise(options.read([str(folder)]), folder, sys.stderr)


def summarise(view: "View", folder: Path, out: TextIO) -> None:
    from tracelamp.analysis.report import report
    from tracelamp.render.exports import write_page
    from tracelamp.render.terminal import Terminal

    view.require_work()
    print(file=sys.stderr)
    Terminal(out).report(report(view, TERMINAL_ROWS))
    write_page(view, folder / runfolder.REPORT_PAGE)
    print(file=sys.stderr)
    options.say(
        f"wrote {folder / runfolder.REPORT_PAGE}\nFor more: tracelamp top {_quoted(folder)} --by line,op"
    )


def _quoted(folder: Path) -> str:
    return shlex.quote(str(folder))
