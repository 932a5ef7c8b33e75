import sys
from typing import Annotated

import typer

from tracelamp.cli import options

_QUERY_HELP = (
    "DuckDB SQL over work, spans, edges, attributes, steps, step_log, memory, pauses, stacks, fusions, roofline, "
    "collectives, copies and findings. Try: DESCRIBE work"
)


def sql(
    paths: options.Paths,
    query: Annotated[str, typer.Option("--query", "-q", metavar="QUERY", help=_QUERY_HELP)],
    rank: options.Rank = None,
    step: options.Step = None,
    stage: options.Stage = None,
    step_range: options.StepRange = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
    debug: options.Debug = False,
) -> None:
    """Run SQL over the attributed tables."""
    from tracelamp.analysis.sql import answer

    options.one_format(as_json, as_csv)
    view = options.read(paths, rank, step, stage, scheduler, step_range)
    result = answer(view, query)
    if as_json:
        from tracelamp.render.as_json import sql as sql_json

        options.print_json(sql_json(result, view.findings))
        return
    if as_csv:
        from tracelamp.render.as_csv import write

        write(sys.stdout, result.columns, result.rows)
    else:
        from tracelamp.render.terminal import Terminal

        Terminal(sys.stdout).rows(result.columns, result.rows)
    options.say_findings(view.findings)
