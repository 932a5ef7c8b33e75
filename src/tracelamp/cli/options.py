"""What the verbs share: options, reading with a progress bar, and speaking on stderr."""

import sys
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracelamp.common.debug import start_debugging
from tracelamp.common.errors import TracelampError, UsageError
from tracelamp.common.findings import Finding
from tracelamp.common.text import printable

if TYPE_CHECKING:
    from tracelamp.analysis.view import View

_PROGRESS_AFTER_SECONDS = 0.7


def _set_debugging(asked: bool) -> None:
    if asked:
        start_debugging()


Paths = Annotated[
    list[str], typer.Argument(metavar="PATH...", help="Trace files, folders, run folders, globs or URLs.")
]
Rank = Annotated[str | None, typer.Option("--rank", metavar="N|A-B", help="Only these ranks.")]
Step = Annotated[str | None, typer.Option("--step", metavar="N|A-B", help="Only these steps.")]
Stage = Annotated[str | None, typer.Option("--stage", metavar="NAME", help="Only steps of this stage.")]
StepRange = Annotated[
    str | None, typer.Option("--step-range", metavar="GLOB", help="The annotations that match are the steps.")
]
Where = Annotated[
    list[str] | None,
    typer.Option(
        "--where", metavar="KEY=GLOB", help="Only work with such an owner. May be repeated; all must hold."
    ),
]
Metric = Annotated[
    str | None,
    typer.Option(
        "--metric", metavar="device|host|critical|memory|wall", help="Default: device, where there is any."
    ),
]
Scheduler = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Read on this Dask cluster.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV. Findings go to stderr.")]
Debug = Annotated[
    bool,
    typer.Option(
        "--debug", callback=_set_debugging, help="Show tracebacks, also of faults that became findings."
    ),
]


def say(message: str) -> None:
    print("tracelamp:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)


def say_failure(error: Exception) -> None:
    if isinstance(error, TracelampError):
        say(str(error))
    else:
        say(
            f"{type(error).__name__}: {error}. Run again with --debug to see where, and report it if it is a bug."
        )


def say_findings(findings: list[Finding]) -> None:
    if findings:
        from tracelamp.render.terminal import Terminal

        Terminal(sys.stderr).findings(findings)


def one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise UsageError("Give --json or --csv, not both.")


def print_json(content: dict[str, Any]) -> None:
    from tracelamp.render.as_json import text

    print(text(content))


def read(
    paths: list[str],
    rank: str | None = None,
    step: str | None = None,
    stage: str | None = None,
    scheduler: str | None = None,
    step_range: str | None = None,
    where: list[str] | None = None,
) -> "View":
    from tracelamp.analysis.view import View
    from tracelamp.loading.load import load
    from tracelamp.model.selection import Selection

    selection = Selection.parse(rank, step, stage, where)
    with ExitStack() as cleanup:
        progress = _ProgressBar(cleanup).update if sys.stderr.isatty() else None
        return View(load(paths, progress, scheduler, step_range), selection)


class _ProgressBar:
    """Appears only once a read has turned out to be long."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._due = time.monotonic() + _PROGRESS_AFTER_SECONDS
        self._bar: Any = None

    def update(self, done: int, total: int) -> None:
        if self._bar is None and done < total and time.monotonic() > self._due:
            from rich.console import Console
            from rich.progress import Progress

            self._bar = self._cleanup.enter_context(Progress(console=Console(stderr=True), transient=True))
            self._task = self._bar.add_task("Reading", total=total)
        if self._bar is not None:
            self._bar.update(
                self._task, completed=done, description="Reading" if done < total else "Attributing"
            )
