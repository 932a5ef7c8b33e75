"""What traces say about their collectives: the operation, its group, its number there, and its size."""

import json
import re
import zlib
from math import prod
from typing import Any

import numpy as np

from tracelamp.common.memo import remembered
from tracelamp.model.arrays import Array, none
from tracelamp.model.trace import Message, Messages

_ANNOTATION = re.compile(r"(?:[nrxh]ccl|gloo|ucc|mpi):(\w+)")
_DESCRIBING = re.compile(rf"{_ANNOTATION.pattern}|record_param_comms|(void )?[nr]ccl(Dev)?Kernel")
# By the first of these that an operation's name holds, less its underscores and case.
_OPERATIONS = {
    "allreduce": "all_reduce", "psum": "all_reduce", "devicereduce": "all_reduce", "reducescatter": "reduce_scatter",
    "allgather": "all_gather", "alltoall": "all_to_all", "sendrecv": "all_to_all", "barrier": "barrier",
    "broadcast": "broadcast", "permute": "permute", "send": "send", "recv": "recv", "coalesced": "coalesced",
    "gather": "gather", "scatter": "scatter", "reduce": "reduce",
}  # fmt: skip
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
_SEPARATOR = "\x1f"


@remembered
def describes_one(name: str) -> bool:
    return bool(_DESCRIBING.match(name))


@remembered
def operation(name: str) -> str:
    plain = re.sub(r"[_-]", "", name[:100].partition("(")[0].lower())
    return next((op for spelled, op in _OPERATIONS.items() if spelled in plain), "")


def key(name: str, *written: str) -> str:
    """`written` is JSON: the operation, group name, its ranks, its size, the number, elements in and out, their type,
    and the input shapes and types."""
    return _SEPARATOR.join([name[:100], *written])


def messages(keys: Array | None, names: list[str]) -> Messages:
    """`keys` is a column beside the spans that indexes `names`."""
    rows = none(0) if keys is None else np.flatnonzero(keys >= 0)
    distinct, which = np.unique(rows if keys is None else keys[rows], return_inverse=True)
    return Messages([_parse(names[at]) for at in distinct.tolist()], rows, which)


@remembered
def _parse(written: str) -> Message:
    name, *fields = written.split(_SEPARATOR)
    try:
        op, group, ranks, size, sequence, sent, received, dtype, dims, types = (
            json.loads(at or "null") for at in fields
        )
        elements, stated = max(_count(sent), _count(received)), _ANNOTATION.match(name)
        if stated and dims and not elements:
            elements, dtype = _count(prod(map(_count, dims[0]))), (types or [""])[0]
    except (ValueError, TypeError, LookupError, RecursionError):
        return Message()
    # Two groups may share a name, where each rank numbers its own.
    members = f"{zlib.crc32(ascii(ranks).encode()):x}" if ranks else ""
    bits = _BITS.search(str(dtype).lower())
    return Message(
        operation(str(op or (stated[1] if stated else ""))),
        f"{'' if group is None else group}/{members}".strip("/"),
        _count(size),
        _count(sequence, -1),
        elements * (_ELEMENT_BYTES[bits[0]] if bits else 4),
    )


def _count(value: Any, missing: int = 0) -> int:
    return value if type(value) is int and 0 <= value < 2**56 else missing
