import sys
from pathlib import Path
from typing import Annotated

import typer

from tracelamp.cli import options
from tracelamp.common.errors import UsageError

_GATE_HELP = "Exit 1 if a step is this much slower beyond noise, or there are too few steps to tell."


def diff(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help="A trace, folder, run folder or glob.")],
    after: Annotated[str, typer.Argument(metavar="AFTER")],
    by: Annotated[
        str | None, typer.Option(metavar="KEY[,KEY]", help="As for top. Default: line, where known.")
    ] = None,
    metric: options.Metric = None,
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="Rows to show; 0 is all.")] = 12,
    fail_over: Annotated[str | None, typer.Option(metavar="5%", help=_GATE_HELP)] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Do not allow for a change in a CPU's own speed.")
    ] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    svg: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a differential flame graph.")
    ] = None,
    rank: options.Rank = None,
    step: options.Step = None,
    stage: options.Stage = None,
    step_range: options.StepRange = None,
    where: options.Where = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Say what changed between two recordings, beyond noise."""
    from tracelamp.analysis.diff import compare
    from tracelamp.analysis.top import parse_keys
    from tracelamp.render import diff as render

    if markdown and as_json:
        raise UsageError("Give --json or --markdown, not both.")
    keys = None if by is None else parse_keys(by)
    most = None if fail_over is None else compare.parse_limit(fail_over)
    old, new = (
        options.read([path], rank, step, stage, scheduler, step_range, where) for path in (before, after)
    )
    chosen = compare.common_metric(old, new, metric)
    found = compare.compare(
        old, new, keys or compare.default_keys(old, new, chosen), chosen, allow_for_drift=not raw
    )
    if as_json:
        options.print_json(render.as_json(found, limit, most))
    elif markdown:
        print(render.markdown(found, limit, most))
    else:
        from tracelamp.render.terminal import Terminal

        terminal = Terminal(sys.stdout)
        titles, rows = render.table(found, limit, terminal.width)
        said = (
            render.verdict(found) if most is None else f"{render.gate(found, most)} {render.verdict(found)}"
        )
        terminal.diff(said, titles, rows, len(found.rows) - len(rows))
        terminal.findings(found.findings, after_blank=True)
    if svg is not None:
        from tracelamp.analysis.diff.flame import differential
        from tracelamp.render.exports import writing
        from tracelamp.render.svg import svg as draw

        tree, earlier = differential(old, new, chosen)
        with writing(svg, old, new) as out:
            out.write(draw(tree, found.findings, earlier).encode())
        options.say(f"wrote {svg}")
    raise typer.Exit(0 if most is None or found.passes(most) else 1)
