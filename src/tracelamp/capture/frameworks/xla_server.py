"""XLA's profiler server, for `tracelamp capture xla://…`. It is only ever started on request."""

from tracelamp.capture.frameworks.base import Framework
from tracelamp.capture.runtime.store import Store
from tracelamp.common.debug import say_in_job

_servers: dict[int, object] = {}  # A server stops when its object is dropped. None is for one that failed.


def start(port: int, frameworks: list[Framework], store: Store) -> None:
    """Does nothing if the job has no framework with such a server, or if the port has been tried."""
    if port in _servers:
        return
    try:
        started = (framework.start_server(port) for framework in frameworks)
        server = next((server for server in started if server is not None), None)
    except Exception as error:
        _servers[port] = None
        store.note_fault("hook-unavailable", "XLA's profiler server", error)
        return
    if server is not None:
        _servers[port] = server
        store.note("xla-server-open", f"port {port}")
        say_in_job(
            f"XLA's profiler server is on port {port} of every network interface, with no authentication."
        )
