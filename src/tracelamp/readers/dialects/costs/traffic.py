"""Cost models of the operators that do little arithmetic for each byte that they move."""

import re
from itertools import zip_longest
from math import prod

from tracelamp.model.costs import Cost
from tracelamp.readers.dialects import aten
from tracelamp.readers.dialects.costs.operands import Model, Operands, Tensor

# FLOPs for each element. These are rough, and never what binds.
_NORM_FLOPS, _SOFTMAX_FLOPS, _UPDATE_FLOPS = 5, 5, 10
_COMPARISON = re.compile(aten.pattern(aten.COMPARISONS))


def _pointwise(call: Operands) -> Cost:
    tensors = call.tensors()
    if "where" not in call.op and not call.op.endswith(("_", "backward")) and len(tensors) > 1:
        # An `out=` tensor comes last. It is written, and not read.
        tensors = tensors[: 3 if re.search("addc|lerp|clamp|masked", call.op) else 2]
    sizes = zip_longest(*(reversed(tensor.shape) for tensor in tensors), fillvalue=1)
    # A Python number arrives as a tensor with no dimensions, and does not widen the result.
    widest = max(tensors, key=lambda at: (bool(at.shape), "float" in at.dtype, at.element_bytes))
    dtype = (
        tensors[0].dtype if call.op.endswith("_") else "bool" if _COMPARISON.match(call.op) else widest.dtype
    )
    output = Tensor([max(size) if all(size) else 0 for size in sizes][::-1], dtype)
    masks = [Tensor(output.shape, "bool")] if call.op == "aten::native_dropout" else []
    return call.cost("elementwise", output.elements, tensors, [output, *masks])


def _fill(call: Operands) -> Cost:
    return call.cost("elementwise", 0, [], [call[0]])


def _copy(call: Operands) -> Cost:
    target, source = call[0], call[1]
    converts = (
        (source.dtype, target.dtype) if source.dtype != target.dtype else (_layout(source), _layout(target))
    )
    is_change = source.elements == target.elements and converts[0] != converts[1]
    return call.cost("elementwise", 0, [source], [target], converts=converts if is_change else ())


def _layout(tensor: Tensor) -> str:
    """Its dimensions as they lie in memory, the outermost first."""
    order = sorted(
        (at for at in range(len(tensor.strides)) if tensor.shape[at] > 1), key=lambda at: -tensor.strides[at]
    )
    return f"layout {order}".replace(", ", ",")


def _concatenation(call: Operands) -> Cost:
    parts = call.lists()[0]
    return call.cost("elementwise", 0, parts, [parts[0].shaped(sum(part.elements for part in parts))])


def _reduction(call: Operands) -> Cost:
    given = call[0]
    at = 2 if "norm" in call.op else 1
    dims = {dim % max(len(given.shape), 1) for dim in call.numbers(at)}
    kept = [size for dim, size in enumerate(given.shape) if dims and dim not in dims]
    if len(call.tensors()) > 1 and call.op in ("aten::max", "aten::min") and not dims:  # Of two tensors.
        return _pointwise(call)
    return call.cost("reduction", given.elements, [given], [given.shaped(*kept)])


def _scan(call: Operands) -> Cost:
    read = call.tensors()[: 2 if "backward" in call.op else 1]
    to_float = "softmax" in call.op and call.value(2) == "True"
    output = Tensor(read[0].shape, "float32" if to_float else read[0].dtype)
    return call.cost(
        "reduction", output.elements * (_SOFTMAX_FLOPS if "softmax" in call.op else 1), read, [output]
    )


