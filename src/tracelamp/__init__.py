"""A profiler for machine-learning jobs that names the line behind every operator and kernel."""

from tracelamp._version import __version__

# Not typing.TYPE_CHECKING: importing typing would be most of this package's import time.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from tracelamp.capture.api import profile
    from tracelamp.capture.spans import span
    from tracelamp.common.errors import TracelampError
    from tracelamp.run import Run, load

__all__ = ["Run", "TracelampError", "__version__", "load", "profile", "span"]

_HOMES = {
    "Run": "tracelamp.run",
    "TracelampError": "tracelamp.common.errors",
    "load": "tracelamp.run",
    "profile": "tracelamp.capture.api",
    "span": "tracelamp.capture.spans",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tracelamp' has no attribute {name!r}")
    from importlib import import_module

    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
