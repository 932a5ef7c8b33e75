import sys
from typing import Annotated

import typer

from tracelamp.cli import options

_KEYS_HELP = (
    "op, kernel, category, line, function, module, phase, range, call, thread, stream, program, link, step, stage, "
    "rank, shape or dtype."
)


def top(
    context: typer.Context,
    paths: options.Paths,
    by: Annotated[str, typer.Option(metavar="KEY[,KEY]", help=_KEYS_HELP)] = "op",
    metric: options.Metric = None,
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="Rows to show; 0 is all.")] = 20,
    rank: options.Rank = None,
    step: options.Step = None,
    stage: options.Stage = None,
    step_range: options.StepRange = None,
    where: options.Where = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
    debug: options.Debug = False,
) -> None:
    """Show time by line, module, operator, kernel or any other owner."""
    from tracelamp.analysis import top as analysis
    from tracelamp.analysis.kernels import launch_sizes

    options.one_format(as_json, as_csv)
    source = context.get_parameter_source("by")
    # Samples have no operators.
    keys = analysis.parse_keys("line" if metric == "wall" and source and source.name == "DEFAULT" else by)
    view = options.read(paths, rank, step, stage, scheduler, step_range, where)
    table = analysis.top(view, keys, view.metric(metric), limit)
    kernels = {row.owners[keys.index("kernel")] for row in table.rows if "kernel" in keys}
    launches = launch_sizes(view, kernels) if kernels else {}
    if as_json:
        from tracelamp.render.as_json import top as top_json

        options.print_json(top_json(table, view.findings, launches))
    elif as_csv:
        from tracelamp.render.as_csv import write

        write(
            sys.stdout,
            [*keys, *table.value_names],
            ((*row.owners, *table.values(row)) for row in table.rows),
        )
        if table.rest:
            options.say(f"{table.rest.count:,} more rows were left out. --limit 0 gives all.")
        options.say_findings(view.findings)
    else:
        from tracelamp.render.terminal import Terminal

        Terminal(sys.stdout).top(table, analysis.sources(view, table), view.findings, launches)
