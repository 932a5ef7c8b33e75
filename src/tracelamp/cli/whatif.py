import sys
from typing import Annotated

import typer

from tracelamp.cli import options

_SPEEDUP_HELP = "How many times faster that work would run. With inf it takes no time."


def whatif(
    paths: options.Paths,
    speedup: Annotated[str, typer.Option(metavar="N|inf", help=_SPEEDUP_HELP)],
    where: options.Where = None,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="device|host", help="Which side of that work. Default: device, where there is any."
        ),
    ] = None,
    rank: options.Rank = None,
    step: options.Step = None,
    stage: options.Stage = None,
    step_range: options.StepRange = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Predict the step time if some work ran faster, and what would bind then."""
    from tracelamp.analysis import whatif as analysis
    from tracelamp.model.selection import parse_where

    conditions, factor = parse_where(where), analysis.parse_speedup(speedup)
    prediction = analysis.whatif(
        options.read(paths, rank, step, stage, scheduler, step_range), conditions, factor, metric
    )
    if as_json:
        from tracelamp.render.as_json import whatif as whatif_json

        options.print_json(whatif_json(prediction))
    else:
        from tracelamp.render.terminal import Terminal

        Terminal(sys.stdout).prediction(prediction)
