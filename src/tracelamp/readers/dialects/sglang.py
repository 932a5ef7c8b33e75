"""SGLang: the annotation around each step, and the names of its files."""

import re
from collections.abc import Collection

from tracelamp.common.memo import memoized
from tracelamp.common.stages import Label, mode_name, stage_name
from tracelamp.readers.dialects.base import Dialect

_STEP = re.compile(r"step\[(\w+)((?: [^\]]*)?)\]")
_PAIR = re.compile(r"\b(bs|toks)=(\d{1,15})\b")
_MERGED = re.compile(r"merged-(.+?)(?:-EXTEND|-DECODE)?\.trace\.json\.gz")


def step_marker(stage: str, batch_size: int | None, tokens: int | None) -> str:
    counts = "".join(f" {key}={at}" for key, at in (("bs", batch_size), ("toks", tokens)) if at is not None)
    return f"step[{mode_name(stage)}{counts}]"


def is_profile(file_name: str) -> bool:
    return file_name.endswith(".trace.json.gz") and (
        "-TP-" in file_name or bool(_MERGED.fullmatch(file_name))
    )


@memoized
def _step_label(name: str) -> Label | None:
    match = _STEP.fullmatch(name)
    if match is None:
        return None
    numbers = {key: int(value) for key, value in _PAIR.findall(match[2])}
    size = numbers.get("bs")
    # Verifying a draft is decode too, but gives an unknown number of tokens.
    return Label(
        stage_name(match[1]), size, numbers.get("toks", size if match[1].upper() == "DECODE" else None)
    )


def _repeats(file_name: str, others: Collection[str]) -> bool:
    """It merges its ranks' files into one more."""
    merged = _MERGED.fullmatch(file_name)
    return merged is not None and any(f"{merged[1]}-TP-" in name for name in others if name != file_name)


DIALECT = Dialect(
    kernel_categories={"attention": r"store_kvcache|set_(mla_)?kv_buffer|create_\w+_kv_indices"},
    step_label=_step_label,
    repeats=_repeats,
)
