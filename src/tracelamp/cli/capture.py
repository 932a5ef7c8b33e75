import sys
from contextlib import suppress
from typing import Annotated

import typer

from tracelamp.cli import options, run
from tracelamp.common.errors import UsageError


def capture(
    targets: Annotated[list[str], typer.Argument(metavar="xla://HOST:PORT...", help="XLA profiler servers.")],
    output: run.Output = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to record.")] = 2.0,
    steps: Annotated[int | None, typer.Option(hidden=True)] = None,
    debug: options.Debug = False,
) -> None:
    """Record a window from live jobs, and print a summary."""
    from tracelamp.remote import xla

    addresses = xla.parse_targets(targets)
    if steps is not None or not 0 < seconds <= 3600:
        raise UsageError("XLA's server records for a time, not for steps. Give --seconds, up to 3600.")
    folder = run.new_run_folder(output, "capture")
    try:
        options.say(f"recording for {seconds:g} s")
        failures = xla.capture(addresses, seconds, folder)
    finally:
        with suppress(OSError):
            folder.rmdir()
    for failure in failures:
        options.say_failure(failure)
    if len(failures) < len(addresses):
        view = options.read([str(folder)])
        if view.default_metric != "device" and not any(part.trace.device_expected for part in view.parts):
            raise xla.idle(", ".join(map(str, addresses)), seconds)
        run.summarise(view, folder, sys.stdout)
    raise typer.Exit(max((failure.exit_status for failure in failures), default=0))
