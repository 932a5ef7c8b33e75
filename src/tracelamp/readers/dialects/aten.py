"""torch's own operators by what they do, and its names for types."""

import re

from tracelamp.model.categories import Category

# Each is alternatives for a regular expression, apart by white space.
COMPARISONS = "eq ne lt le gt ge isnan isinf isfinite logical_(and|or|not|xor)"
POINTWISE = rf"""
    {COMPARISONS} add sub rsub mul div true_divide floor_divide remainder fmod pow neg abs sign sgn reciprocal
    r?sqrt exp2? expm1 log(2|10|1p)? logit a?(sin|cos|tan)h? atan2 erfc? floor ceil round trunc square lerp
    addcmul addcdiv clamp(_min|_max)? maximum minimum (_s_)?where masked_fill nan_to_num
    (relu|gelu|silu|mish|elu|leaky_relu|sigmoid|tanh|softplus|hard(tanh|swish|sigmoid)|threshold)(_backward)?
    bitwise_(and|or|not|xor) tri[lu] native_dropout(_backward)? (mse|smooth_l1|huber)_loss_backward
"""
FILLS = "fill zero uniform normal bernoulli exponential random"
REDUCTIONS = "(nan)?sum mean prod (a|arg)?(max|min) all any var std var_mean (linalg_vector_)?norm logsumexp"
SCANS = "cumsum cumprod _(log_|safe_)?softmax(_backward_data)?"
NORMS = r"""
    (native_(layer|batch|group)_norm|_fused_rms_norm|(cudnn|miopen)_batch_norm)(_backward)? _native_batch_norm_legit\w*
"""

BY_CATEGORY: dict[Category, str] = {
    "matmul": r"""
        (add|b|badd|addb)?b?mm (add)?mv v?dot _addmm_activation _int_mm _(scaled_)?(grouped_)?mm(_v2)?
        _weight_int[48]pack_mm\w* mkldnn_linear\w* linear matmul
    """,
    "attention": r"_scaled_dot_product_(flash|efficient|cudnn|fused)_attention\w* _(flash|efficient|cudnn)_attention_\w+",
    "convolution": r"conv[123]d conv_transpose[123]d _?convolution\w* (cudnn|miopen|mkldnn)_(depthwise_)?convolution\w*",
    "norm": rf"{NORMS} (layer|batch|group|instance|rms)_norm batch_norm_\w+",
    "embedding": r"_?embedding\w*",
    "optimizer": "_fused_(adamw?|sgd|adagrad)",
    "reduction": rf"""
        {REDUCTIONS} {SCANS} (log_)?softmax sort topk multinomial nonzero _?unique\w* _foreach_norm _?\w*_pool[123]d\w*
        nll_loss\w* (mse|smooth_l1|huber)_loss binary_cross_entropy
    """,
    "elementwise": rf"""
        {POINTWISE} {FILLS} copy cat arange _foreach_\w+ _?index\w* gather scatter\w* upsample_\w+ \w+_pad[123]d\w*
        roll flip
    """,
}

_TYPES = {
    "float": "float32", "double": "float64", "half": "float16", "long int": "int64", "long": "int64", "__int64": "int64",
    "long long": "int64", "int": "int32", "short int": "int16", "short": "int16", "signed char": "int8",
    "unsigned char": "uint8", "unsigned int": "uint32", "complex<float>": "complex64", "complex<double>": "complex128",
    "bfloat16": "bfloat16", "bool": "bool",
}  # fmt: skip
_SMALL_FLOAT = re.compile(r"c10::Float([48])_")


def pattern(names: str) -> str:
    """For those operators, in place or not."""
    return rf"^aten::(?:{'|'.join(names.split())})_?$"


def dtype(written: object) -> str:
    """Empty for what is no tensor's type."""
    if not isinstance(written, str):
        return ""
    if small := _SMALL_FLOAT.match(written):
        return f"float{small[1]}"
    name = written.removeprefix("struct ").removeprefix("c10::")
    return _TYPES.get(written if name == written else name.lower(), "")


def operator_dtype(written: list[object]) -> str:
    """That of its first tensor of floats, or of its first of any. Small floats come with scales of a wider type."""
    dtypes = [name for name in map(dtype, written) if name]
    ranked = sorted(dtypes, key=lambda name: (name not in ("float8", "float4"), "float" not in name))
    return ranked[0] if ranked else ""


def element_bytes(name: str) -> int:
    """0 for an unknown type. float4 is stored in pairs."""
    bits = re.search(r"\d+", name)
    return max(int(bits[0]) // 8, 1) if bits else int(name == "bool")
