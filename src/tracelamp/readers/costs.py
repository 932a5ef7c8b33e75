"""The arithmetic and memory traffic of matmul, convolution and attention, from their shapes or from XLA's statistics."""

import json
import re
from math import isfinite, prod
from typing import Any

import numpy as np

from tracelamp.common.memo import remembered
from tracelamp.model.arrays import Array, none
from tracelamp.model.trace import Cost, Costs

_FIRST_MATRIX = {
    "aten::mm": 0,
    "aten::bmm": 0,
    "aten::addmm": 1,
    "aten::baddbmm": 1,
    "aten::_addmm_activation": 1,
    "aten::_scaled_mm": 0,
}
_CONVOLUTIONS = ("aten::convolution", "aten::convolution_backward")
_ATTENTION = re.compile(r"aten::_scaled_dot_product_(flash|efficient|cudnn)_attention(_for_cpu)?(_backward)?")
_IS_CAUSAL_AT = {"flash": (4, 11), "flash_for_cpu": (4, 7), "efficient": (6, 11), "cudnn": (6, 14)}
# Backward makes five products to forward's two.
_ATTENTION_BACKWARD = 2.5
_DTYPES = {
    "float": ("float32", 4), "double": ("float64", 8), "c10::Half": ("float16", 2), "c10::BFloat16": ("bfloat16", 2),
}  # fmt: skip
_XLA = "xla"
_SEPARATOR = "\x1f"

Shape = list[int]


@remembered
def has_cost(op: str) -> bool:
    return op in _FIRST_MATRIX or op in _CONVOLUTIONS or bool(_ATTENTION.fullmatch(op))


def torch_key(op: str, dims: str, types: str, values: str) -> str:
    """The three are JSON, as in the trace."""
    return _SEPARATOR.join([op, dims, types, values])


def xla_key(op: str, category: str, flops: object, moved: object) -> str:
    """Empty for an instruction that multiplies no matrices. On a TPU a matmul is filed as a convolution."""
    if not (
        isinstance(flops, int | float) and flops > 0 and re.search("convolution|dot|matmul|custom", category)
    ):
        return ""
    family = "attention" if "attention" in op else "convolution" if "conv" in op else "matmul"
    return _SEPARATOR.join(
        [_XLA, op, family, str(flops), str(moved if isinstance(moved, int | float) else 0)]
    )


def costs(keys: Array | None, names: list[str]) -> Costs:
    """`keys` is a column beside the spans that indexes `names`."""
    rows = none(0) if keys is None else np.flatnonzero(keys >= 0)
    if keys is None or not len(rows):
        return Costs([], rows, rows)
    distinct, which = np.unique(keys[rows], return_inverse=True)
    parsed = [_parse(names[key]) for key in distinct.tolist()]
    known = np.array([cost is not None for cost in parsed])
    return Costs(list(filter(None, parsed)), rows[known[which]], (np.cumsum(known) - 1)[which][known[which]])


@remembered
def _parse(key: str) -> Cost | None:
    op, *fields = key.split(_SEPARATOR)
    try:
        if op == _XLA:
            return Cost(fields[0], fields[1], "", "", float(fields[2]), float(fields[3]))
        dims, types, values = (json.loads(field or "[]") for field in fields)
        if op in _FIRST_MATRIX:
            family, (flops, tensors) = "matmul", _matmul(*dims[_FIRST_MATRIX[op] :][:2])
        elif op in _CONVOLUTIONS:
            count = _convolution_backward if op.endswith("backward") else _convolution
            family, (flops, tensors) = "convolution", count(dims, values)
        else:
            family, (flops, tensors) = "attention", _attention(op, dims, values)
        written = types[_FIRST_MATRIX.get(op, 0)] if types else ""
        dtype, size = ("float8", 1) if "Float8" in written else _DTYPES.get(written, ("", 0))
        shape = " \u00d7 ".join(str(tensor).replace(" ", "") for tensor in tensors[:2])
        cost = Cost(
            op,
            family,
            shape,
            dtype,
            float(flops),
            float(size * sum(map(prod, tensors))),
            min(prod(tensors[0][:-1]), 2**62),
        )
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError):
        return None  # Old traces leave out a convolution's stride, and nested tensors have no shape.
    return cost if isfinite(cost.flops) and cost.flops > 0 else None


def _whole(*shapes: Any) -> None:
    if not all(type(size) is int for shape in shapes for size in shape):
        raise TypeError


def _matmul(left: Shape, right: Shape) -> tuple[float, list[Shape]]:
    _whole(left, right)
    return 2 * prod(left) * right[-1], [left, right, [*left[:-1], right[-1]]]


def _convolution(dims: list[Shape], values: list[str]) -> tuple[float, list[Shape]]:
    given, weight = dims[:2]
    stride, padding, dilation = (json.loads(value) for value in values[3:6])
    _whole(given, weight, stride, padding, dilation)
    edges = list(zip(given[2:], weight[2:], stride * 3, padding * 3, dilation * 3, strict=False))
    if values[6] == "True":  # Transposed.
        sizes = [
            (size - 1) * step - 2 * pad + gap * (kernel - 1) + 1 for size, kernel, step, pad, gap in edges
        ]
        output = [given[0], weight[1] * int(values[8]), *sizes]
        return 2 * _positions(given) * prod(weight), [given, weight, output]
    sizes = [(size + 2 * pad - gap * (kernel - 1) - 1) // step + 1 for size, kernel, step, pad, gap in edges]
    output = [given[0], weight[0], *sizes]
    return 2 * _positions(output) * prod(weight), [given, weight, output]


def _convolution_backward(dims: list[Shape], values: list[str]) -> tuple[float, list[Shape]]:
    output, given, weight = dims[:3]
    _whole(output, given, weight)
    is_transposed = values[7:8] == ["True"]
    passes = values[10].lower().count("true", 0, 13) if values else 2  # The mask's input and weight.
    flops = 2 * passes * _positions(given if is_transposed else output) * prod(weight)
    return flops, [given, weight, output] * passes


def _positions(shape: Shape) -> int:
    return shape[0] * prod(shape[2:])


def _attention(op: str, dims: list[Shape], values: list[str]) -> tuple[float, list[Shape]]:
    match = _ATTENTION.fullmatch(op)
    assert match is not None
    is_backward = bool(match[3])
    query, key, value = dims[is_backward:][:3]
    _whole(query, key, value)
    causal_at = _IS_CAUSAL_AT[match[1] + (match[2] or "")][is_backward]
    share = 0.5 if values[causal_at : causal_at + 1] == ["True"] else 1
    flops = 2 * prod(query[:-1]) * key[-2] * (query[-1] + value[-1]) * share
    tensors = [query, key, value, [*query[:-1], value[-1]]]
    return (flops * _ATTENTION_BACKWARD, tensors * 2) if is_backward else (flops, tensors)
