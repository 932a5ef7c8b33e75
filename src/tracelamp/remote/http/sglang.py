"""Stock SGLang.

Its by-stage mode can crash the scheduler and mixes stages, so this asks for plain windows, which are split
afterwards by annotation. Each starts at the next batch, so that no idle loop before it is recorded.
"""

import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tracelamp.common.errors import TracelampError
from tracelamp.common.stages import DECODE, PREFILL
from tracelamp.remote.http import files
from tracelamp.remote.http.client import POLL_SECONDS, QUIET_SECONDS, SAVE_SECONDS, CaptureSpec, Client
from tracelamp.remote.http.sglang_profiler import require_first_profiler

_NO_ROUTE = "That looks like a router or proxy. Give the address of the SGLang server itself."
_NEVER = 2**62
_STEPS_FOR_EACH_WANTED = 8  # Decode steps far outnumber prefills.
_MOST_WINDOWS = 8
# By the server's device. Given several, torch's profiler takes CUDA, and with no such device records only the CPU.
_DEVICE_ACTIVITIES = {"cpu": [], "xpu": ["XPU"], "mlu": ["MLU"]}


class Sglang:
    name = "SGLang"

    def __init__(self, client: Client, spec: CaptureSpec, say: Callable[[str], None]) -> None:
        self._client, self._spec, self._say = client, spec, say
        self._folder = (spec.server_folder or spec.folder).absolute()
        self._ranks = 1
        info = client.get_object("/server_info")
        self._info = info if "tp_size" in info else client.get_object("/get_server_info")

    def capture(self) -> list[str]:
        """Returns the ranks' failures."""
        spec, request, failures = self._spec, self._spec.request, []
        require_first_profiler(self._client.url, self._info, self._say)
        self._try_it()
        wanted = (
            dict.fromkeys(request.stages or [PREFILL, DECODE], request.steps or 1) if request.by_stage else {}
        )
        steps = request.steps and request.steps * (_STEPS_FOR_EACH_WANTED if wanted else 1)
        counts: Counter[str | None] = Counter()
        for number in range(_MOST_WINDOWS):
            written = self._window(steps, QUIET_SECONDS * 2 if number else spec.timeout)
            if not written and not number:
                raise self._client.no_traffic(spec.timeout)
            if written and len(written) < self._ranks:
                failures.append(
                    f"only {len(written)} of {self._ranks} ranks wrote a trace. See the server's log"
                )
            if written and wanted:
                counts += files.stage_counts(written, request.min_batch)
            if (
                not written
                or request.seconds
                or all(counts[stage] >= count for stage, count in wanted.items())
            ):
                break
        for stage, count in wanted.items():
            if counts[stage] < count:
                self._say(f"only {counts[stage]} of {count} {stage} steps came")
        return failures

    def _try_it(self) -> None:
        """An empty window proves the key, the server's state and the folder, and counts the ranks."""
        profile_id = self._start({"activities": ["CPU"], "with_stack": False})
        self._client.require(self._client.send("POST", "/stop_profile", timeout=SAVE_SECONDS), _NO_ROUTE)
        written = files.wait_for(lambda: self._files(profile_id), 1)
        for path in written:
            with suppress(OSError):
                path.unlink()
        if not written:
            raise files.not_visible(self._folder)
        self._ranks = len(written)

    def _window(self, steps: int | None, patience: float) -> list[Path]:
        spec, seconds = self._spec, self._spec.request.seconds
        on_device = _DEVICE_ACTIVITIES.get(str(self._info.get("device")), ["GPU"])
        fields: dict[str, Any] = {"activities": ["CPU", *on_device], "with_stack": spec.with_stack}
        # With a count it ends by itself, even if we are killed.
        profile_id = self._start(
            fields | {"record_shapes": True, "start_step": 1, "num_steps": steps or 10_000}
        )
        try:
            self._say("armed; waiting for a step")
            began = self._wait(profile_id, seconds or spec.request.max_seconds, patience)
        except BaseException:
            with suppress(TracelampError):
                if not self._stop():
                    self._disarm()
            raise
        if not began:
            self._disarm()
            return []
        return files.bring(
            files.wait_for(lambda: self._files(profile_id), self._ranks), spec.folder, move=True
        )

    def _wait(self, profile_id: str, longest: float, patience: float) -> bool:
        """Whether the window ever opened. Only a stop can tell, and it fails if there is none."""
        armed_at = quiet_since = time.monotonic()
        busy_at = None
        while not self._files(profile_id):
            time.sleep(POLL_SECONDS)
            is_busy, now = self._is_busy(), time.monotonic()
            quiet_since, busy_at = (now, busy_at or now) if is_busy else (quiet_since, busy_at)
            is_late = now > (busy_at + longest if busy_at else armed_at + patience)
            if is_late or (is_busy is not None and now > quiet_since + QUIET_SECONDS):
                if self._files(profile_id) or self._stop():
                    return True
                if is_late:
                    return bool(self._files(profile_id))
                quiet_since = now
        return True

    def _is_busy(self) -> bool | None:
        """None where it does not say."""
        loads = self._client.get_object("/v1/loads").get("loads")
        if not isinstance(loads, list):
            return None
        return any(
            isinstance(at, dict) and (at.get("num_running_reqs") or at.get("num_waiting_reqs"))
            for at in loads
        )

    def _start(self, fields: dict[str, Any]) -> str:
        profile_id = f"{time.strftime('%H%M%S')}-{os.urandom(3).hex()}"
        body = {**fields, "output_dir": str(self._folder), "profile_id": profile_id}
        response = self._client.send("POST", "/start_profile", body)
        if response.status_code == 500:
            raise TracelampError(
                f"{self._client.url} answered 500 to /start_profile, as SGLang does when a profile is already running. "
                "Wait for that one, or POST /stop_profile. Its log has the cause."
            )
        self._client.require(response, _NO_ROUTE)
        return profile_id

    def _stop(self) -> bool:
        return self._client.send("POST", "/stop_profile", timeout=SAVE_SECONDS).is_success

    def _disarm(self) -> None:
        """It cannot cancel a start that is waiting, but a later one replaces it."""
        if not self._client.send("POST", "/start_profile", {"start_step": _NEVER}).is_success:
            self._stop()

    def _files(self, profile_id: str) -> list[Path]:
        return sorted(self._folder.glob(f"{profile_id}-TP-*.trace.json*"))
