"""Stock vLLM. Most releases ignore a request's body and answer 200 regardless, so metrics and files are the proof."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from tracelamp.common.errors import TracelampError, UsageError
from tracelamp.common.stages import DECODE, PREFILL
from tracelamp.remote.http import files
from tracelamp.remote.http.client import POLL_SECONDS, QUIET_SECONDS, SAVE_SECONDS, CaptureSpec, Client
from tracelamp.remote.processes import command_lines

_NO_ROUTE = (
    "vLLM has that route only when started with "
    """--profiler-config '{"profiler": "torch", "torch_profiler_dir": "DIR"}'."""
)
_STEPS, _PREFILLS = "vllm:iteration_tokens_total_count", "vllm:time_to_first_token_seconds_count"
_FOLDER_OPTION = re.compile(r"""torch[_-]profiler[_-]dir(?:["']\s*:\s*["']|[=\0])([^"'\0]+)""")
_SECONDS_WITHOUT_METRICS = 3.0
_MOST_STEPS = 10_000


class Vllm:
    name = "vLLM"

    def __init__(self, client: Client, spec: CaptureSpec, say: Callable[[str], None]) -> None:
        self._client, self._spec, self._say = client, spec, say
        self._steps_run = 0

    def capture(self) -> list[str]:
        client, spec = self._client, self._spec
        # A GET changes nothing, and gets 405 where the route exists.
        if (probe := client.send("GET", "/start_profile")).status_code != 405:
            client.require(probe, _NO_ROUTE)
        folder = spec.server_folder or _folder_of_local_server(client.url) or spec.folder
        if not folder.is_dir() and spec.server_folder:
            raise UsageError(
                f"This machine cannot see {folder}. Mount it here, or run tracelamp beside the server."
            )
        earlier = set(folder.glob("*.pt.trace.json*"))
        self._start()
        try:
            had_traffic = self._wait()
        finally:
            stopped = client.send("POST", "/stop_profile", timeout=SAVE_SECONDS)
        if stopped.status_code != 409:  # It has stopped already, and its files are still worth having.
            client.require(stopped, _NO_ROUTE)
        if had_traffic is False:
            raise client.no_traffic(spec.timeout)
        written = files.wait_for(lambda: sorted(set(folder.glob("*.pt.trace.json*")) - earlier), 1)
        if not written and folder == spec.folder:
            raise TracelampError(
                "vLLM wrote its trace to its own torch_profiler_dir, which it does not tell, and this machine "
                "cannot see it in -o. Give that folder with --server-dir, or to tracelamp report."
            )
        if not written:
            raise files.not_visible(folder)
        recorded = files.stage_counts(files.bring(written, spec.folder, move=False), 0).total()
        if not recorded and had_traffic is None:
            raise client.no_traffic(spec.request.seconds or _SECONDS_WITHOUT_METRICS)
        # A step that was under way at the start is counted, and may not be in the trace.
        if recorded < min(spec.request.steps or 1, self._steps_run - 1):
            self._say(
                f"it ran {self._steps_run} steps, and its trace has {recorded}. "
                "Take delay_iterations and max_iterations out of its --profiler-config"
            )
        return []

    def _start(self) -> None:
        client = self._client
        # Where these are read, they replace the server's own. With a limit it ends by itself, even if we are killed.
        bounds = {"delay_iterations": 0, "max_iterations": _MOST_STEPS + (self._spec.request.steps or 0)}
        response = client.send("POST", "/start_profile", bounds)
        if response.status_code in (400, 422):
            response = client.send("POST", "/start_profile")
        if response.status_code == 409:
            raise TracelampError(
                f"{client.url} is already profiling, and was left to go on. Wait for that, or POST /stop_profile."
            )
        client.require(response, _NO_ROUTE)

    def _wait(self) -> bool | None:
        """Whether it ran a step, or None if it does not say."""
        request, first = self._spec.request, self._counts()
        self._say("armed; waiting for a step")
        if first is None:
            time.sleep(request.seconds or _SECONDS_WITHOUT_METRICS)
            return None
        moved_at, began_at, latest = time.monotonic(), None, first
        while True:
            time.sleep(POLL_SECONDS / 4)
            counts, now = self._counts() or latest, time.monotonic()
            if counts != latest:
                moved_at, began_at, latest = now, began_at or now, counts
                self._steps_run = round(counts[0] - first[0])
            if began_at is None:
                if now > moved_at + self._spec.timeout:
                    return False
            elif now > began_at + (request.seconds or request.max_seconds) or (
                request.steps and (now > moved_at + QUIET_SECONDS * 2 or self._has_enough(first, counts))
            ):
                return True

    def _has_enough(self, first: tuple[float, float], now: tuple[float, float]) -> bool:
        request, steps, prefills = self._spec.request, now[0] - first[0], now[1] - first[1]
        done = {PREFILL: prefills, DECODE: steps - prefills}
        counts = [done.get(stage, steps) for stage in request.stages or done] if request.by_stage else [steps]
        return min(counts) >= (request.steps or 0)

    def _counts(self) -> tuple[float, float] | None:
        response = self._client.send("GET", "/metrics")
        steps, prefills = (
            re.findall(rf"^{name}(?:{{.*}})? ([0-9.e+]+)$", response.text, re.MULTILINE)
            for name in (_STEPS, _PREFILLS)
        )
        return (sum(map(float, steps)), sum(map(float, prefills))) if response.is_success and steps else None


def _folder_of_local_server(url: str) -> Path | None:
    """From the command line of a vLLM on this machine that has the same port."""
    parts = urlsplit(url)
    if parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        return None
    for arguments, working_folder in command_lines():
        command = "\0".join(arguments)
        folder, port = _FOLDER_OPTION.search(command), re.search(r"--port[=\0](\d+)", command)
        if folder and "vllm" in command and int(port[1] if port else 8000) == parts.port:
            given = Path(folder[1]).expanduser()
            if working_folder is not None or given.is_absolute():
                return (working_folder or Path()) / given
    return None
