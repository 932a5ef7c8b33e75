"""The filters that every reading command shares."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from tracelamp.common.errors import UsageError
from tracelamp.common.stages import stage_name
from tracelamp.model.arrays import Array
from tracelamp.model.owners import KEYS, NO_STAGE
from tracelamp.model.trace import Step

_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?", re.ASCII)


def parse_range(what: str, given: int | str | range | None) -> range | None:
    """`N` or `A-B`, inclusive."""
    if given is None or isinstance(given, range):
        return given
    match = _RANGE.fullmatch(str(given).strip())
    if match is None or int(match[1]) > int(match[2] or match[1]):
        raise UsageError(f"{what} must be a number or a range such as 2-5, not {given!r}.")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


class Condition(NamedTuple):
    key: str
    pattern: str

    def matches(self, name: str) -> bool:
        """A name such as `[python]` matches itself, though as a glob it would mean one letter."""
        return name == self.pattern or fnmatchcase(name, self.pattern)

    def __str__(self) -> str:
        return f"{self.key}={self.pattern}"


Where = str | Sequence[str] | Mapping[str, str] | None


def parse_where(given: Where) -> tuple[Condition, ...]:
    """From `KEY=GLOB`, several of them, or a mapping."""
    texts = (
        [given]
        if isinstance(given, str)
        else [f"{key}={glob}" for key, glob in given.items()]
        if isinstance(given, Mapping)
        else given or []
    )
    conditions = []
    for text in texts:
        key, _, pattern = text.partition("=")
        if key.strip() not in KEYS or not pattern:
            raise UsageError(
                f"--where takes KEY=GLOB, such as 'phase=data'; not {text!r}. The keys are {', '.join(KEYS)}."
            )
        conditions.append(Condition(key.strip(), pattern))
    return tuple(conditions)


@dataclass(frozen=True)
class Selection:
    rank: range | frozenset[int] | None = None
    step: range | None = None
    stage: str | None = None
    where: tuple[Condition, ...] = ()

    @classmethod
    def parse(
        cls,
        rank: int | str | range | None,
        step: int | str | range | None,
        stage: str | None,
        where: Where = None,
    ) -> "Selection":
        return cls(
            parse_range("rank", rank),
            parse_range("step", step),
            stage and stage_name(stage),
            parse_where(where),
        )

    def admits(self, step: Step | None) -> bool:
        """`step` is None for work outside any."""
        stage = (step and step.stage) or NO_STAGE
        return (self.step is None or (step is not None and step.number in self.step)) and (
            self.stage is None or self.stage == stage
        )

    def admitted(self, steps: list[Step]) -> Array:
        """A mask beside those steps, with one more entry for work outside any."""
        return np.array([self.admits(step) for step in [*steps, None]], np.bool_)
