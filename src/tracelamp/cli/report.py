import sys
from pathlib import Path
from typing import Annotated

import typer

from tracelamp.cli import options

TERMINAL_ROWS = 6


def report(
    paths: options.Paths,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page with a flame graph.")
    ] = None,
    rank: options.Rank = None,
    step: options.Step = None,
    stage: options.Stage = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Say where the time went."""
    from tracelamp.analysis.report import report as summarise

    view = options.read(paths, rank, step, stage)
    if as_json:  # Even with no work in it: its findings say why.
        from tracelamp.render.as_json import report as report_json

        options.print_json(report_json(summarise(view)))
    view.require_something()
    if not as_json:
        from tracelamp.render.terminal import Terminal

        Terminal(sys.stdout).report(summarise(view, TERMINAL_ROWS))
    if html is not None:
        from tracelamp.render.exports import write_page

        write_page(view, html)
        options.say(f"wrote {html}")
