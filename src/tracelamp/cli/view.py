from contextlib import suppress
from typing import Annotated

import typer

from tracelamp.cli import options


def view(
    paths: options.Paths,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="Default: any that is free.")] = 0,
    rank: options.Rank = None,
    step: options.Step = None,
    stage: options.Stage = None,
    step_range: options.StepRange = None,
    scheduler: options.Scheduler = None,
    debug: options.Debug = False,
) -> None:
    """Serve the report's page on loopback, with every rank, step and span."""
    from tracelamp.viewer.answers import Answers
    from tracelamp.viewer.server import Server

    with Server(port) as server, suppress(KeyboardInterrupt):
        chosen = options.read(paths, rank, step, stage, scheduler, step_range)
        chosen.require_something()
        server.answers = Answers(chosen)
        server.answers.page  # noqa: B018  A fault in it should show here, and not in the browser.
        print(server.url, flush=True)
        tunnel = f"ssh -L {server.port}:127.0.0.1:{server.port} HOST"
        options.say(f"open that address. From another machine, first run: {tunnel}. Ctrl-C stops this.")
        server.serve_forever()
