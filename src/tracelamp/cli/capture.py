import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tracelamp.cli import options, recording
from tracelamp.common.errors import NothingToShowError, UsageError

if TYPE_CHECKING:
    from tracelamp.capture.policy.request import Request
    from tracelamp.remote.http.client import CaptureSpec
    from tracelamp.remote.live import Member

_TARGET_HELP = (
    "A live job's run folder or pid, an SGLang or vLLM server's http://HOST:PORT, or xla://HOST:PORT..."
)
_KEY_VARIABLES = ["TRACELAMP_API_KEY", "SGLANG_ADMIN_API_KEY", "VLLM_API_KEY"]
_XLA_SECONDS = 2.0
_LONGEST_SECONDS = 3600


def capture(
    targets: Annotated[list[str], typer.Argument(metavar="TARGET", help=_TARGET_HELP)],
    output: recording.Output = None,
    steps: recording.Steps = None,
    seconds: Annotated[float | None, typer.Option(metavar="S", help="Record for a time instead.")] = None,
    by_stage: recording.ByStage = False,
    stages: recording.Stages = None,
    min_batch: recording.MinBatch = None,
    memory: recording.Memory = False,
    max_seconds: recording.MaxSeconds = None,
    max_mb: recording.MaxMb = None,
    timeout: Annotated[float, typer.Option(metavar="S", help="How long to wait for the first step.")] = 60,
    api_key: Annotated[
        str | None, typer.Option(metavar="KEY", envvar=_KEY_VARIABLES, help="A server's key.")
    ] = None,
    server_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where a server writes its traces.")
    ] = None,
    with_stack: Annotated[
        bool, typer.Option("--with-stack", help="Ask stock SGLang for Python stacks, which can be huge.")
    ] = False,
    debug: options.Debug = False,
) -> None:
    """Record a window from a live job, and print a summary."""
    from tracelamp.capture.policy.request import Request

    for name, value in (("--seconds", seconds), ("--timeout", timeout)):
        if value is not None and not 0 < value <= _LONGEST_SECONDS:
            raise UsageError(f"{name} must be above 0, and {_LONGEST_SECONDS} at most; not {value:g}.")
    request = Request.checked(
        whole_block=False,
        skip=0,
        steps=steps,
        seconds=seconds,
        by_stage=by_stage,
        stages=stages,
        min_batch=min_batch,
        memory=memory,
        max_seconds=max_seconds,
        max_mb=max_mb,
    )
    is_xla = any(target.startswith("xla://") for target in targets)
    if is_xla and (steps is not None or request.by_stage or memory):
        raise UsageError("XLA's server records for a time, not for steps, stages or memory. Give --seconds.")
    if len(targets) > 1 and not is_xla:
        raise UsageError("Give one target. Only xla:// targets can be several.")
    is_new = output is None or not output.exists()
    folder = recording.new_run_folder(output, "capture")
    try:
        if is_xla:
            status = _from_xla(targets, seconds or _XLA_SECONDS, folder)
        elif targets[0].startswith(("http://", "https://")):
            from tracelamp.remote.http.client import CaptureSpec

            status = _from_server(
                targets[0], api_key, CaptureSpec(request, timeout, folder, server_dir, with_stack)
            )
        else:
            status = _from_job(targets[0], request, timeout, folder)
    finally:
        with suppress(OSError):
            if is_new:
                folder.rmdir()
    raise typer.Exit(status)


def _from_xla(targets: list[str], seconds: float, folder: Path) -> int:
    from tracelamp.remote import xla

    addresses = xla.parse_targets(targets)
    options.say(f"recording for {seconds:g} s")
    failures = xla.capture(addresses, seconds, folder)
    for failure in failures:
        options.say_failure(failure)
    if len(failures) < len(addresses):
        view = options.read([str(folder)])
        if view.default_metric != "device" and not any(window.device_expected for window in view.windows):
            raise xla.idle(", ".join(map(str, addresses)), seconds)
        recording.summarise(view, folder, sys.stdout)
    return max((failure.exit_status for failure in failures), default=0)


def _from_server(url: str, key: str | None, spec: "CaptureSpec") -> int:
    from tracelamp.remote.http import drive

    failures, stages = drive.capture(url, key, spec, options.say), spec.request.stages
    for failure in failures:
        options.say(f"{failure}.")
    view = options.read([str(spec.folder)], stage=stages[0] if len(stages) == 1 else None)
    recording.summarise(view, spec.folder, sys.stdout)
    return 1 if failures else 0


def _from_job(target: str, request: "Request", timeout: float, folder: Path) -> int:
    from tracelamp.remote.collect import collect
    from tracelamp.remote.job import Job
    from tracelamp.remote.live import Capture

    job = Job.find(target)
    live = Capture(job, asdict(request), timeout)
    try:
        live.arm(timeout)
        live.wait(_Progress(request.steps).show)
    except KeyboardInterrupt:
        live.end()
        options.say(f"interrupted. The job goes on, and keeps what it recorded in {job.run_folder}")
        return 130
    failures = live.failures()
    for said in (*live.shortfalls(), *failures):
        options.say(f"{said}.")
    if not collect(job.run_folder, live.id, live.request, folder):
        raise NothingToShowError("Nothing was recorded. The job was left as it was.")
    recording.summarise(options.read([str(folder)]), folder, sys.stdout)
    return 1 if failures else 0


class _Progress:
    """A line whenever the slowest rank has moved on, a few a second at most."""

    def __init__(self, steps: int | None) -> None:
        self._steps, self._said = steps, ""

    def show(self, members: "list[Member]") -> None:
        from tracelamp.common.text import plural
        from tracelamp.remote.live import counted

        waiting = [member.progress for member in members if not member.is_over]
        if not waiting:
            return
        behind = min(
            waiting, key=lambda progress: (progress["state"] != "armed", sum(progress["recorded"].values()))
        )
        if behind["state"] == "armed":
            said = f"armed {plural(len(members), 'rank')}; waiting for a step"
        else:
            said = f"recording: {counted(behind['recorded'], self._steps)}" if self._steps else "recording"
        if said != self._said:
            self._said = said
            options.say(said)
