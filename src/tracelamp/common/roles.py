"""Whose code a Python frame is. This decides which line on a stack owns the time."""

import re
import sys
from collections.abc import Sequence
from typing import Literal

Role = Literal[
    "user",
    "model",
    "trainer",
    "library",
    "framework",
    "generated",
    "backward",
    "import",
    "compile",
    "recompute",
    "wait",
    "select",
    "take",
    "fetch",
]

LINE_WORTH = {"user": 3, "model": 3, "trainer": 3, "library": 2, "framework": 1, "backward": 1}

_FRAMEWORKS = frozenset(
    {
        "torch", "functorch", "torchgen", "torch_xla", "torch_npu", "triton", "sympy",
        "jax", "jaxlib", "flax", "optax", "tensorflow",
        "lightning", "pytorch_lightning", "lightning_fabric", "lightning_utilities", "tracelamp",
    }
)  # fmt: skip

# torch strips site-packages from the paths in its traces, so there these can only be told by name.
_KNOWN_LIBRARIES = frozenset(
    {
        "transformers", "diffusers", "accelerate", "peft", "trl", "timm", "datasets", "tokenizers",
        "torchvision", "torchaudio", "torchmetrics", "torchrec", "deepspeed", "megatron", "apex",
        "sglang", "sgl_kernel", "vllm", "aiter", "flash_attn", "flashinfer", "xformers", "einops",
        "triton_kernels", "deep_gemm", "csrc",
        "numpy", "scipy", "pandas", "PIL", "tqdm", "zmq", "ray", "msgspec", "pydantic", "psutil",
    }
)  # fmt: skip

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_STANDARD = re.compile(r".*/(?:lib(?:64)?/python\d\.\d+t?|Lib)/")
_GENERATED = re.compile(r"torchinductor|inductor_cache|torch_compile_cache|(^|/)c[a-z2-7]{51}\.py$")
# Servers' files that only pass a call on, to a graph, a compiled function or a matmul, wherever they are installed.
_DISPATCHERS = re.compile(
    r"(^|/)(torch_guard|kernel_shape_profiler)\.py$"
    r"|(^|/)(vllm|sglang)/(.*/)?(compilation/\w+|\w*cuda_?graph\w*|custom_op|_custom_ops|multi_platform"
    r"|layers/(linear|utils|quantization/[\w/]+))\.py$"
)
# What decorators call the function that they put around another.
_WRAPPER = re.compile(r"(\w+_)?wrap(per|ped)(_\w+)?|decorate_context|__torch_(function|dispatch)__")
_COMPILER_ENTRIES = {
    ("torch/_dynamo/convert_frame.py", "_compile"),
    ("torch/_inductor/compile_fx.py", "compile_fx_inner"),
    ("jax/_src/compiler.py", "compile_or_get_cached"),
    ("jax/_src/interpreters/mlir.py", "lower_jaxpr_to_module"),
}
_RECOMPUTING = {("torch/utils/checkpoint.py", "recompute_fn"), ("torch/utils/checkpoint.py", "backward")}
# A trainer's own work gets its own lines. Otherwise all of it would be on the one line that starts the trainer.
_TRAINER_FILES = re.compile(r"transformers/trainer(_seq2seq)?\.py|trl/trainer/\w+_trainer\.py")
_LIGHTNING = ("lightning/pytorch/", "pytorch_lightning/")
_LIGHTNING_WORK = {
    ("plugins/precision/precision.py", "optimizer_step"),
    ("plugins/precision/amp.py", "optimizer_step"),
    ("plugins/precision/precision.py", "clip_gradients"),
    ("plugins/precision/amp.py", "clip_gradients"),
    ("trainer/connectors/logger_connector/logger_connector.py", "log_metrics"),
    ("loops/evaluation_loop.py", "run"),
    ("trainer/trainer.py", "save_checkpoint"),
}
_SAMPLE_MODELS = ("lightning/pytorch/demos/", "pytorch_lightning/demos/", "jax/example_libraries/")
# Where a thread blocks, an event loop waits, an item is taken from a queue, and a DataLoader makes a batch.
_BETWEEN_THREADS: dict[tuple[str, str], Role] = {
    ("threading.py", "wait"): "wait",
    ("threading.py", "join"): "wait",
    ("selectors.py", "select"): "select",
    ("queue.py", "get"): "take",
    ("multiprocessing/queues.py", "get"): "take",
    ("torch/utils/data/_utils/fetch.py", "fetch"): "fetch",
}
WAITING_ROLES = ("wait", "select", "take")
_BACKWARD_CALLS = frozenset({"backward", "grad"})


