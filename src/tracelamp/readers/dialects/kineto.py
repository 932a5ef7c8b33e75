"""Kineto, which writes torch.profiler's traces: its categories in every year, and its arguments."""

import re

from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind
from tracelamp.readers.dialects.base import Arguments, Bookkeeping, ChromeEvent, Dialect, renamed

BACKWARD_FLOW = "fwdbwd"
# For devices whose events have no correlation id. The flows of the others only repeat it.
LAUNCH_FLOWS = frozenset({"async_npu", "cpu_to_cuda"})
MEMORY_EVENT = "[memory]"
HOST_DEVICE_TYPES = (0, 2, 5)  # c10's CPU, MKLDNN and IDEEP.
DEVICE_LABELS = ("GPU", "NPU", "XPU")
DEVICE_KEYS = ("name", "numSms", "totalGlobalMem", "computeMajor", "computeMinor")
LOG_KEYS = ("ERROR", "WARNING", "INFO")
CAP_REACHED = re.compile(r"Exceeded max\w* .*(buffer|events)|stopped early\? = [1-9]", re.IGNORECASE)

# As it writes them today, and as our Chrome export does.
CATEGORIES = {
    Kind.PYTHON: "python_function",
    Kind.ANNOTATION: "user_annotation",
    Kind.OP: "cpu_op",
    **dict.fromkeys([Kind.RUNTIME, Kind.LAUNCH, Kind.CAPTURED_LAUNCH], "cuda_runtime"),
    Kind.KERNEL: "kernel",
    Kind.MEMCPY: "gpu_memcpy",
    Kind.MEMSET: "gpu_memset",
    Kind.DEVICE_MARK: "gpu_user_annotation",
}
_KINDS: dict[str, Kind | Bookkeeping] = {
    **{category: kind for kind, category in reversed(CATEGORIES.items())},
    "operator": Kind.OP,
    "runtime": Kind.RUNTIME,
    "concurrent_kernel": Kind.KERNEL,
    "memcpy": Kind.MEMCPY,
    "memset": Kind.MEMSET,
    "cuda_sync": Kind.DEVICE_MARK,
    "cuda_event": Kind.DEVICE_MARK,
    "collective_comm": Kind.ANNOTATION,
    "cuda_profiler_range": Kind.COUNTER_RANGE,
    # An xpu_sync only repeats its runtime call, and names no device.
    **dict.fromkeys(["trace", "overhead", "external_correlation", "xpu_sync"], Bookkeeping.SPAN),
}
# Of the category overhead. Its other names, such as a module's loading or a full queue, are the job's own doing.
_OWN_COST = re.compile(r"Activity Buffer Request|Buffer Flush|Instrumentation|Resource")
_KERNEL_ARGUMENTS = {
    "grid": "grid",
    "block": "block",
    "registers": "registers per thread",
    "shared_memory": "shared memory",
    "occupancy": "est. achieved occupancy %",
}
# Of a cuda_sync event. -1 is for unknown.
_SYNC_ARGUMENTS = {
    "stream": "stream",
    "waits_on_stream": "wait_on_stream",
    "waits_on_record": "wait_on_cuda_event_record_corr_id",
}


def _kind(event: ChromeEvent) -> Kind | Bookkeeping | None:
    if event.category == "overhead" and _OWN_COST.match(event.name):
        return Bookkeeping.OWN_COST
    is_call = event.category.endswith(("_runtime", "_driver"))
    return Kind.RUNTIME if is_call else _KINDS.get(event.category)


DIALECT = Dialect(
    meanings={
        Meaning.PAGEABLE: r"^Memcpy.*Pageable",
        Meaning.PINNED: r"^Memcpy.*Pinned",
        Meaning.TO_HOST: r"^Memcpy.*DtoH",
        Meaning.TO_DEVICE: r"^Memcpy.*HtoD",
        Meaning.TO_PEER: r"^Memcpy.*PtoP",
    },
    kind=_kind,
    attributes=(
        Arguments(
            lambda category, _: _KINDS.get(category) is Kind.KERNEL,
            tuple(_KERNEL_ARGUMENTS.values()),
            renamed(**_KERNEL_ARGUMENTS),
        ),
        Arguments(
            lambda category, _: _KINDS.get(category) in (Kind.MEMCPY, Kind.MEMSET),
            ("bytes",),
            renamed(bytes="bytes"),
        ),
        Arguments(
            lambda category, _: category == "cuda_sync",
            tuple(_SYNC_ARGUMENTS.values()),
            renamed(**_SYNC_ARGUMENTS),
        ),
    ),
)
