"""XLA, with JAX and torch_xla on it: the names of its instructions, its host events and its files."""

import re
from collections.abc import Collection
from math import prod

from tracelamp.model.attributes import Facts
from tracelamp.model.categories import PRODUCTS
from tracelamp.model.costs import Cost
from tracelamp.model.devices import Peak
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind
from tracelamp.readers.dialects import rocm
from tracelamp.readers.dialects.base import DataSheet, Dialect

BOOKKEEPING = ("ThreadpoolListener::", "end: ", "MemoryAllocation", "MemoryDeallocation")
JIT_CALL = re.compile(r"PjitFunction\((.*)\)", re.DOTALL)
COMPILES = ("backend_compile", "PjRtComputationClient::Compile")
BLOCKING_FRAME = re.compile(r"(^|/)(api|array)\.py\(\d+\): (try_to_block|block_until_ready)$")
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
_LONGEST_TEXT = 2000
_RESULT = re.compile(r" = \(*(\w+)(\[[\d,]*\])")
_COPY_DONE = re.compile(r" = (\S+) copy-done\(.*%([\w.-]+)\)")
_TYPE_NAMES = {"bf": "bfloat", "f": "float", "s": "int", "u": "uint", "c": "complex"}
# By their numbers in a stored program.
ELEMENT_TYPES = {
    1: "pred", 2: "s8", 3: "s16", 4: "s32", 5: "s64", 6: "u8", 7: "u16", 8: "u32", 9: "u64", 10: "f16", 11: "f32",
    12: "f64", 15: "c64", 16: "bf16", 18: "c128", 19: "f8", 20: "f8", 23: "f8", 24: "f8", 25: "f8",
}  # fmt: skip
# From Google Cloud's pages for each. A TPU's own trace states its peak, so these serve only files that do not.
_DATA_SHEETS = (
    DataSheet("TPU v4", r"TPU v4$", "", 0, 0, Peak(275, 275, 275, 275, 1200, 275)),
    DataSheet("TPU v5e", r"TPU v5(e| Lite)", "", 0, 0, Peak(197, 197, 197, 197, 819, 393)),
    DataSheet("TPU v5p", r"TPU v5p?$", "", 0, 0, Peak(459, 459, 459, 459, 2765, 918)),
    DataSheet("TPU v6e", r"TPU v6(e| Lite)", "", 0, 0, Peak(918, 918, 918, 918, 1640, 1836)),
    # Each of a chip's two cores is a device.
    DataSheet("TPU7x", r"TPU ?v?7x", "", 0, 0, Peak(1153, 1153, 1153, 2307, 3690)),
)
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


def category(op: str, stated: str, flops: object) -> str:
    """From the `hlo_category` of a TPU's instruction. There a matmul is filed as a convolution."""
    if (
        isinstance(flops, int | float)
        and flops > 0
        and re.search("convolution|dot|matmul|custom|output fusion", stated)
    ):
        return "attention" if "attention" in op else "convolution" if "conv" in op else "matmul"
    if re.search("reduce|sort|select-and-scatter|input fusion", stated):
        return "reduction"
    return (
        "elementwise"
        if re.search("fusion|elementwise|formatting|broadcast|slice|pad|concat|gather|scatter", stated)
        else ""
    )


def cost(op: str, family: str, written: str, flops: object, moved: object) -> Cost | None:
    """From XLA's own count. `written` is the instruction's text, which only a TPU's trace has."""
    flops, moved = (float(at) if isinstance(at, int | float) and at > 0 else 0.0 for at in (flops, moved))
    result = _RESULT.search(written[:_LONGEST_TEXT])
    # A TPU multiplies in 16 bits, whatever the type of the result.
    dtype = "" if family in PRODUCTS else result_dtype(written)
    return (
        Cost(op, family, result[2] if result else "", dtype, flops, moved)
        if family and flops + moved
        else None
    )


def result_dtype(written: str) -> str:
    result = _RESULT.search(written[:_LONGEST_TEXT])
    return dtype(result[1]) if result else ""


def dtype(name: str) -> str:
    match = re.match(r"(bf|f|s|u|c)(\d+)", name)
    return f"{_TYPE_NAMES[match[1]]}{match[2]}" if match else "bool" if name == "pred" else ""


def offload_facts(written: str, moved: object) -> Facts:
    """For the instruction that waits for a copy between a TPU and its host. Memory space 5 is the host's."""
    done = _COPY_DONE.search(written[:_LONGEST_TEXT])
    if not done or "S(5)" not in done[0]:
        return {}
    size = {"bytes": moved} if isinstance(moved, int) and 0 < moved < 2**56 else {}
    return {"direction": "to_host" if "S(5)" in done[1] else "to_device", "started_by": done[2], **size}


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
        Meaning.ASYNC_START: r"-start",
        Meaning.TRANSFER: r"^(copy|send|recv)-(start|done)|^(in|out)feed",
        Meaning.COMPILE: "|".join(f"^{name}" for name in COMPILES),
        Meaning.JIT_CALL: r"^PjitFunction",
        Meaning.TO_HOST: r"^MemcpyD2H|^CopyDeviceToHost",
        Meaning.TO_DEVICE: r"^MemcpyH2D|^CopyHostToDevice",
        Meaning.TO_PEER: r"^MemcpyP2P",
        Meaning.LAYOUT: r"^(input|loop|wrapped)_transpose(_fusion)?[._\d]*(kd)?$",
    },
    op_categories={
        "matmul": r"^(dot_general|(Batch)?MatMul(V\d)?|aten__(add|b)?mm)$",
        "convolution": r"^(conv_general_dilated|Conv[23]D\w*|aten__convolution\w*)$",
    },
    kernel_categories={
        "communication": r"^((ragged-)?all[-_](reduce|gather|to[-_]all)"
        r"|reduce[-_]scatter|collective[-_](permute|broadcast)|psum|ppermute)",
        "matmul": r"^(gemm_fusion|triton_gemm|(wrapped_|ragged[-_])?dot([-_.]|$)|ynn_fusion)",
        "convolution": r"^(wrapped_)?conv(olution)?([_.]|$)",
        "reduction": r"^(wrapped_)?(reduce|sort|select[-_]and[-_]scatter)|reduce\w*_fusion|^triton_softmax",
        "elementwise": r"^(loop|input|wrapped)_|(^|_)fusion([._]\d+)*(\.kd)?$|EigenMetaKernel"
        r"|^(copy|reshape|broadcast|convert|transpose|pad|iota|slice|concatenate|add|multiply|gather|scatter"
        r"|dynamic[-_](update[-_])?slice)([._]\d+)*$",
    },
    data_sheets=_DATA_SHEETS,
    repeats=_repeats,
)
