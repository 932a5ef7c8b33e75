"""Keeps a worker process running checks, and replaces it when one raises, crashes or hangs."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import AbstractContextManager, suppress

from harness.rows import FAILED, Row

_POLL_SECONDS = 0.2


class Supervisor(AbstractContextManager):
    def __init__(self, runs, variables, log, deadline, patience):
        self._runs, self._log, self._deadline, self._patience = runs, log, deadline, patience
        self._variables = {**variables, "TRACELAMP_CACHE": str(runs / "cache")}
        self._worker = self._replies = None

    def __exit__(self, *exception):
        self.stop_worker()

    def run(self, check):
        """Its rows, of which there is at least one, and the seconds that it took."""
        began, rows = time.monotonic(), []
        seconds = min(check.seconds * self._patience, int(self._deadline - began))
        if seconds < 1:
            return [Row("runs", "in time", "the suite's time was used up", FAILED)], 0
        if self._worker is None or self._worker.poll() is not None:
            self._start_worker()
        folder = self._runs / check.name
        folder.mkdir()
        with suppress(BrokenPipeError):
            request = [check._replace(seconds=seconds), str(folder)]
            self._worker.stdin.write(json.dumps(request).encode() + b"\n")
        while isinstance(reply := self._next_reply(began + seconds), list):
            rows.append(Row(*reply))
        if reply is None:
            status = self._worker.poll()
            said = "still running" if status is None else f"crashed with status {status}"
            rows.append(Row("runs", f"to its end in {seconds} s", said, FAILED))
        if reply != "done":
            self.stop_worker()
        return rows or [Row("runs", "a result", "none", FAILED)], time.monotonic() - began

    def stop_worker(self):
        """With every process that it started."""
        if self._worker is not None:
            with suppress(ProcessLookupError):
                os.killpg(self._worker.pid, signal.SIGKILL)
            self._worker.wait()
            self._worker.stdin.close()
            self._replies.close()
            self._worker = None

    def _start_worker(self):
        self.stop_worker()
        reading, writing = os.pipe()
        with self._log.open("a") as log:
            self._worker = subprocess.Popen(
                [sys.executable, "-m", "harness.worker", str(writing)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[writing],
                cwd=self._runs,
                env=self._variables,
                start_new_session=True,
            )
        os.close(writing)
        self._replies = os.fdopen(reading, "rb", buffering=0)  # select() cannot see into a buffer.

    def _next_reply(self, deadline):
        """None once the worker has died or the time is up."""
        while time.monotonic() < deadline:
            has_died = self._worker.poll() is not None
            is_ready = select.select([self._replies], [], [], _POLL_SECONDS)[0]
            if is_ready and (line := self._replies.readline()).endswith(b"\n"):
                return json.loads(line)
            if has_died:
                break
        return None
