"""Which of SGLang's two profilers a server runs.

The one behind SGLANG_PROFILE_V2 raises inside the scheduler, and so ends the server, on a stop, on a start that is not
by stage, and on any start while it records. No request tells the two apart safely, so this goes by the environment.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from tracelamp.common.errors import UsageError
from tracelamp.remote.processes import listener_environment

_VARIABLE = "SGLANG_PROFILE_V2"
_OFF = ("0", "false", "no", "n", "off")


def require_first_profiler(url: str, server_info: Mapping[str, Any], say: Callable[[str], None]) -> None:
    """Where the server's environment cannot be seen, ours stands for it: the two often share a shell or an image."""
    environments = _published(server_info) or _of_local_server(url)
    if not environments and _VARIABLE not in os.environ:
        say(f"taking {_VARIABLE} to be off there, as by default. With it on, a capture crashes SGLang")
    if any(str(known.get(_VARIABLE, "0")).lower() not in _OFF for known in environments or [os.environ]):
        raise UsageError(
            f"{url} runs with {_VARIABLE} on, under which a capture would crash it. It was left as it was. "
            "Restart it without that variable, or under tracelamp run --standby."
        )


def _published(server_info: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """A scheduler lists its variables if SGLANG_EXPOSE_OWN_ENV_VARS is set."""
    states = server_info.get("internal_states")
    listed = (at.get("env_vars") for at in states if isinstance(at, dict)) if isinstance(states, list) else ()
    return [variables for variables in listed if isinstance(variables, dict)]


def _of_local_server(url: str) -> list[Mapping[str, Any]]:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    found = listener_environment(parts.hostname or "", port, "sglang")
    return [found] if found else []
