"""Requests to one server, with each way that they fail explained."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx

from tracelamp.capture.policy.request import Request
from tracelamp.common.errors import NothingToShowError, TracelampError, UsageError
from tracelamp.common.text import printable

POLL_SECONDS = 0.2
# A server that has stopped working for this long is taken to have no more traffic.
QUIET_SECONDS = 3.0
# A server writes its trace before it answers a stop.
SAVE_SECONDS = 600.0
_CONNECT_SECONDS = 5.0
_GIVE_THE_KEY = "Give it with --api-key, or in TRACELAMP_API_KEY."


@dataclass
class CaptureSpec:
    """What `tracelamp capture` is to take from a server."""

    request: Request
    timeout: float
    folder: Path
    server_folder: Path | None
    with_stack: bool


class Client:
    def __init__(self, url: str, key: str | None, timeout: float) -> None:
        try:
            parts = urlsplit(url)
            is_sound = bool(parts.hostname) and parts.port != 0 and not (parts.query or parts.username)
        except ValueError:
            is_sound = False
        if not is_sound:
            raise UsageError(
                "That is not a server's address. Give http://HOST:PORT, with any key in --api-key."
            )
        if key and not (key.isascii() and key.isprintable()):
            raise UsageError("The API key has characters that cannot be sent. Check it.")
        self.url, self._has_key, self._timeout = url.rstrip("/").removesuffix("/v1"), bool(key), timeout
        # No proxy from the environment and no redirect, so that the key goes to this server alone.
        # No connection is reused, since a server drops it after a 500.
        self._http = httpx.Client(
            limits=httpx.Limits(max_keepalive_connections=0),
            headers={"Authorization": f"Bearer {key.strip()}"} if key else {},
            trust_env=False,
        )

    def send(self, method: str, path: str, body: Any = None, timeout: float | None = None) -> httpx.Response:
        seconds = timeout or self._timeout
        try:
            limits = httpx.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS))
            return self._http.request(method, self.url + path, json=body, timeout=limits)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise TracelampError(
                f"Cannot connect to {self.url} ({error}). Check that the server is up, and its port."
            ) from error
        except httpx.TimeoutException as error:
            raise TracelampError(
                f"{self.url} did not answer {path} in {seconds:g} s. It may be loading, overloaded or hung. "
                "See its log, or raise --timeout."
            ) from error
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise TracelampError(
                f"{self.url}{path} failed ({error}). Check the address and the server's log."
            ) from error

    def get_object(self, path: str) -> dict[str, Any]:
        """Empty where the route gives none."""
        return json_object(self.send("GET", path))

    def require(self, response: httpx.Response, not_found: str) -> None:
        """`not_found` says why this server might lack the route."""
        if response.is_success:
            return
        said = str(json_object(response).get("error") or response.text)[:300]
        explanations = {
            401: f"The key was not accepted. SGLang wants its --admin-api-key here. {_GIVE_THE_KEY}"
            if self._has_key
            else f"It needs an API key. {_GIVE_THE_KEY}",
            403: "It allows no profiling from here. Start SGLang with --admin-api-key, or a control app with a token.",
            404: not_found,
            409: "Try again when that is over.",
        }
        explanation = explanations.get(response.status_code, "See the server's log.")
        status = f"{response.status_code} to {response.request.url.path}"
        raise TracelampError(f"{self.url} answered {status} ({printable(said.strip())}). {explanation}")

    def no_traffic(self, seconds: float) -> NothingToShowError:
        return NothingToShowError(
            f"{self.url} had no traffic: it ran no step in {seconds:g} s. "
            "Send it requests during the capture, or raise --timeout."
        )


def json_object(response: httpx.Response) -> dict[str, Any]:
    try:
        found = response.json()
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) and (response.is_success or "error" in found) else {}
