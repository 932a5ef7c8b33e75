"""The entry point. Verbs import what they need when they run, to keep start-up short."""

import atexit
import errno
import gc
import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from tracelamp._version import __version__
from tracelamp.cli import (
    capture,
    check,
    ctl,
    diff,
    doctor,
    export,
    options,
    report,
    run,
    sql,
    top,
    view,
    whatif,
)
from tracelamp.common.debug import is_debugging
from tracelamp.common.errors import TracelampError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
for verb in (
    report.report,
    view.view,
    top.top,
    whatif.whatif,
    export.export,
    check.check,
    diff.diff,
    sql.sql,
    capture.capture,
    ctl.ctl,
    doctor.doctor,
):
    app.command()(verb)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tracelamp {__version__}")
        raise typer.Exit


@app.callback()
def _tracelamp(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
    debug: options.Debug = False,
) -> None:
    """Names the line behind every operator and kernel. Start with: tracelamp run train.py"""


def _is_writable(descriptor: int) -> bool:
    try:
        os.write(descriptor, b"")
    except OSError as error:
        return error.errno != errno.EBADF
    return True


def _silence_closed_streams() -> None:
    """Python makes a closed stream None, and print then falls back on stdout, which under `run` is the job's.

    A wrapper script, such as pyenv's, leaves a file of its own there instead, which cannot be written. The
    descriptor opened here is not inherited, so the job finds the stream as it was given.
    """
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        if getattr(sys, name) is None or not _is_writable(descriptor):
            setattr(sys, name, Path(os.devnull).open("w", encoding="utf-8"))  # noqa: SIM115


def main() -> None:
    # Collections while modules load and as Python exits find nothing, and took a fifth of a small report's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    _silence_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            app(prog_name="tracelamp")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # As with `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except Exception as error:
        if is_debugging():
            raise
        options.say_failure(error)
        sys.exit(error.exit_status if isinstance(error, TracelampError) else 2)
