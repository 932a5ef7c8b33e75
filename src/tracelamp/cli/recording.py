"""What `run` and `capture` share: their options, a new run folder, and the summary at the end."""

import itertools
import os
import shlex
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from tracelamp.cli import options
from tracelamp.cli.report import TERMINAL_ROWS
from tracelamp.common import runfolder
from tracelamp.common.errors import OutputError, UsageError
from tracelamp.common.processes import is_alive

if TYPE_CHECKING:
    from tracelamp.analysis.view import View

_RUNS = Path("tracelamp-runs")
_TASK_VARIABLES = ("RANK", "NODE_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_NODE_OPTIONS = ("--nnodes", "--node-rank", "--node_rank", "--machine_rank")

Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="DIR", help=f"Default: a new folder in {_RUNS}/.")
]
Steps = Annotated[int | None, typer.Option(metavar="N", help="Steps to record. Default: up to 5.")]
MaxSeconds = Annotated[
    float | None, typer.Option(metavar="S", help="Time budget. Default: 20, or 300 with --steps.")
]
MaxMb = Annotated[
    float | None, typer.Option(metavar="MB", help="Size budget. Default: 256, or 1024 with --steps.")
]
ByStage = Annotated[bool, typer.Option("--by-stage", help="Record that many steps of each stage.")]
Stages = Annotated[
    list[str] | None,
    typer.Option("--stage", metavar="NAME", help="Only this stage, such as decode. May be repeated."),
]
MinBatch = Annotated[
    int | None, typer.Option(metavar="N", help="Pass over smaller batches, except prefills.")
]
Memory = Annotated[bool, typer.Option("--memory", help="Record torch's allocations too.")]


def _is_one_of_many_launchers() -> bool:
    return any(name in os.environ for name in _TASK_VARIABLES) or any(
        at.startswith(_NODE_OPTIONS) for at in sys.argv
    )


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
    # The launchers of one job share a folder, so live processes may be in it: other hosts', or this one's other tasks'.
    manifests, is_one_of_many = runfolder.peek_manifests(chosen).values(), _is_one_of_many_launchers()
    used = any(
        found.get("ended_ns")
        if found.get("host") != socket.gethostname()
        else not (is_one_of_many and is_alive(found.get("pid", 0)))
        for found in manifests
    )
    if used or (chosen / runfolder.REPORT_PAGE).exists() or any(chosen.glob("*.xplane.pb")):
        raise UsageError(
            f"{chosen} already holds a run, and runs are never overwritten. Give a new folder with -o."
        )
    return chosen


def summarise(view: "View", folder: Path, out: TextIO) -> None:
    from tracelamp.analysis.report import report
    from tracelamp.render.exports import write_page
    from tracelamp.render.terminal import Terminal

    view.require_something()
    try:
        print(file=sys.stderr)
        Terminal(out).report(report(view, TERMINAL_ROWS))
    except (BrokenPipeError, SystemExit):  # rich exits when its reader has gone.
        write_page(view, folder / runfolder.REPORT_PAGE)
        raise
    write_page(view, folder / runfolder.REPORT_PAGE)
    print(file=sys.stderr)
    more = f"\nFor more: tracelamp top {quoted(folder)} --by line,op" if view.windows else ""
    options.say(f"wrote {folder / runfolder.REPORT_PAGE}{more}")


def quoted(folder: Path) -> str:
    return shlex.quote(str(folder))
