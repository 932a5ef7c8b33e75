"""Stand-ins for the profiling routes of SGLang and vLLM. `python stock_servers.py sglang PORT` serves the first."""

import gzip
import http.server
import json
import os
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from support import document, event, op

NOT_FOUND = (404, "")


def steps(marker, count):
    return [
        span
        for at in range(0, 100 * count, 100)
        for span in (event("user_annotation", marker, at, 50), op("aten::mm", at + 1, 9))
    ]


class Sglang:
    """It writes each trace at once, and under SGLANG_PROFILE_V2 takes any start or stop of ours to be fatal."""

    def __init__(self, **info):
        self.info, self.starts, self.has_crashed = {"tp_size": 1, **info}, [], False

    def get(self, path):
        return (
            (200, json.dumps(self.info | {"has_crashed": self.has_crashed})) if "info" in path else NOT_FOUND
        )

    def post(self, path, body):
        self.has_crashed |= os.environ.get("SGLANG_PROFILE_V2") == "1"
        if path == "/start_profile":
            self.starts.append(body)
            trace = document(steps("step[DECODE bs=1]", body.get("num_steps", 0)))
            Path(body["output_dir"], f"{body['profile_id']}-TP-0.trace.json.gz").write_bytes(
                gzip.compress(trace)
            )
        return 200, ""


class Vllm:
    """Each read of its metrics runs a step. `body` is what it does with a start's: read, ignore or refuse."""

    def __init__(self, folder, body, max_iterations=0):
        self.is_profiling, self.posts = False, []
        self._folder, self._body, self._most = folder, body, max_iterations
        self._steps = self._first = 0

    def get(self, path):
        self._steps += path == "/metrics"
        return {
            "/version": (200, '{"version": "0.13.0"}'),
            "/start_profile": (405, ""),
            "/metrics": (200, f"vllm:iteration_tokens_total_count {self._steps}\n"),
        }.get(path, NOT_FOUND)

    def post(self, path, body):
        self.posts.append(path)
        if path == "/stop_profile":
            ran = self._steps - self._first
            trace = document(steps("execute_new_0_cached_1", min(ran, self._most or ran)))
            (self._folder / "worker.pt.trace.json").write_bytes(trace)
        elif body and self._body == "refuse":
            return 422, ""
        elif self._body == "read":
            if self.is_profiling:
                return 409, ""
            self._most = body.get("max_iterations", self._most)
        self.is_profiling, self._first = path == "/start_profile", self._steps
        return 200, ""


def _listening(server, port):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self._answer(*server.get(self.path))

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self._answer(*server.post(self.path, json.loads(body or "{}")))

        def _answer(self, status, text):
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(text.encode())

    return http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler)


@contextmanager
def served(server):
    with _listening(server, 0) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}"
        finally:
            listener.shutdown()


if __name__ == "__main__":
    _listening(Sglang(), int(sys.argv[2])).serve_forever()
