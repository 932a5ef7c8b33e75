import json
import os
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tracelamp.cli import options, recording
from tracelamp.cli.program import command_for
from tracelamp.cli.recording import quoted
from tracelamp.common import runfolder
from tracelamp.common.debug import log_fault
from tracelamp.common.errors import UsageError
from tracelamp.common.extras import needs_extra
from tracelamp.common.lifecycle import Reason, State

if TYPE_CHECKING:
    from tracelamp.web.listener import Listener

_ANNOUNCE_AFTER_SECONDS = 1.0
_LAUNCHER = os.urandom(8).hex()  # Tells our job's processes from those of other launchers in the same folder.


def run(
    program: Annotated[list[str], typer.Argument(metavar="SCRIPT... | -m MODULE... | -- COMMAND...")],
    output: recording.Output = None,
    module: Annotated[bool, typer.Option("-m", help="Run a module, as python -m does.")] = False,
    skip: Annotated[
        int | None,
        typer.Option(metavar="N", help="Steps to let pass first. Default: 3, or 0 with --by-stage."),
    ] = None,
    steps: recording.Steps = None,
    by_stage: recording.ByStage = False,
    stages: recording.Stages = None,
    min_batch: recording.MinBatch = None,
    memory: recording.Memory = False,
    compiled_lines: Annotated[
        bool,
        typer.Option(
            "--compiled-lines", help="Give torch.compile's kernels their lines. It compiles afresh, once."
        ),
    ] = False,
    no_sample: Annotated[
        bool, typer.Option("--no-sample", help="Do not sample where the whole run's time goes.")
    ] = False,
    standby: Annotated[
        bool, typer.Option("--standby", help="Record nothing until tracelamp capture asks.")
    ] = False,
    every: Annotated[int | None, typer.Option(metavar="N", help="Record again every N steps.")] = None,
    on_slow: Annotated[
        str | None, typer.Option(metavar="3x", help="Name the line of a step this much slower than usual.")
    ] = None,
    cool_down: Annotated[
        float | None, typer.Option(metavar="S", help="Seconds between --on-slow windows. Default: 60.")
    ] = None,
    keep: Annotated[
        int | None, typer.Option(metavar="N", help="Windows to keep of each trigger. Default: 3.")
    ] = None,
    keep_mb: Annotated[
        float | None, typer.Option(metavar="MB", help="Disk for those windows. Default: 2048.")
    ] = None,
    max_seconds: recording.MaxSeconds = None,
    max_mb: recording.MaxMb = None,
    http: Annotated[
        str | None,
        typer.Option(metavar="[HOST:]PORT", help="Serve SGLang's /start_profile and /stop_profile."),
    ] = None,
    http_token: Annotated[
        str | None,
        typer.Option(metavar="TOKEN", envvar="TRACELAMP_HTTP_TOKEN", help="Needed beyond loopback."),
    ] = None,
    http_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where those requests may write. Default: the run folder."),
    ] = None,
    xla_port: Annotated[
        int | None,
        typer.Option(metavar="PORT", help="Start XLA's profiler server, which listens on every interface."),
    ] = None,
    debug: options.Debug = False,
) -> None:
    """Record an unchanged program, and print a summary.

    Its child processes are recorded too. Options go before the program.
    """
    from tracelamp.capture.policy.request import Request
    from tracelamp.cli import launcher
    from tracelamp.remote.job import forget_dead_processes

    asks_for_steps = (skip, steps, stages, min_batch, every, on_slow) != (None,) * 6 or by_stage
    standby = standby or (http is not None and not asks_for_steps)
    request = Request.checked(
        whole_block=False,
        skip=skip,
        steps=steps,
        by_stage=by_stage,
        stages=stages,
        min_batch=min_batch,
        memory=memory,
        standby=standby,
        every=every,
        on_slow=on_slow,
        cool_down=cool_down,
        keep=keep,
        keep_mb=keep_mb,
        max_seconds=max_seconds,
        max_mb=max_mb,
        xla_port=xla_port,
        sample=not no_sample,
    )
    command = command_for(program, module)
    listener = None if http is None else _listener(http, http_token)
    folder = recording.new_run_folder(output, program[0])
    boot = str(Path(__file__).parent.parent / "capture" / "boot")
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [boot, os.environ.get("PYTHONPATH")])),
        runfolder.REQUEST_VARIABLE: json.dumps(
            {"folder": str(folder.absolute()), "request": asdict(request), "launcher": _LAUNCHER}
        ),
    }
    if compiled_lines:
        environment["INDUCTOR_PROVENANCE"] = "1"
    if standby:
        options.say(f"in standby. Record with: tracelamp capture {quoted(folder)}")
    if listener:
        options.say(f"profiling routes are at {listener.url}")
    announcer = _Announcer(folder, is_wanted=not standby)

    def poll() -> None:
        if listener:  # Only now: the launcher forks as it starts the job, and must have no threads then.
            listener.serve(folder.absolute(), (http_dir or folder).absolute())
        announcer.poll()

    status = launcher.supervise(command, environment, poll)
    try:
        if listener:
            listener.finish()
        forget_dead_processes()
        _store_exit(folder, status)
        _summarise_run(folder, standby, was_written=announcer.saw_files)
    except Exception as error:
        log_fault("the run could not be summarised")  # It is not raised, as the exit status is the job's.
        with suppress(OSError):
            options.say_failure(error)
    except (KeyboardInterrupt, SystemExit):
        pass
    launcher.exit_as(status)


