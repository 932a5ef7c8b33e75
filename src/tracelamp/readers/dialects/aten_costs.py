"""The arithmetic and memory traffic of torch's matmul, convolution and attention, from their shapes."""

import json
import re
from math import isfinite, prod
from typing import Any

from tracelamp.model.costs import Cost
from tracelamp.readers.dialects.base import Arguments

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

Shape = list[int]


def _has_cost(category: str, op: str) -> bool:
    return op in _FIRST_MATRIX or op in _CONVOLUTIONS or bool(_ATTENTION.fullmatch(op))


def _cost(op: str, arguments: dict[str, Any]) -> Cost | None:
    dims = arguments.get("Input Dims") or arguments.get("Input dims") or []
    types, values = arguments.get("Input type", []), arguments.get("Concrete Inputs", [])
    try:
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
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError):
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


ARGUMENTS = Arguments(_has_cost, ("Input Dims", "Input dims", "Input type", "Concrete Inputs"), _cost)
