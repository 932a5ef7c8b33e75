"""Every vendor's and every year's spelling of the same few kinds of event."""

from tracelamp.model.trace import Kind
from tracelamp.readers import torch_names
from tracelamp.readers.chrome.chunks import Site

_CATEGORIES: dict[str, Kind | None] = {
    "cpu_op": Kind.OP,
    "operator": Kind.OP,
    "user_annotation": Kind.ANNOTATION,
    "python_function": Kind.PYTHON,
    "runtime": Kind.RUNTIME,
    "enqueue": Kind.RUNTIME,
    "dequeue": Kind.RUNTIME,
    "kernel": Kind.KERNEL,
    "concurrent_kernel": Kind.KERNEL,
    "memcpy": Kind.MEMCPY,
    "gpu_memcpy": Kind.MEMCPY,
    "memset": Kind.MEMSET,
    "gpu_memset": Kind.MEMSET,
    "gpu_user_annotation": Kind.DEVICE_MARK,
    "cuda_sync": Kind.DEVICE_MARK,
    "cuda_event": Kind.DEVICE_MARK,
    "cuda_profiler_range": Kind.COUNTER_RANGE,
    # The profiler's own book-keeping.
    "trace": None,
    "overhead": None,
    "external_correlation": None,
    "mtia_counters": None,
    "mtia_insight": None,
}
_MTIA_EVENTS = {"event_wait": Kind.DEVICE_MARK, "event_record": Kind.DEVICE_MARK, "dma_request": Kind.MEMCPY}
_ASCEND_WAITS = ("EVENT_WAIT", "EVENT_RECORD", "NOTIFY_WAIT", "NOTIFY_RECORD", "PROFILING_", "EVENT WAIT")
_DEVICE_LABELS = ("GPU", "NPU", "XPU")

ASCEND_RUNTIME_PROCESS = "CANN"


def kind_of(site: Site, process_name: str, process_label: str) -> Kind | None:
    """None for spans that are neither the job's work nor its structure."""
    category = site.cat.lower()
    if category in _CATEGORIES:
        kind = _CATEGORIES[category]
    elif category.endswith(("_runtime", "_driver")):
        kind = Kind.RUNTIME
    elif category == "mtia_ccp_events":
        kind = _MTIA_EVENTS.get(site.name, Kind.KERNEL)
    elif process_name == "Ascend Hardware":
        kind = _ascend_task(site.name)
    elif process_name == ASCEND_RUNTIME_PROCESS:
        kind = Kind.RUNTIME
    elif site.pid == "CUDA functions":  # Legacy autograd.
        kind = Kind.KERNEL
    elif process_label.startswith(_DEVICE_LABELS):  # Summaries derived from a device's real events.
        kind = None
    else:
        kind = Kind.OP
    return Kind.ANNOTATION if kind is Kind.OP and torch_names.is_annotation(site.name) else kind


def _ascend_task(name: str) -> Kind:
    if name.upper().startswith(_ASCEND_WAITS):
        return Kind.DEVICE_MARK
    return Kind.MEMCPY if name.startswith("MEMCPY") else Kind.KERNEL
