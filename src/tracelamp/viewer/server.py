"""The server. It listens on loopback, answers only with its token, and serves no file."""

import hmac
import secrets
import socketserver
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec

from tracelamp.common.debug import log_fault
from tracelamp.common.errors import TracelampError, UsageError
from tracelamp.common.text import printable
from tracelamp.viewer.answers import Answers
from tracelamp.web.access import is_loopback

_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Server(socketserver.ThreadingTCPServer):
    """It takes its port at once, so that a mistake shows before a long read."""

    daemon_threads = allow_reuse_address = True
    answers: Answers

    def __init__(self, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise UsageError(
                f"Cannot listen on port {port}: {error.strerror}. Give another to --port."
            ) from error
        self.port, self.token = self.server_address[1], secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.port}/?token={self.token}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        log_fault("a connection failed")


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        question, answers = dict(parse_qsl(query)), self.server.answers
        if refusal := self._refusal(question.get("token", "")):
            self._send(403, "text/plain", refusal.encode())
        elif path == "/":
            self._send(200, "text/html", answers.page.encode())
        elif path not in answers.routes:
            self._send(404, "text/plain", b"There is nothing at this path.")
        else:
            self._send(200, "application/json", msgspec.json.encode(self._answer(path, question)))

    def _answer(self, path: str, question: dict[str, str]) -> dict[str, Any]:
        """A selection that matches nothing is an answer too, which the page shows."""
        try:
            return {"answer": self.server.answers.routes[path](question)}
        except TracelampError as error:
            return {"error": printable(str(error))}
        except Exception as error:
            log_fault(f"answering {path} failed")
            return {
                "error": printable(f"{type(error).__name__}: {error}. Run again with --debug, and report it.")
            }

    def _refusal(self, token: str) -> str | None:
        """Any port will do in Host, since a tunnel may have another."""
        host, name = self.headers.get("Host", ""), ""
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
        if not is_loopback(name) or "@" in host:
            return "This server answers only as localhost or 127.0.0.1. From another machine, use ssh -L."
        if self.headers.get("Origin", f"http://{host}") != f"http://{host}":
            return "Requests from other sites' pages are refused."
        if not hmac.compare_digest(token.encode(), self.server.token.encode()):
            return "Open the address that tracelamp view printed, with its token."
        return None

    def _send(self, status: int, kind: str, body: bytes) -> None:
        self.send_response(status)
        for name, value in {
            **_HEADERS,
            "Content-Type": f"{kind}; charset=utf-8",
            "Content-Length": len(body),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Every request has the token in it."""
