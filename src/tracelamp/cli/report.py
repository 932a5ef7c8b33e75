import sys
from pathlib import Path
from typing import Annotated

import typer

from tracelamp.cli import options


def report(
    paths: options.Paths,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the full report, as one page.")
    ] = None,
    peak_tflops: Annotated[
        float | None, typer.Option(metavar="N", min=1e-6, help="A device's peak TFLOP/s.")
    ] = None,
    peak_gbps: Annotated[
        float | None, typer.Option(metavar="N", min=1e-6, help="Its memory's peak GB/s.")
    ] = None,
    rank: options.Rank = None,
    step: options.Step = None,
    stage: options.Stage = None,
    step_range: options.StepRange = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Say where the time went, and what to do about it."""
    from tracelamp.analysis.report import report as summarise
    from tracelamp.analysis.roofline import GivenPeak

    view = options.read(paths, rank, step, stage, scheduler, step_range)
    view.given_peak = GivenPeak(peak_tflops, peak_gbps)
    summary = summarise(view)
    try:
        if html is not None:  # First, since whatever reads the output may end early, as `head` does.
            from tracelamp.render.exports import write_page

            write_page(view, html, summary)
    finally:
        if as_json:  # Even with no work in it: its findings say why.
            from tracelamp.render.as_json import report as report_json

            options.print_json(report_json(summary))
    view.require_something()
    if not as_json:
        from tracelamp.render.terminal import Terminal

        Terminal(sys.stdout).report(summary)
    if html is not None:
        options.say(f"wrote {html}")