def _pooling(call: Operands) -> Cost:
    if "backward" in call.op:
        gradient, given, *indices = call.tensors()
        return call.cost("reduction", given.elements, [gradient, *indices], [given])
    given = call[0]
    output = given.shaped(given.elements // prod(call.numbers(2) or call.numbers(1) or [0]))
    indices = [Tensor(output.shape, "int64")] if "indices" in call.op else []
    return call.cost("reduction", given.elements, [given], [output, *indices])


def _norm(call: Operands) -> Cost:
    read = call.tensors()[: 2 if "backward" in call.op else 1]
    return call.cost(
        "norm", _NORM_FLOPS * read[0].elements * len(read), read, [read[0].shaped(*read[0].shape)]
    )


def _with_outputs_given(call: Operands) -> Cost:
    """A server's kernels are handed their outputs, so every tensor among the arguments moves once."""
    tensors = sorted(call.tensors(), key=lambda tensor: -tensor.elements)
    family = "norm" if "norm" in call.op else "elementwise"
    if "fused_add" in call.op:  # It updates the input and the residual in place.
        return call.cost(family, _NORM_FLOPS * tensors[0].elements, tensors, tensors[:2])
    output = call[0]
    tensors.remove(output)
    if not tensors or tensors[0].elements < output.elements:  # It returns its output after all.
        tensors = [output, *tensors]
    return call.cost(family, _NORM_FLOPS * output.elements, tensors, [output])


def _rotary(call: Operands) -> Cost:
    """Queries and keys are turned in place. Little of the table of angles is read."""
    turned = call.tensors()[1:-1]
    return call.cost("elementwise", 3 * sum(tensor.elements for tensor in turned), turned, turned)


def _lookup(call: Operands) -> Cost:
    """Only the chosen rows of the table are read."""
    is_embedding = "embedding" in call.op
    table, indices = call[0], call[1 if is_embedding else 2]
    width = (
        1
        if call.op == "aten::gather"
        else table.elements // table.shape[0 if is_embedding else int(call.value(1) or 0)]
    )
    chosen = table.shaped(indices.elements, width)
    output = table.shaped(call[2].elements, width) if "bag" in call.op else chosen
    return call.cost("embedding" if is_embedding else "elementwise", 0, [chosen, indices], [output])


def _embedding_backward(call: Operands) -> Cost:
    """The whole table's gradient is written, though most of it is zeros."""
    gradient = call[0]
    output = gradient.shaped(int(call.value(2)), gradient.shape[-1])
    return call.cost("embedding", gradient.elements, [gradient, call[1]], [output])


def _update(call: Operands) -> Cost | None:
    """Over lists of tensors. A fused optimizer writes all but the gradients, and the others write one list."""
    lists = [
        [at.shaped(sum(at.elements for at in tensors)) for at in tensors[:1]] for tensors in call.lists()
    ]
    if not lists[0]:
        return None
    first = lists[0][0]
    read = [whole for one in lists for whole in one if whole.elements == first.elements]
    if "_fused_" in call.op:
        return call.cost("optimizer", _UPDATE_FLOPS * first.elements, read, read[1:])
    read = read[1:] if re.search("copy|zero", call.op) else read
    is_norm = "norm" in call.op
    return call.cost(
        "reduction" if is_norm else "elementwise", first.elements, read, [] if is_norm else [first]
    )


MODELS: tuple[tuple[str, Model], ...] = (
    (aten.pattern(aten.POINTWISE), _pointwise),
    (aten.pattern(aten.FILLS), _fill),
    (r"aten::copy_", _copy),
    (r"aten::cat", _concatenation),
    (aten.pattern(aten.REDUCTIONS), _reduction),
    (aten.pattern(aten.SCANS), _scan),
    (r"aten::(max_pool[123]d_with_indices|avg_pool[23]d)(_backward)?", _pooling),
    (aten.pattern(aten.NORMS), _norm),
    (r"(_C|sgl_kernel|aiter)::(\w*rms_?norm\w*|\w+_and_mul)", _with_outputs_given),
    (r"(_C|sgl_kernel)::rotary_embedding", _rotary),
    (r"aten::(embedding|_embedding_bag(_forward_only)?|index_select|gather)", _lookup),
    (r"aten::embedding_dense_backward", _embedding_backward),
    (r"aten::(_foreach_\w+|_fused_(adamw?|sgd|adagrad)_)", _update),
)
