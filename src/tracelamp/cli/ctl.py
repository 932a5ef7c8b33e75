import sys
from typing import Annotated

import typer

from tracelamp.cli import options
from tracelamp.common.errors import UsageError
from tracelamp.common.runfolder import ACTIVITIES

_ACTIONS = ("status", "pause", "resume", "stop", "stacks")
_CHANGE_SECONDS = 35.0


def ctl(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A live job's run folder or pid.")],
    action: Annotated[str, typer.Argument(metavar="|".join(_ACTIONS))] = "status",
    activities: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ACTIVITY]...", help=f"To pause or resume: {', '.join(ACTIVITIES)}."),
    ] = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Steer a live job's recording, or see where each rank is. stop ends recording, not the job."""
    from tracelamp.remote.job import Job
    from tracelamp.remote.silent import what_is_known
    from tracelamp.render import live

    if action not in _ACTIONS:
        raise UsageError(f"The action must be one of {', '.join(_ACTIONS)}, not {action!r}.")
    names = [name.lower() for given in activities or [] for name in given.split(",")]
    if names and (action not in ("pause", "resume") or not set(names) <= set(ACTIVITIES)):
        raise UsageError(f"Only pause and resume take activities, from {', '.join(ACTIVITIES)}.")
    job, only_looks = Job.find(target), action in ("status", "stacks")
    message = {"command": action, "activities": names}
    processes = job.require_alive(message) if only_looks else job.require_alive(message, _CHANGE_SECONDS)
    statuses = [at.status or what_is_known(job, at, with_stacks=action == "stacks") for at in processes]
    if as_json:
        options.print_json(live.as_json(statuses))
    else:
        live.write(sys.stdout, statuses)
    failed = [at.name for at in processes if at.status is None or "refused" in at.status]
    if failed and not only_looks:
        options.say(f"{', '.join(failed)} did not answer in time. See tracelamp ctl TARGET stacks.")
        raise typer.Exit(1)
