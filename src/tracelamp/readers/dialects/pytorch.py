"""PyTorch: the names of its operators, annotations, Python frames and kernels, in whichever format they arrive."""

import re

from tracelamp.common.memo import memoized
from tracelamp.model.meanings import Meaning
from tracelamp.model.stacks import Frame
from tracelamp.model.trace import Kind
from tracelamp.readers.dialects import aten, costs
from tracelamp.readers.dialects.base import ChromeEvent, Dialect

MODULE_FRAME = "nn.Module: "
STEP_MARKER = "ProfilerStep#"
LOADER = "enumerate(DataLoader)#"
# Annotations that we make, for data that goes from one thread or process to another.
LOADING, WAITING = "[loading data]", "[waiting for data]"
# In Inductor's generated module, each fused CPU kernel is called from a line of its own.
KERNEL_CALL = re.compile(r"\s*(cpp_fused\w*)\(")

_STEP = re.compile(rf"{STEP_MARKER}(\d{{1,18}})")
_AUTOGRAD_WRAPPER = "autograd::engine::evaluate_function: "
_BACKWARD_NODE = re.compile(r"[\w:]*Backward[0-9s]*|torch::autograd::(AccumulateGrad|CopySlices|CppNode<.*>)")
_FUSED_KERNEL = re.compile(r"(graph_\d+_)?cpp_fused\w*")
_PHASE_ANNOTATIONS = ((LOADER, "data"), ("Optimizer.", "optimizer"))
# What emit_nvtx appends to an operator's name.
_EMITTED = re.compile(r", (?:seq|stashed seq|op_id|sizes|input_op_ids) = .*", re.DOTALL)
_SEQUENCE = re.compile(r", (?:stashed )?seq = (\d{1,9})")
_SIZES = re.compile(r", sizes = (\[.*?\])(?:, \w+ = |$)")
_LONG_KERNEL_NAME = 60
_NAMESPACES = re.compile(r"^void |\(anonymous namespace\)::|<unnamed>::|\b(?:at::native|at|c10|std)::")
# Templates such as elementwise_kernel say little without the functor that they were made for.
_FUNCTOR = re.compile(r"\w*(?:Functor|Ops?\b|_kernel_cuda|_kernel_impl\b|KernelImpl|_kernel\b)\w*")
_GENERIC_FUNCTORS = re.compile(r"gpu_kernel|[AB]?(?:Unary|Binary)Functor|ReduceOp$")


@memoized
def is_annotation(name: str) -> bool:
    """For formats in which torch's own annotations cannot be told from operators by category."""
    return name.startswith(STEP_MARKER) or _annotated_phase(name) is not None


def nvtx_range(text: str) -> tuple[str, int | None, str]:
    """Its name, sequence number and shape."""
    sequence, sizes = _SEQUENCE.search(text), _SIZES.search(text)
    return _EMITTED.sub("", text), int(sequence[1]) if sequence else None, sizes[1] if sizes else ""


def short_kernel(name: str) -> str:
    """`void at::native::foo_kernel<4, AddFunctor<float>>(int, …)` becomes `foo_kernel<AddFunctor>`."""
    if len(name) <= _LONG_KERNEL_NAME:
        return name
    plain = _NAMESPACES.sub("", name)
    head = re.split(r"[<(]", plain, maxsplit=1)[0].strip()
    arguments = plain[len(head) :]
    if not head or not arguments.startswith("<"):
        return head or name
    functors = (found for found in _FUNCTOR.findall(arguments[:2000]) if not _GENERIC_FUNCTORS.match(found))
    first_argument = re.match(r"<([A-Za-z_]\w{11,})[>,]", arguments)
    return f"{head}<{next(functors, first_argument[1] if first_argument else '…')}>"


def _step_number(name: str) -> int | None:
    match = _STEP.fullmatch(name)
    return int(match[1]) if match else None


def _frame(name: str) -> Frame | None:
    if name.startswith(_AUTOGRAD_WRAPPER):
        return Frame("op", name, role="backward", wraps=name.removeprefix(_AUTOGRAD_WRAPPER))
    if _BACKWARD_NODE.fullmatch(name):
        return Frame("op", name, role="backward")
    if _FUSED_KERNEL.fullmatch(name):
        return Frame("op", name, is_kernel=True)
    phase = "data" if name in (LOADING, WAITING) else _annotated_phase(name)
    return Frame("annotation", name, role=phase) if phase else None


def _annotated_phase(name: str) -> str | None:
    return next(
        (phase for prefix, phase in _PHASE_ANNOTATIONS if name.startswith(prefix) and "#" in name), None
    )


def _kind(event: ChromeEvent) -> Kind | None:
    """The autograd profiler, from before Kineto, files kernels under a process of this name."""
    return Kind.KERNEL if event.pid == "CUDA functions" else None


DIALECT = Dialect(
    meanings={
        Meaning.COMPILE: r"\(dynamo_timed\)$",
        Meaning.GRAPH_CALL: r"^CompiledFunction$|^## Call CompiledFxGraph",
        Meaning.OPTIMIZER_STEP: r"^Optimizer\.step#",
        Meaning.FUSED_UPDATE: r"^aten::_(foreach|fused)_|multi_tensor_apply|^Torch-Compiled Region",
        Meaning.BUILT_IN: r"^aten::",
        Meaning.MATRIX_PRODUCT: r"^aten::(add)?mm$",
        Meaning.BATCHED_PRODUCT: r"^aten::b(add)?b?mm$",
        Meaning.SOFTMAX: r"^aten::_?(safe_|masked_)?softmax(_backward_data)?$|softmax_warp|cunn_SoftMax",
        Meaning.UNFUSED_ATTENTION: r"^aten::_scaled_dot_product_attention_math$",
        Meaning.SIXTEEN_BIT: r"(multi_tensor_apply|CatArray).*(BFloat16|Half|OpaqueType<2)",
    },
    op_categories={category: aten.pattern(names) for category, names in aten.BY_CATEGORY.items()},
    kernel_categories={
        "norm": r"at::native::.*((layer|batch|group)_norm|(Layer|Group)Norm|RowwiseMoments|GammaBeta|FusedParams)",
        "optimizer": r"at::native::.*Fused(Adam|Sgd|Adagrad)",
        "embedding": r"at::native::.*([eE]mbedding|compute_grad_weight|sum_and_scatter|krn_partial)",
        "convolution": r"at::native::.*(conv_depthwise|im2col|col2im|vol2col)",
        "elementwise": r"elementwise_kernel|elementwise_grid_stride|CatArray|fused_dropout"
        r"|multi_tensor_apply(?!.*(LpNorm|Adam|SGD|LAMB))"
        r"|at::native::.*(index|gather|upsample|_pad|triu_tril|roll_|chunk_cat|split_with_sizes)",
        "reduction": r"at::native::.*(reduce_kernel|[pP]ool|scan|[sS]ort|[tT]op[kK]|loss)"
        r"|cunn_SoftMax|softmax_warp|(?i:lpnorm)",
    },
    kind=_kind,
    frame=_frame,
    costs=costs.ARGUMENTS,
    step_number=_step_number,
)
