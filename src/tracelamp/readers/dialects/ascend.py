"""Huawei's Ascend. Its device events have no category, and are known by their process."""

from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind
from tracelamp.readers.dialects.base import ChromeEvent, Dialect

RUNTIME_PROCESS = "CANN"  # Not a process of the job: its threads' runtime calls are filed here.
_WAITS = ("EVENT_WAIT", "EVENT_RECORD", "NOTIFY_WAIT", "NOTIFY_RECORD", "PROFILING_", "EVENT WAIT")


def _kind(event: ChromeEvent) -> Kind | None:
    if event.category in ("enqueue", "dequeue") or event.process_name == RUNTIME_PROCESS:
        return Kind.RUNTIME
    if event.process_name != "Ascend Hardware":
        return None
    if event.name.upper().startswith(_WAITS):
        return Kind.DEVICE_MARK
    return Kind.MEMCPY if event.name.startswith("MEMCPY") else Kind.KERNEL


DIALECT = Dialect(
    meanings={
        Meaning.SYNC: r"^(AscendCL@)?aclrtSynchronize",
        Meaning.DEVICE_SYNC: r"aclrtSynchronizeDevice",
        Meaning.EVENT_SYNC: r"aclrtSynchronizeEvent",
        Meaning.LAYOUT: r"TransData",
    },
    op_categories={
        "convolution": r"^(aclnnConvolution|Conv[23]D(Backprop\w+)?$)",
        "matmul": r"^aclnn(Addmm|B?[Mm]m|Matmul)$",
    },
    kernel_categories={
        "communication": r"^(void )?hcom_",
        "matmul": r"^aclnn\w+_(Batch)?MatMul\w*$",
        "reduction": r"^aclnn\w+_(Reduce|ArgMax|(Log)?Softmax|NLLLoss)[^_]*$",
        "elementwise": r"^aclnn\w+Ai(Core|Cpu)_|TransData|_MemSet$|^(Cast|Mul|Add|ZerosLike|OnesLike|Fill)\d*$",
    },
    kind=_kind,
)
