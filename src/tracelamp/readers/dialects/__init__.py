"""Turns each producer's and vendor's spellings into our meanings. No later stage knows a spelling."""

import functools
import re
from collections.abc import Collection, Iterable
from typing import Any, TypeVar

from tracelamp.common.memo import memoized
from tracelamp.model.meanings import Meaning
from tracelamp.model.stacks import Frame
from tracelamp.model.trace import Kind
from tracelamp.readers.dialects import (
    ascend,
    c10d,
    cuda,
    inductor,
    intel,
    kernel_libraries,
    kineto,
    lightning,
    mtia,
    plain_words,
    pytorch,
    rocm,
    rocprof,
    sglang,
    tensorflow,
    viztracer,
    vllm,
    xla,
)
from tracelamp.readers.dialects.base import Arguments, Bookkeeping, ChromeEvent, no_answer

# Where two have an answer, the earlier one's holds.
DIALECTS = (
    kineto.DIALECT,
    mtia.DIALECT,
    ascend.DIALECT,
    inductor.DIALECT,
    c10d.DIALECT,
    pytorch.DIALECT,
    lightning.DIALECT,
    sglang.DIALECT,
    vllm.DIALECT,
    viztracer.DIALECT,
    tensorflow.DIALECT,
    kernel_libraries.DIALECT,
    cuda.DIALECT,
    rocm.DIALECT,
    rocprof.DIALECT,
    intel.DIALECT,
    xla.DIALECT,
    plain_words.DIALECT,
)
DATA_SHEETS = tuple(sheet for known in DIALECTS for sheet in known.data_sheets)
SERVERS = tuple(known for known in DIALECTS if known.step_label is not no_answer)
# By the builder's column that they fill.
ARGUMENT_READERS: dict[str, list[Arguments[Any]]] = {
    "attributes": [reader for known in DIALECTS for reader in known.attributes],
    "cost": [reader for known in DIALECTS for reader in known.costs],
}

_LONGEST_SEARCHED = 300
_PARAMETERS = re.compile(r"(?<=[\w>])\((?!anonymous)")
_Answer = TypeVar("_Answer")


def _first(answers: Iterable[_Answer | None]) -> _Answer | None:
    return next((answer for answer in answers if answer is not None), None)


@functools.cache
def _patterns() -> list[tuple[int, re.Pattern[str]]]:
    spellings = {
        meaning: [known.meanings[meaning] for known in DIALECTS if meaning in known.meanings]
        for meaning in Meaning
    }
    return [(int(meaning), re.compile("|".join(found))) for meaning, found in spellings.items() if found]


@memoized
def meaning_of(name: str) -> int:
    """Bits of `Meaning`."""
    found = sum(meaning for meaning, pattern in _patterns() if pattern.search(name, 0, _LONGEST_SEARCHED))
    # The names of TF32 kernels say float32 too.
    return found & ~int(Meaning.FP32_MATMUL) if found & int(Meaning.TF32_MATMUL) else found


@functools.cache
def _category_patterns(of_kernels: bool) -> list[tuple[str, re.Pattern[str]]]:
    spellings = [
        pair
        for known in DIALECTS
        for pair in (known.kernel_categories if of_kernels else known.op_categories).items()
    ]
    return [(category, re.compile(pattern)) for category, pattern in spellings]


@memoized
def category_of(name: str, is_kernel: bool) -> str:
    """Empty where the name says nothing. A kernel's patterns never apply to the host, where users choose the names."""
    # A kernel's parameters say little about it: an elementwise kernel may take a matmul's.
    searched = _PARAMETERS.split(name[:_LONGEST_SEARCHED], 1)[0] if is_kernel else name[:_LONGEST_SEARCHED]
    return next(
        (category for category, pattern in _category_patterns(is_kernel) if pattern.search(searched)), ""
    )


@memoized
def kind_of(event: ChromeEvent) -> Kind | Bookkeeping | None:
    return _first(known.kind(event) for known in DIALECTS)


@memoized
def frame_of(name: str) -> Frame | None:
    frame = _first(known.frame(name) for known in DIALECTS)
    return frame and frame._replace(meaning=meaning_of(name), category=category_of(name, frame.is_kernel))


@memoized
def step_number(name: str) -> int | None:
    return _first(known.step_number(name) for known in DIALECTS)


def captured_batch_size(name: str) -> int | None:
    return _first(known.captured_batch_size(name) for known in DIALECTS)


def repeats(file_name: str, names_in_folder: Collection[str]) -> bool:
    return any(known.repeats(file_name, names_in_folder) for known in DIALECTS)


def is_front_end(file_name: str) -> bool:
    return any(known.is_front_end(file_name) for known in DIALECTS)
