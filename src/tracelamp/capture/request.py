"""What a recorder was asked to record."""

import math
import operator
from dataclasses import dataclass

from tracelamp.common.errors import UsageError

DEFAULT_SKIP = 3
DEFAULT_STEPS = 5
DEFAULT_SECONDS = 20.0
SECONDS_FOR_ASKED_STEPS = 300.0
DEFAULT_MB = 256.0
MB_FOR_ASKED_STEPS = 1024.0


@dataclass(frozen=True)
class Request:
    skip: int
    steps: int | None
    max_seconds: float
    max_mb: float
    # The step count is a default, so fewer will do where it would overrun the budget.
    flexible: bool
    xla_port: int | None = None

    @classmethod
    def checked(
        cls,
        skip: int | None,
        steps: int | None,
        max_seconds: float | None,
        max_mb: float | None,
        *,
        whole_block: bool,
        xla_port: int | None = None,
    ) -> "Request":
        """With `whole_block`, what is not given means everything; otherwise a few steady steps."""
        if xla_port is not None and _count("xla_port", xla_port, 1) >= 2**16:
            raise UsageError(f"xla_port must be below 65536, not {xla_port}")
        asked = steps is not None
        default_skip, default_steps = (0, None) if whole_block else (DEFAULT_SKIP, DEFAULT_STEPS)
        return cls(
            skip=default_skip if skip is None else _count("skip", skip, 0),
            steps=default_steps if steps is None else _count("steps", steps, 1),
            max_seconds=_amount(
                "max_seconds", max_seconds, SECONDS_FOR_ASKED_STEPS if asked else DEFAULT_SECONDS
            ),
            max_mb=_amount("max_mb", max_mb, MB_FOR_ASKED_STEPS if asked else DEFAULT_MB),
            flexible=not asked and not whole_block,
            xla_port=xla_port,
        )

    @property
    def is_whole_block(self) -> bool:
        return self.skip == 0 and self.steps is None


def _count(name: str, value: int, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise UsageError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return operator.index(value)


def _amount(name: str, value: float | None, default: float) -> float:
    if value is None:
        return default
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise UsageError(f"{name} must be a number above 0, not {value!r}")
    return float(value)
