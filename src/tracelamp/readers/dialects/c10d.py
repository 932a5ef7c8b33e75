"""torch.distributed and its backends: what they say of a collective's operation, group, number and size."""

import re
import zlib
from math import prod
from typing import Any

from tracelamp.common.memo import memoized
from tracelamp.model.attributes import Facts
from tracelamp.readers.dialects.base import Arguments, Dialect

_ANNOTATION = re.compile(r"(?:[nrxh]ccl|gloo|ucc|mpi)::?(\w+)")
_PEER = re.compile(r":(?:send|recv) \d+(?:->|<-)(\d{1,9})$")
_DESCRIBING = re.compile(rf"{_ANNOTATION.pattern}|record_param_comms|(void )?[nr]ccl(Dev)?Kernel")
# By the first of these that an operation's name holds, less its underscores and case.
_OPERATIONS = {
    "allreduce": "all_reduce", "quickreduce": "all_reduce", "psum": "all_reduce", "devicereduce": "all_reduce",
    "reducescatter": "reduce_scatter", "allgather": "all_gather", "alltoall": "all_to_all", "sendrecv": "send_recv",
    "barrier": "barrier", "broadcast": "broadcast", "permute": "permute", "send": "send", "recv": "recv",
    "coalesced": "coalesced", "gather": "gather", "scatter": "scatter", "reduce": "reduce",
}  # fmt: skip
_EXPERT_EXCHANGE = re.compile(r"(::|_|Ep)(?i:dispatch|combine)")
_BITS = re.compile(r"half|bfloat|short|float8|byte|char|bool|double|long")
_ELEMENT_BYTES = {
    "half": 2,
    "bfloat": 2,
    "short": 2,
    "float8": 1,
    "byte": 1,
    "char": 1,
    "bool": 1,
    "double": 8,
    "long": 8,
}
_KEYS = (
    "Collective name", "Process Group Name", "Process Group Ranks", "Group size", "Seq",
    "In msg nelems", "Out msg nelems", "dtype", "Input Dims", "Input type", "Dst Rank", "Src Rank",
)  # fmt: skip


@memoized
def operation(name: str) -> str:
    plain = re.sub(r"[_-]", "", name[:150].replace("(anonymous namespace)", "").partition("(")[0].lower())
    if _EXPERT_EXCHANGE.search(name[:150]):
        return "dispatch" if "dispatch" in plain else "combine"
    return next((op for spelled, op in _OPERATIONS.items() if spelled in plain), "")


def _facts(name: str, arguments: dict[str, Any]) -> Facts:
    op, group, ranks, size, sequence, sent, received, dtype, dims, types, *peers = map(arguments.get, _KEYS)
    elements, stated = max(_count(sent), _count(received)), _ANNOTATION.match(name)
    if stated and dims and not elements:
        try:
            elements, dtype = _count(prod(map(_count, dims[0]))), (types or [""])[0]
        except (TypeError, LookupError):
            return {}
    # Two groups may share a name, where each rank numbers its own.
    members = f"{zlib.crc32(ascii(ranks).encode()):x}" if ranks else ""
    bits = _BITS.search(str(dtype).lower())
    facts: Facts = {
        "collective": operation(str(op or (stated[1] if stated else ""))),
        "group": f"{'' if group is None else group}/{members}".strip("/"),
        "group_size": _count(size),
        "bytes": elements * (_ELEMENT_BYTES[bits[0]] if bits else 4),
        "dtype": dtype if isinstance(dtype, str) else "",
    }
    numbered = {"sequence": _count(sequence)} if _count(sequence, -1) >= 0 else {}
    return {key: value for key, value in facts.items() if value} | numbered | _peer(name, peers, ranks)


def is_annotation(name: str) -> bool:
    """Of the span that a backend opens for a collective, on the host."""
    return bool(_ANNOTATION.match(name))


def group_name(group: str) -> str:
    """From the attribute `group`."""
    return group.rpartition("/")[0] or group


def _peer(name: str, stated: list[Any], ranks: Any) -> dict[str, int]:
    """The other end of a send or receive. torch counts it within the group, whose ranks it lists if they are few."""
    in_name = _PEER.search(name)
    peer = max(_count(value, -1) for value in [*stated, in_name and int(in_name[1])])
    members = [] if ranks is None else re.findall(r"\d{1,9}|\.\.\.", str(ranks))
    if peer < 0 or "..." in members or peer >= len(members) > 0:
        return {}
    return {"peer": int(members[peer]) if members else peer}


def _count(value: Any, missing: int = 0) -> int:
    return value if type(value) is int and 0 <= value < 2**56 else missing


DIALECT = Dialect(
    op_categories={"communication": r"^gloo:"},
    # Symmetric memory's kernels, and anyone's custom or fused collective. Only a kernel's own name counts, and not its
    # template's arguments: a norm may reduce across a warp with something called AllReduce.
    kernel_categories={
        "communication": r"^[^<]*(?i:all_?reduce|all_?gather|reduce_?scatter|all_?(to|2)_?all)"
        r"|multimem_|symmetric_memory::|^(void )?(put|wait)_signal_kernel"
    },
    attributes=(Arguments(lambda _, name: bool(_DESCRIBING.match(name)), _KEYS, _facts),),
)