def takes_over(inner: str, outer: str) -> bool:
    """Whether a frame's line owns the time in place of its caller's. The user's code outranks a library's."""
    return LINE_WORTH.get(inner, 0) >= max(LINE_WORTH.get(outer, 0), 1)


def owning_index(roles: Sequence[str]) -> int:
    """Which frame of a stack, given outermost first, owns its time. The innermost if no role counts."""
    owner, owner_role = len(roles) - 1, ""
    for at, role in enumerate(roles):
        if takes_over(role, owner_role):
            owner, owner_role = at, role
    return owner


def is_framework_code(role: str) -> bool:
    """False for the user's code, a model's and any other library's."""
    return not takes_over(role, "library")


def classify(path: str, function: str) -> tuple[Role, str]:
    """A frame's role, and its path without the part that differs between installations."""
    slashed = path.replace("\\", "/")
    if slashed.startswith("<"):
        return ("user" if slashed.startswith(("<stdin", "<ipython", "<python-input")) else "framework"), path
    if _GENERATED.search(slashed):
        return "generated", slashed.rsplit("/", 1)[-1]
    installed = _INSTALLED.match(slashed)
    inside = slashed[installed.end() :] if installed else path
    if _DISPATCHERS.search(slashed):
        return "framework", inside
    if installed:
        return package_role(inside, function), inside
    if standard := _STANDARD.match(slashed):
        inside = slashed[standard.end() :]
        if _top_name(inside) in sys.stdlib_module_names:
            return "framework", inside
    return "user", path


def classify_stripped(path: str, function: str) -> tuple[Role, str]:
    """As `classify`, for a path that may have lost its sys.path prefix."""
    role, shown = classify(path, function)
    if role == "user":
        top = _top_name(path)
        if top in _FRAMEWORKS or top in _KNOWN_LIBRARIES:
            role = package_role(path, function)
        elif top in sys.stdlib_module_names:
            role = "framework"
    # Such a trace has only the lines of definitions, and a wrapper's says nothing of what it ran.
    return "framework" if not is_framework_code(role) and _WRAPPER.fullmatch(function) else role, shown


def package_role(inside: str, function: str) -> Role:
    """The role of a function in an installed package, from the path inside site-packages."""
    name = function.rsplit(".", 1)[-1]
    if inside == "torch/autograd/__init__.py" and name in _BACKWARD_CALLS:
        return "backward"
    if (inside, name) in _COMPILER_ENTRIES:
        return "compile"
    if (inside, name) in _RECOMPUTING:
        return "recompute"
    is_trainers = _TRAINER_FILES.fullmatch(inside) and name != "train"  # That says no more than its caller.
    if is_trainers or (in_lightning(inside), name) in _LIGHTNING_WORK:
        return "trainer"
    if any(folder in inside for folder in _SAMPLE_MODELS):
        return "model"
    if _top_name(inside) in _FRAMEWORKS:
        return "framework"
    return "model" if name.startswith("forward") or "/models/" in inside else "library"


def in_lightning(path: str) -> str:
    """The rest of a path in either of Lightning's packages, and empty for any other."""
    return next((path.removeprefix(folder) for folder in _LIGHTNING if path.startswith(folder)), "")


def role_between_threads(path: str, function: str) -> Role | None:
    """For a function of the standard library or a framework, by its path as shown."""
    return _BETWEEN_THREADS.get((path, function))


def is_framework(package: str) -> bool:
    return package in _FRAMEWORKS


def _top_name(path: str) -> str:
    return path.split("/", 1)[0].removesuffix(".py")
