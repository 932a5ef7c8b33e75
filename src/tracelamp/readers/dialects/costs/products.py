"""Cost models of the operators that multiply matrices."""

import re
from functools import partial
from math import prod

from tracelamp.model.costs import Cost
from tracelamp.readers.dialects.costs.operands import Model, Operands, Tensor

_VECTOR_BYTES = 16  # Tensor cores load rows in vectors of this size.
_WORTH_PADDING_FROM = 32
# Backward makes five products to forward's two.
_ATTENTION_BACKWARD = 2.5
# Where `is_causal` is among the arguments, forward and backward.
_IS_CAUSAL_AT = {
    "product_flash_attention_for_cpu": (4, 7),
    "product_flash": (4, 11),
    "product_efficient": (6, 11),
    "product_cudnn": (6, 14),
    "product_fused": (5, 13),
    "aten::_flash": (8, 11),
    "flash_attn::": (5, 11),
}


def _matmul(first: int, call: Operands, *, is_transposed: bool = False) -> Cost | None:
    """`is_transposed` is for a weight that is given as [outputs, inputs]."""
    left, right = call[first], call[first + 1]
    columns = right.shape[-2 if is_transposed else -1] if len(right.shape) > 1 else 1
    is_narrow = left.element_bytes == 1  # It gives a wider result.
    output = Tensor([*left.shape[:-1], columns], "bfloat16" if is_narrow else left.dtype)
    flops = 2 * left.elements * columns * (2 if left.dtype == "float4" else 1)
    rows, size = prod(left.shape[:-1]), _misaligned(left, right, output)
    cost = call.cost("matmul", flops, [left, right], [output], rows=rows, dtype=left.dtype, misaligned=size)
    return cost if flops else None


def _misaligned(*matrices: Tensor) -> int:
    """The length of a matrix's rows in memory, where they do not start on a vector's edge."""
    for matrix in (at for at in matrices if len(at.shape) > 1 and at.element_bytes):
        pitch = max(matrix.strides[-2:]) if matrix.strides else matrix.shape[-1]
        if pitch * matrix.element_bytes % _VECTOR_BYTES and min(matrix.shape[-2:]) >= _WORTH_PADDING_FROM:
            return pitch
    return 0


def _grouped(call: Operands) -> Cost:
    """The groups divide whichever dimension is ragged, so together they are one product."""
    left, right = call[0], call[1]
    is_batched = len(left.shape) == len(right.shape)
    rows = prod(left.shape[:-1]) if is_batched else left.shape[-2]
    groups = call[4 if "scaled" in call.op else 2].elements if len(left.shape) + len(right.shape) == 4 else 1
    output = Tensor([groups * rows, right.shape[-1]], "bfloat16")
    return call.cost(
        "matmul", 2 * rows * left.shape[-1] * right.shape[-1], [left, right], [output], rows=rows
    )


def _experts(call: Operands) -> Cost | None:
    """Tokens, both stacks of weights, and each token's chosen experts. Routing is data, so it is taken to be even."""
    tokens, up, down, chosen = (call[at] for at in range(4))
    (count, width), (experts, up_outputs, stored_width), (_, each) = tokens.shape, up.shape, chosen.shape
    packing = width / stored_width  # 4-bit weights are stored several to an element.
    flops = 2 * count * each * width * (up_outputs + down.shape[2] * packing)
    in_use = 1 - (1 - min(each / experts, 1)) ** count
    moved = 2 * tokens.bytes + in_use * (up.bytes + down.bytes)
    dtype = "float8" if up.dtype == "float8" else tokens.dtype
    cost = call.cost("moe", flops, [tokens, up], [tokens], rows=count, bytes=moved, dtype=dtype)
    return cost if down.shape[:2] == [experts, width] else None


def _convolution(call: Operands) -> Cost:
    given, weight = call[0], call[1]
    stride, padding, dilation = (call.numbers(at) for at in (3, 4, 5))
    edges = list(zip(given.shape[2:], weight.shape[2:], stride * 3, padding * 3, dilation * 3, strict=False))
    if not edges:
        raise ValueError
    if call.value(6) == "True":  # Transposed.
        sizes = [
            (size - 1) * step - 2 * pad + gap * (kernel - 1) + 1 for size, kernel, step, pad, gap in edges
        ]
        output, swept = given.shaped(given.shape[0], weight.shape[1] * int(call.value(8)), *sizes), given
    else:
        sizes = [
            (size + 2 * pad - gap * (kernel - 1) - 1) // step + 1 for size, kernel, step, pad, gap in edges
        ]
        output = swept = given.shaped(given.shape[0], weight.shape[0], *sizes)
    return call.cost("convolution", 2 * _positions(swept) * weight.elements, [given, weight], [output])


def _convolution_backward(call: Operands) -> Cost | None:
    output, given, weight = (call[at] for at in range(3))
    wanted = [at == "true" for at in re.findall("true|false", call.value(10).lower())][:2] or [True, True]
    # Each gradient is made from the output's and from the other of the two.
    made = [tensor for tensor, is_wanted in zip((given, weight), wanted, strict=True) if is_wanted]
    moved = output.bytes + len(made) * (given.bytes + weight.bytes)
    flops = 2 * len(made) * _positions(given if call.value(7) == "True" else output) * weight.elements
    return call.cost("convolution", flops, [given, weight], made, bytes=float(moved)) if flops else None


def _positions(image: Tensor) -> int:
    return image.shape[0] * prod(image.shape[2:])


def _attention(sequence_at: int, call: Operands) -> Cost | None:
    is_backward = call.op.endswith("backward")
    query, key, value = (call[at + is_backward] for at in range(3))
    if len(query.shape) != 4:  # Sequences of several lengths, packed together. The lengths are data.
        return None
    causal_at = next(places for name, places in _IS_CAUSAL_AT.items() if name in call.op)[is_backward]
    is_masked = call.value(causal_at) == "True" and query.shape[sequence_at] == key.shape[sequence_at]
    pairs = prod(query.shape[:-1]) * key.shape[sequence_at] / (2 if is_masked else 1)
    flops = 2 * pairs * (query.shape[-1] + value.shape[-1]) * (_ATTENTION_BACKWARD if is_backward else 1)
    tensors = [query, key, value, query.shaped(*query.shape[:-1], value.shape[-1])]
    read, written = (tensors, tensors) if is_backward else (tensors[:3], tensors[3:])
    return call.cost("attention", flops, read, written)


MODELS: tuple[tuple[str, Model], ...] = (
    (
        r"aten::(b?mm|mv|_int_mm|_scaled_mm(_v2)?)|sgl_kernel::(fp8|int8)(_blockwise)?_scaled_mm",
        partial(_matmul, 0),
    ),
    (r"aten::(addmm|addmv|baddbmm|_addmm_activation)_?|_C::cutlass_scaled_mm", partial(_matmul, 1)),
    (r"aten::_weight_int8pack_mm|aiter::gemm_a8w8\w*", partial(_matmul, 0, is_transposed=True)),
    (r"aten::_(scaled_)?grouped_mm(_v2)?", _grouped),
    (r"(vllm|sglang)::(in|out)place_fused_experts|aiter::fused_moe_?", _experts),
    (r"aten::convolution", _convolution),
    (r"aten::convolution_backward", _convolution_backward),
    (r"aten::_scaled_dot_product_(flash|efficient|cudnn|fused)_attention\w*", partial(_attention, -2)),
    (r"aten::_flash_attention_(for|back)ward|flash_attn::_flash_attn_(for|back)ward", partial(_attention, 1)),
)
