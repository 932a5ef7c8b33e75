"""XLA, with JAX and torch_xla on it: the names of its instructions, its host events and its files."""

import re
from collections.abc import Collection
from math import prod

from tracelamp.model.attributes import Facts
from tracelamp.model.costs import Cost
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind
from tracelamp.readers.dialects import rocm
from tracelamp.readers.dialects.base import Dialect

BOOKKEEPING = ("ThreadpoolListener::", "end: ", "MemoryAllocation", "MemoryDeallocation")
JIT_CALL = re.compile(r"PjitFunction\((.*)\)", re.DOTALL)
COMPILES = ("backend_compile", "PjRtComputationClient::Compile")
EXECUTES = re.compile(r"Executable::Execute|Executable_Execute|tpu::System::Execute")
NOT_A_SCOPE = re.compile(
    r"(?:p?jit|xla_\w+|shmap_body)\(.*\)|while|body|cond|branch_\d+_fun|checkpoint|remat2?|rematted_computation"
    r"|closed_call|core_call|custom_[jv][vj]p_call\w*|shard_map|(?:aten|xla|prim)__\w+\.\d+|gradient_tape|gradients"
)
TRANSFORM = re.compile(r"(?:jvp|transpose|vmap|pmap|custom_[jv][vj]p\w*)\((.*)\)")
BACKWARD = re.compile(r"transpose\(|(?:^|/)(?:gradient_tape|gradients)/|_backward\b")

_LAZY_CALL = "ScheduleSyncTensorsGraph"
_COPY, _FILL = (
    re.compile(rf"Memcpy|Copy[A-Z]\w+To|{rocm.COPY_KERNEL}"),
    re.compile(rf"Memset|{rocm.FILL_KERNEL}"),
)
_DETAIL = re.compile(r"\b(\w+):(\d{1,18}(?:\.\d+|(?:,\d{1,18})+)?)")
_MOST_THREADS_A_BLOCK = 2048
_NUMBERS = {"regs": "registers", "occ_pct": "occupancy", "size": "bytes", "num_bytes": "bytes"}


def is_call(name: str) -> bool:
    """Whether a host event runs a compiled program."""
    return name == _LAZY_CALL or bool(JIT_CALL.fullmatch(name))


def thunk_kind(name: str) -> Kind:
    return Kind.MEMCPY if _COPY.match(name) else Kind.MEMSET if _FILL.match(name) else Kind.KERNEL


def phase(op_name: str, paths: list[str]) -> str:
    """Of an instruction outside the backward pass, from its name and its source files."""
    if any("/optax/" in path or "/torch/optim/" in path for path in paths):
        return "optimizer"
    return "forward" if "jvp(" in op_name or any("/torch/nn/" in path for path in paths) else ""


def collective_series(instruction: str) -> str:
    """A collective has no group here, but each instruction runs in the same order on every device."""
    return instruction.replace("-done", "")


def cost(op: str, category: str, flops: object, moved: object) -> Cost | None:
    """None for an instruction that multiplies no matrices. On a TPU a matmul is filed as a convolution."""
    if not (
        isinstance(flops, int | float) and flops > 0 and re.search("convolution|dot|matmul|custom", category)
    ):
        return None
    family = "attention" if "attention" in op else "convolution" if "conv" in op else "matmul"
    return Cost(op, family, "", "", float(flops), float(moved if isinstance(moved, int | float) else 0))


def launch_facts(details: str) -> Facts:
    """From a GPU event's details, such as `regs:32 static_shared:0 grid:8,1,1 occ_pct:50`."""
    stated = dict(_DETAIL.findall(details))
    # Some TensorFlow releases wrote uninitialised memory here, which shows in a block that no GPU could run.
    if not 0 < prod(map(float, stated.get("block", "1").split(","))) <= _MOST_THREADS_A_BLOCK:
        return {}
    sizes = {key: float(text) for key, text in stated.items() if "," not in text}
    facts: dict[str, float | str] = {
        ours: sizes[theirs] for theirs, ours in _NUMBERS.items() if theirs in sizes
    }
    facts |= {key: f"[{stated[key].replace(',', ', ')}]" for key in ("grid", "block") if key in stated}
    if shared := [sizes[key] for key in ("static_shared", "dynamic_shared") if key in sizes]:
        facts["shared_memory"] = sum(shared)
    return facts


def _repeats(file_name: str, others: Collection[str]) -> bool:
    """It writes each XSpace again as JSON, with less in it."""
    if file_name == "perfetto_trace.json.gz":
        return any(name != file_name and ".trace.json" in name for name in others)
    host, is_json, _ = file_name.partition(".trace.json")
    return bool(is_json) and any(f"{host}.xplane.pb{end}" in others for end in ("", ".gz"))


DIALECT = Dialect(
    meanings={
        Meaning.COLLECTIVE: r"^((ragged-)?all[-_](reduce|gather|to[-_]all)"
        r"|reduce[-_]scatter|collective[-_](permute|broadcast)|psum|ppermute)",
        Meaning.ASYNC_START: r"-start",
        Meaning.TRANSFER: r"^(copy|send|recv)-(start|done)|^(in|out)feed",
        Meaning.COMPILE: "|".join(f"^{name}" for name in COMPILES),
        Meaning.JIT_CALL: r"^PjitFunction",
    },
    repeats=_repeats,
)
