"""`tracelamp run --http`: the routes, served from the launcher."""

import re
import socket
import threading
from pathlib import Path

import uvicorn

from tracelamp.common.errors import UsageError
from tracelamp.web.access import is_loopback
from tracelamp.web.app import make_app
from tracelamp.web.profiles import Profiles

_ADDRESS = re.compile(r"(?:(\[[0-9a-fA-F:]+\]|[\w.-]+):)?([0-9]{1,5})")


class Listener:
    """It takes its port at once, so that a mistake shows before the job starts."""

    def __init__(self, address: str, token: str | None) -> None:
        match = _ADDRESS.fullmatch(address)
        if match is None or int(match[2]) >= 2**16:
            raise UsageError(f"--http takes PORT or HOST:PORT, not {address!r}.")
        host, self._token = match[1] or "127.0.0.1", token
        if not token and not is_loopback(host):
            raise UsageError(
                f"Listening on {host} needs a token. Set TRACELAMP_HTTP_TOKEN, or give only a port."
            )
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host.strip("[]"), int(match[2])), family=family)
        except OSError as error:
            raise UsageError(
                f"Cannot listen on {address}: {error.strerror}. Give another to --http."
            ) from error
        self.url = f"http://{host}:{self._socket.getsockname()[1]}"
        self._profiles: Profiles | None = None

    def serve(self, run_folder: Path, allowed: Path) -> None:
        """Starts serving, if it has not."""
        if self._profiles is None:
            self._profiles = Profiles(run_folder, allowed)
            config = uvicorn.Config(
                make_app(self._profiles, self._token), log_level="critical", proxy_headers=False
            )
            threading.Thread(target=uvicorn.Server(config).run, args=([self._socket],), daemon=True).start()

    def finish(self) -> None:
        if self._profiles is not None:
            self._profiles.wait()
