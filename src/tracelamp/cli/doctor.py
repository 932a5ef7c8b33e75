import sys

import typer

from tracelamp.cli import options


def doctor(as_json: options.Json = False, debug: options.Debug = False) -> None:
    """Check that recording works here.

    It records one real operator for each installed framework and device.
    """
    from dataclasses import asdict

    from tracelamp.cli.checkup import examine
    from tracelamp.render.as_json import document
    from tracelamp.render.terminal import Terminal

    checks = []
    for check in examine():
        checks.append(check)
        if not as_json:
            Terminal(sys.stdout).checkup(
                check.status, f"{check.subject} {check.device}".strip(), check.detail
            )
    if as_json:
        options.print_json(document([], checks=[asdict(check) for check in checks]))
    raise typer.Exit(1 if any(check.status == "failed" for check in checks) else 0)
