"""The cost of a kernel over a long list of tensors, as in an optimizer, whose shapes torch does not record."""

import re
from typing import Any

from tracelamp.model.costs import UNTYPED_LIST, Cost
from tracelamp.readers.dialects.base import Arguments

_ELEMENTS_A_BLOCK = 65_536
# A launch with fewer blocks was ended by its number of tensors, so many of its blocks may be nearly empty.
_FULL_LAUNCH = 320
_LISTS = re.compile(r"multi_tensor_apply_kernel<.*?Metadata<(?:[^<>]*, )?(\d)>")
_FUNCTOR = re.compile(r"(\w+Functor)(?:<[^,<>]+, \d, (\d), \d>)?")


def _cost(kernel: str, arguments: dict[str, Any]) -> Cost | None:
    grid, lists, functor = arguments.get("grid"), _LISTS.search(kernel[:500]), _FUNCTOR.search(kernel[:500])
    blocks = grid[0] if isinstance(grid, list) and grid and type(grid[0]) is int else 0
    if not (lists and functor and _FULL_LAUNCH <= blocks < 2**31):
        return None
    count, elements = int(lists[1]), blocks * _ELEMENTS_A_BLOCK
    # An optimizer writes all but the gradients. The others state how many lists they read, and write one.
    is_optimizer = re.search("Adam|S[gG][dD]|Adagrad", functor[1])
    passes = 2 * count - 1 if is_optimizer else int(functor[2]) + 1 if functor[2] else count
    family = "optimizer" if is_optimizer else "elementwise"
    return Cost(functor[1], family, f"[{elements}]", UNTYPED_LIST, float(elements), 4.0 * elements * passes)


ARGUMENTS = Arguments(
    lambda category, name: category == "kernel" and "multi_tensor_apply" in name[:200], ("grid",), _cost
)
