"""What a job was asked to record."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from tracelamp.common.errors import UsageError
from tracelamp.common.stages import IDLE, stage_name

DEFAULT_SKIP = 3
DEFAULT_STEPS = 5
DEFAULT_SECONDS = 20.0
SECONDS_FOR_ASKED_STEPS = 300.0
DEFAULT_MB = 256.0
MB_FOR_ASKED_STEPS = 1024.0
DEFAULT_KEEP = 3
DEFAULT_KEEP_MB = 2048.0
DEFAULT_COOL_DOWN = 60.0


@dataclass(frozen=True)
class Request:
    skip: int
    steps: int | None
    max_seconds: float
    max_mb: float
    # The step count is a default, so fewer will do where it would overrun the budget.
    flexible: bool
    has_default_steps: bool = False  # Nothing was said about which steps to record.
    seconds: float | None = None
    by_stage: bool = False
    stages: list[str] = field(default_factory=list)
    min_batch: int = 0
    memory: bool = False
    shapes: bool = True
    left_out: list[str] = field(default_factory=list)  # Activities.
    # The rest is about the whole job.
    standby: bool = False
    every: int | None = None
    on_slow: float | None = None
    cool_down: float = DEFAULT_COOL_DOWN
    keep: int = DEFAULT_KEEP
    keep_mb: float = DEFAULT_KEEP_MB
    xla_port: int | None = None
    sample: bool = True

    @classmethod
    def checked(
        cls,
        *,
        whole_block: bool,
        skip: int | None = None,
        steps: int | None = None,
        seconds: float | None = None,
        max_seconds: float | None = None,
        max_mb: float | None = None,
        by_stage: bool = False,
        stages: Any = None,
        min_batch: int | None = None,
        memory: bool = False,
        standby: bool = False,
        every: int | None = None,
        on_slow: float | str | None = None,
        cool_down: float | None = None,
        keep: int | None = None,
        keep_mb: float | None = None,
        xla_port: int | None = None,
        sample: bool = True,
    ) -> "Request":
        """With `whole_block`, what is not given means everything; otherwise a few steady steps."""
        flags = {"by_stage": by_stage, "memory": memory, "standby": standby, "sample": sample}
        for name, flag in flags.items():
            _flag(name, flag)
        if xla_port is not None and whole_number("xla_port", xla_port, 1) >= 2**16:
            raise UsageError(f"xla_port must be below 65536, not {xla_port}")
        if seconds is not None and steps is not None:
            raise UsageError("Give steps or seconds, not both.")
        names = _stage_names(stages)
        by_stage = by_stage or bool(names) or min_batch is not None
        has_triggers = every is not None or on_slow is not None
        if standby and not has_triggers and (by_stage or (skip, steps) != (None, None)):
            raise UsageError(
                "In standby nothing is recorded until asked. Give the steps to tracelamp capture."
            )
        whole_block = (whole_block and not by_stage and not has_triggers) or seconds is not None
        count = (None if whole_block else DEFAULT_STEPS) if steps is None else whole_number("steps", steps, 1)
        if every is not None and count is not None:
            if whole_number("every", every, 1) < count and steps is not None:
                raise UsageError(f"every must be at least steps, {steps}, not {every}")
            count = min(count, every)
        asked = steps is not None or seconds is not None
        length = positive_number("seconds", seconds, 0) or None
        time_budget = max(SECONDS_FOR_ASKED_STEPS, 2 * (length or 0)) if asked else DEFAULT_SECONDS
        # A stage may come only once, as a prompt's prefill does, so none of its steps is skipped.
        default_skip = 0 if whole_block or by_stage else DEFAULT_SKIP
        return cls(
            skip=default_skip if skip is None else whole_number("skip", skip, 0),
            steps=count,
            max_seconds=positive_number("max_seconds", max_seconds, time_budget),
            max_mb=positive_number("max_mb", max_mb, MB_FOR_ASKED_STEPS if asked else DEFAULT_MB),
            flexible=not asked and not whole_block,
            has_default_steps=not (whole_block or has_triggers or asked) and skip is None,
            seconds=length,
            by_stage=by_stage,
            stages=names,
            min_batch=0 if min_batch is None else whole_number("min_batch", min_batch, 1),
            memory=memory,
            standby=standby,
            every=None if every is None else whole_number("every", every, 1),
            on_slow=None if on_slow is None else _multiple(on_slow),
            cool_down=positive_number("cool_down", cool_down, DEFAULT_COOL_DOWN),
            keep=DEFAULT_KEEP if keep is None else whole_number("keep", keep, 1),
            keep_mb=positive_number("keep_mb", keep_mb, DEFAULT_KEEP_MB),
            xla_port=xla_port,
            sample=sample,
        )

    @classmethod
    def received(cls, given: dict[str, Any]) -> "Request":
        """From another process. A wrong value is refused here, since later it would be a fault inside the job."""
        request = cls(**given)
        for known in fields(cls):
            name, value = known.name, getattr(request, known.name)
            if value is None and known.type in (int | None, float | None):
                continue
            if known.type in (int, int | None):
                whole_number(name, value, 0 if name in ("skip", "min_batch") else 1)
            elif known.type in (float, float | None):
                positive_number(name, math.nan if value is None else value, 0)
            elif known.type is bool:
                _flag(name, value)
            elif not isinstance(value, list) or not all(isinstance(item, str) for item in value):
                raise UsageError(f"{name} must be a list of names, not {value!r}")
        return request

    @property
    def is_whole_block(self) -> bool:
        return self.skip == 0 and self.steps is None and not self.standby


def _flag(name: str, value: bool) -> None:
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be True or False, not {value!r}")


def whole_number(name: str, value: int, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise UsageError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return operator.index(value)


def positive_number(name: str, value: float | None, default: float) -> float:
    if value is None:
        return default
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise UsageError(f"{name} must be a number above 0, not {value!r}")
    return float(value)


def _multiple(value: float | str) -> float:
    try:
        multiple = float(value.lower().removesuffix("x") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        multiple = math.nan
    if not 1 < multiple < math.inf:
        raise UsageError(f"on_slow must be a multiple above 1, such as 3x, not {value!r}")
    return multiple


def _stage_names(given: Any) -> list[str]:
    listed = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    parts = [part for item in listed for part in (item.split(",") if isinstance(item, str) else [item])]
    names = [] if given is None else [stage_name(part) for part in parts]
    if None in names or IDLE in names:
        raise UsageError(f"stages must be names such as prefill or decode, and not idle; not {given!r}")
    return list(dict.fromkeys(filter(None, names)))
