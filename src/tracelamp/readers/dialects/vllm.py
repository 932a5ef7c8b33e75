"""vLLM: the annotations around its steps and graph captures, and its own kernels."""

import re

from tracelamp.common.memo import memoized
from tracelamp.common.stages import DECODE, IDLE, MIXED, PREFILL, Label
from tracelamp.readers.dialects.base import Dialect

_N = r"(\d{1,15})"
_REQUESTS = re.compile(rf"execute_new_{_N}_cached_{_N}")
_TOKENS = re.compile(
    rf"execute_(?:\d+_)?context_{_N}\((?:sq)?{_N}[^)]*\)_generation_{_N}\((?:sq)?{_N}[^)]*\)"
)
_CAPTURE = re.compile(rf"capture_{_N}_\w+")


@memoized
def _step_label(name: str) -> Label | None:
    if match := _TOKENS.fullmatch(name):
        new, new_tokens, running, running_tokens = map(int, match.groups())
        return Label(_stage(new, running), new + running, new_tokens + running_tokens)
    if match := _REQUESTS.fullmatch(name):
        new, running = map(int, match.groups())
        return Label(_stage(new, running), new + running, None if new else running)
    return None


def _stage(prefilling: int, decoding: int) -> str:
    return (MIXED if decoding else PREFILL) if prefilling else DECODE if decoding else IDLE


def _captured_batch_size(name: str) -> int | None:
    match = _CAPTURE.fullmatch(name)
    return int(match[1]) if match else None


DIALECT = Dialect(
    kernel_categories={
        "communication": r"cross_device_reduce",
        "attention": r"reshape_and_cache|concat_and_cache|^reduce_segments|merge_attn_states",
        "matmul": r"wvSplitK|LLGemm",
    },
    step_label=_step_label,
    steps_omit_sampling=True,  # With its V2 runner they omit the LM head too.
    captured_batch_size=_captured_batch_size,
    is_front_end=lambda file_name: ".async_llm." in file_name,
)
