"""The annotations with which SGLang and vLLM mark their steps and their graph captures."""

import re

from tracelamp.common.memo import remembered
from tracelamp.common.stages import DECODE, IDLE, MIXED, PREFILL, Label, stage_name

_N = r"(\d{1,15})"
_SGLANG = re.compile(r"step\[(\w+)((?: [^\]]*)?)\]")
_PAIR = re.compile(rf"\b(bs|toks)={_N}\b")
_VLLM_REQUESTS = re.compile(rf"execute_new_{_N}_cached_{_N}")
_VLLM_TOKENS = re.compile(
    rf"execute_(?:\d+_)?context_{_N}\((?:sq)?{_N}[^)]*\)_generation_{_N}\((?:sq)?{_N}[^)]*\)"
)
_CAPTURE = re.compile(rf"capture_{_N}_\w+")


@remembered
def sglang_step(name: str) -> Label | None:
    match = _SGLANG.fullmatch(name)
    if match is None:
        return None
    numbers = {key: int(value) for key, value in _PAIR.findall(match[2])}
    size = numbers.get("bs")
    # Verifying a draft is decode too, but gives an unknown number of tokens.
    return Label(
        stage_name(match[1]), size, numbers.get("toks", size if match[1].upper() == "DECODE" else None)
    )


@remembered
def vllm_step(name: str) -> Label | None:
    if match := _VLLM_TOKENS.fullmatch(name):
        new, new_tokens, running, running_tokens = map(int, match.groups())
        return Label(_stage(new, running), new + running, new_tokens + running_tokens)
    if match := _VLLM_REQUESTS.fullmatch(name):
        new, running = map(int, match.groups())
        return Label(_stage(new, running), new + running, None if new else running)
    return None


def captured_batch_size(name: str) -> int | None:
    match = _CAPTURE.fullmatch(name)
    return int(match[1]) if match else None


def _stage(prefilling: int, decoding: int) -> str:
    return (MIXED if decoding else PREFILL) if prefilling else DECODE if decoding else IDLE
