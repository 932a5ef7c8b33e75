"""XLA's profiler server, for `tracelamp capture xla://…`. It is only ever started on request."""

import sys
from importlib import import_module

from tracelamp.capture.store import Store, describe

_servers: dict[int, object] = {}  # A server stops when its object is dropped.


def start(port: int, store: Store) -> None:
    """Does nothing in a job that has neither framework, or if the server is running."""
    module = next((name for name in ("torch_xla", "jax") if name in sys.modules), None)
    if module is None or port in _servers:
        return
    _servers[port] = None
    try:
        if module == "jax":
            _servers[port] = import_module("jax.profiler").start_server(port)
        else:
            _servers[port] = import_module("torch_xla.debug.profiler").start_server(port)
    except Exception as error:
        store.note("hook-unavailable", f"XLA's profiler server: {describe(error)}")
        return
    store.note("xla-server-open", f"port {port}")
    print(
        f"tracelamp: XLA's profiler server is on port {port} of every network interface, with no authentication.",
        file=sys.stderr,
    )
