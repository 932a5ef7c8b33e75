"""How much of its time and size budgets a window has used."""

from typing import NamedTuple

from tracelamp.capture.policy.request import Request


class Usage(NamedTuple):
    busy_ns: int = 0  # How long the window has been open, less imports, compilation and pauses.
    size_bytes: int = 0  # An estimate.

    def share(self, request: Request) -> float:
        """Of whichever budget is nearer its end."""
        return max(self._time_share(request), self.size_bytes / 1e6 / request.max_mb)

    def nearer_budget(self, request: Request) -> str:
        is_time = self._time_share(request) == self.share(request)
        return f"{request.max_seconds:g} s" if is_time else f"about {request.max_mb:g} MB"

    def _time_share(self, request: Request) -> float:
        return self.busy_ns / 1e9 / request.max_seconds