def _listener(address: str, token: str | None) -> "Listener":
    try:
        from tracelamp.web.listener import Listener
    except ImportError as error:
        raise UsageError(needs_extra("--http", "serve")) from error
    return Listener(address, token)


class _Announcer:
    """Says where a finished window is, once it is clear that the job goes on."""

    def __init__(self, folder: Path, *, is_wanted: bool) -> None:
        self._folder = folder
        self._due: float | None = None
        self._done = not is_wanted
        self.saw_files = False

    def poll(self) -> None:
        self.saw_files = self.saw_files or any(self._folder.glob("*"))
        if self._done:
            return
        if self._due is None:
            manifests = runfolder.peek_manifests(self._folder).values()
            finished = any(
                (not window["warm_up"] or window["ended_by"] == Reason.BUDGET) and not window["capture"]
                for found in manifests
                for window in found["windows"]
            )
            if finished and not any(found["state"] == State.RECORDING for found in manifests):
                self._due = time.monotonic() + _ANNOUNCE_AFTER_SECONDS
        elif time.monotonic() > self._due:
            self._done = True
            options.say(
                f"a window is recorded, and the job goes on. Read it now: tracelamp report {quoted(self._folder)}"
            )


def _store_exit(folder: Path, status: int) -> None:
    """A process cannot say that it was killed, nor see the status that it exits with."""
    for process, manifest in runfolder.peek_manifests(folder).items() if status else ():
        if manifest.get("launcher") == _LAUNCHER:
            with suppress(OSError):
                runfolder.write_record(process / runfolder.EXIT_RECORD, runfolder.ExitRecord(status))


def _summarise_run(folder: Path, standby: bool, *, was_written: bool) -> None:
    manifests = runfolder.peek_manifests(folder).values()
    if not manifests and (processes := list(folder.glob("*/"))):
        why = next(filter(None, map(runfolder.write_error, processes)), None)
        options.say(
            f"nothing was recorded: the job could not write to {folder} ({why}). Free some space, or give "
            "another folder with -o."
            if why
            else f"nothing was recorded: no manifest is left in {folder}. Keep the job's clean-up away from it."
        )
        return
    if not manifests and (was_written or not folder.is_dir()):
        options.say(
            f"nothing is left of the recording: {folder} was deleted, moved or emptied while the job ran. "
            "Give -o a folder that the job does not clean."
        )
        return
    if not manifests:
        with suppress(OSError):
            folder.rmdir()
        options.say(
            "nothing was recorded: no Python 3.10+ process loaded tracelamp. It is passed on through "
            "PYTHONPATH, which python -I, -E and -S ignore, and which sudo, ssh and containers drop."
        )
        return
    ranks = [found for found in manifests if found.get("rank") is not None]
    if ranks and min(ranks, key=lambda found: found["rank"]).get("launcher") not in (_LAUNCHER, ""):
        options.say(f"recorded into {folder}. The first rank's launcher prints the summary.")
        return
    if standby and not any(found["windows"] or found["steps_seen"] for found in manifests):
        options.say("the job ended in standby. No step was seen, and no capture asked for.")
        return
    recording.summarise(options.read([str(folder)]), folder, sys.stderr)
