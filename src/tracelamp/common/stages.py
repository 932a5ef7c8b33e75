"""The labels of steps and spans."""

import functools
import operator
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from tracelamp.common.text import encodable

PREFILL, DECODE, MIXED, DRAFT, IDLE = SERVING_STAGES = ("prefill", "decode", "mixed", "draft", "idle")

_LONGEST = 200
_LARGEST_COUNT = 2**62
# SGLang's forward modes. Verifying a draft produces tokens, so it is decode, though SGLang counts it as prefill.
# A prebuilt batch only takes over a prefill that another server ran.
_SPELLINGS = {
    **dict.fromkeys(["extend", "split_prefill", "dllm_extend"], PREFILL),
    **dict.fromkeys(["target_verify", "verify"], DECODE),
    "prebuilt": IDLE,
}


class Label(NamedTuple):
    stage: str | None = None
    batch_size: int | None = None
    tokens: int | None = None


UNLABELLED = Label()


def is_serving(stages: Iterable[str]) -> bool:
    return any(stage in SERVING_STAGES for stage in stages)


def label_text(label: object) -> str | None:
    """The text of a string or an enum member, and None for anything else."""
    if isinstance(label, Enum):
        label = label.name
    return str.__str__(label)[:_LONGEST] if isinstance(label, str) and label else None


def stage_name(label: object) -> str | None:
    text = label[:_LONGEST] if type(label) is str else label_text(label)
    return _normalised(text) if text else None


@functools.lru_cache(256)
def _normalised(text: str) -> str | None:
    name = encodable(text).strip().lower().removeprefix("forwardmode.")
    return DRAFT if name.startswith("draft_extend") else _SPELLINGS.get(name, name) or None


def label_count(value: object) -> int | None:
    """A whole number from 0 up, and None for anything else. Reading a tensor would wait for its device."""
    if type(value) is int:
        return value if 0 <= value < _LARGEST_COUNT else None
    try:
        if value is None or isinstance(value, bool | Enum) or getattr(value, "is_cpu", True) is False:
            return None
        count = operator.index(value)  # type: ignore[arg-type]
    except Exception:
        return None
    return label_count(int(count))


def mode_name(stage: str) -> str:
    """A stage as SGLang would spell it. It is safe in a file's name."""
    return (
        "EXTEND"
        if stage == PREFILL
        else "".join(at if at.isascii() and at.isalnum() else "_" for at in stage.upper())
    )
