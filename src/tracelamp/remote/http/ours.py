"""A server with our control app. Its windows are read directly, so they have exact lines."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from tracelamp.common.errors import TracelampError
from tracelamp.remote.collect import collect
from tracelamp.remote.http import files
from tracelamp.remote.http.client import POLL_SECONDS, SAVE_SECONDS, CaptureSpec, Client

_NO_ROUTE = "Give the address at which the control app is mounted."


class Ours:
    name = "a tracelamp control app"

    def __init__(self, client: Client, spec: CaptureSpec, say: Callable[[str], None]) -> None:
        self._client, self._spec, self._say = client, spec, say

    def capture(self) -> list[str]:
        client, spec, request = self._client, self._spec, self._spec.request
        run_folder = spec.server_folder or Path(client.get_object("/profile_status").get("run_folder", ""))
        if not run_folder.is_dir():
            raise TracelampError(
                f"This machine cannot see the server's run folder, {run_folder}. Give the place where it is "
                "mounted with --server-dir, or run tracelamp beside the server."
            )
        body = {
            "num_steps": request.steps,
            "profile_by_stage": request.by_stage,
            "profile_stages": request.stages,
            "min_batch": request.min_batch or None,
            "activities": ["CPU", "GPU", *["MEM"] * request.memory],
        }
        client.require(client.send("POST", "/start_profile", body), _NO_ROUTE)
        try:
            self._say("armed; waiting for a step")
            self._wait()
        finally:
            with suppress(TracelampError):
                client.send("POST", "/stop_profile", timeout=SAVE_SECONDS)
        status = client.get_object("/profile_status")
        if not collect(run_folder, status["capture"], asdict(request), spec.folder):
            raise files.not_visible(run_folder) if status["files"] else client.no_traffic(spec.timeout)
        for shortfall in status["shortfalls"]:
            self._say(shortfall)
        return list(status["problems"])

    def _wait(self) -> None:
        deadline, has_begun = time.monotonic() + self._spec.timeout, False
        while time.monotonic() < deadline:
            state = self._client.get_object("/profile_status").get("state")
            if state not in ("armed", "recording"):
                return
            if state == "recording" and not has_begun:
                request, has_begun = self._spec.request, True
                deadline = time.monotonic() + (request.seconds or request.max_seconds)
            time.sleep(POLL_SECONDS / 4)
