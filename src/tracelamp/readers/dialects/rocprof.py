"""rocprofv3: how its records become spans, whether they come from its JSON, its database or its Perfetto trace."""

import re

from tracelamp.model.trace import Kind
from tracelamp.readers.dialects.base import Dialect

MARKERS = "MARKER_CORE"
# Push and pop are one record, and so are start and stop. Marks and the other calls have no length.
NESTED_RANGE = re.compile(r"roctx(RangePush|ThreadRange)")
FREE_RANGE = re.compile(r"roctx(RangeStart|ProcessRange)")
RUNTIMES = ("HIP_", "HSA_")
_COPY = re.compile(r"(HOST|DEVICE)_TO_(HOST|DEVICE)")
_PERFETTO_KINDS = {
    "kernel_dispatch": Kind.KERNEL,
    "memory_copy": Kind.MEMCPY,
    "hip_api": Kind.RUNTIME,
    "hsa_api": Kind.RUNTIME,
}


def copy_name(operation: str) -> str:
    """As Kineto names it on ROCm, so that the same dialect gives its meaning."""
    if not (ends := _COPY.search(operation)):
        return "Memcpy"
    return f"Memcpy {ends[1][0]}to{ends[2][0]} ({ends[1].title()} -> {ends[2].title()})"


DIALECT = Dialect(kind=lambda event: _PERFETTO_KINDS.get(event.category))
