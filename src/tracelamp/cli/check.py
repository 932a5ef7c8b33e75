import sys
from typing import Annotated

import typer

from tracelamp.cli import options

_MINIMUM_HELP = "Also fail below this coverage of op, module or line, such as line=0.9. May be repeated."


def check(
    paths: options.Paths,
    min_coverage: Annotated[list[str] | None, typer.Option(metavar="KEY=SHARE", help=_MINIMUM_HELP)] = None,
    rank: options.Rank = None,
    step: options.Step = None,
    stage: options.Stage = None,
    step_range: options.StepRange = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Say whether a capture is complete. Exits 1 if data was lost."""
    from tracelamp.analysis import check as analysis

    minimums = analysis.parse_minimums(min_coverage or [])
    verdict = analysis.check(options.read(paths, rank, step, stage, scheduler, step_range), minimums)
    if as_json:
        from tracelamp.render.as_json import check as check_json

        options.print_json(check_json(verdict))
    else:
        from tracelamp.render.terminal import Terminal

        Terminal(sys.stdout).verdict(verdict)
    raise typer.Exit(0 if verdict.passed else 1)
