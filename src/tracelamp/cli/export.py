from pathlib import Path
from typing import Annotated

import typer

from tracelamp.cli import options

_SUFFIXES = (
    "By suffix: .svg, .folded, .speedscope.json, .pb.gz (pprof), .pftrace, .trace.json.gz or .parquet."
)
_FORMATS = "svg, folded, speedscope, pprof, perfetto, chrome or parquet, where the suffix does not say."


def export(
    paths: options.Paths,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help=_SUFFIXES)],
    format_name: Annotated[str | None, typer.Option("--format", metavar="NAME", help=_FORMATS)] = None,
    metric: options.Metric = None,
    all_frames: Annotated[
        bool, typer.Option("--all-frames", help="Keep the framework's own frames.")
    ] = False,
    rank: options.Rank = None,
    step: options.Step = None,
    stage: options.Stage = None,
    step_range: options.StepRange = None,
    where: options.Where = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Write a flame graph, a timeline or a table for another tool."""
    from tracelamp.render import exports

    format_name = exports.choose_format(output, format_name)
    view = options.read(paths, rank, step, stage, scheduler, step_range, where)
    findings = exports.export(view, output, format_name, metric, all_frames=all_frames)
    if as_json:
        from tracelamp.render.as_json import document

        options.print_json(
            document(findings, path=str(output), format=format_name, metric=view.metric(metric))
        )
    else:
        options.say_findings(findings)
        options.say(f"wrote {output}")
