"""What `run` and `capture` share: their options, a new run folder, and the summary at the end."""

import itertools
import os
import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from tracelamp.cli import options
from tracelamp.common import runfolder
from tracelamp.common.claims import claim_for_command
from tracelamp.common.errors import OutputError

if TYPE_CHECKING:
    from tracelamp.analysis.view import View

_RUNS = Path("tracelamp-runs")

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


def new_run_folder(chosen: Path | None, program: str) -> Path:
    from tracelamp.liveness import is_alive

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
    claim_for_command(chosen, is_alive)
    return chosen


def summarise(view: "View", folder: Path, out: TextIO) -> None:
    from tracelamp.analysis.report import report
    from tracelamp.render.exports import write_page
    from tracelamp.render.terminal import Terminal

    view.require_something()
    summary = report(view)
    try:
        print(file=sys.stderr)
        Terminal(out).report(summary)
    except (OSError, SystemExit):  # rich exits when its reader has gone.
        write_page(view, folder / runfolder.REPORT_PAGE, summary)
        raise
    write_page(view, folder / runfolder.REPORT_PAGE, summary)
    print(file=sys.stderr)
    more = f"\nFor more: tracelamp top {quoted(folder)} --by line,op" if view.windows else ""
    options.say(f"wrote {folder / runfolder.REPORT_PAGE}{more}")


def quoted(folder: Path) -> str:
    return shlex.quote(str(folder))
