"""What a span's name says about it, whichever vendor spelled it. readers/dialects has the spellings."""

from enum import IntFlag, auto

from tracelamp.model.arrays import Array


class Meaning(IntFlag):
    # Runtime calls.
    LAUNCH = auto()  # It must produce a kernel.
    GRAPH_LAUNCH = auto()
    GRAPH_COPY = auto()  # A copy or memset that a graph can capture.
    CAPTURE_BEGIN = auto()
    CAPTURE_END = auto()
    SYNC = auto()  # It waits for the device: for one stream, unless it has one of the next two meanings too.
    DEVICE_SYNC = auto()
    EVENT_SYNC = auto()
    FREE = auto()  # It frees device memory, for which it waits for the whole device.
    EVENT_RECORD = auto()
    STREAM_WAIT = auto()  # It makes a stream wait for an event.

    # Device work.
    COLLECTIVE = auto()  # On a CPU, a span of the host. This one comes from its category.
    ASYNC_START = auto()  # It only starts a collective, which a later span completes.
    COPY = auto()  # A copy or a memset. This one comes from the span's kind.
    UNCAPTURED = (
        auto()
    )  # Replayed from a graph, and not joined to its capture. This one comes from attribution.
    PAGEABLE = auto()  # A copy to or from memory that is not pinned.
    PINNED = auto()
    UNSTATED_MEMORY = auto()  # A copy whose name does not say which of the two it is.
    TO_HOST = auto()
    TO_DEVICE = auto()
    TO_PEER = auto()  # A copy from one device to another.
    FP32_MATMUL = auto()  # It multiplies matrices without tensor cores.
    TF32_MATMUL = auto()
    TRANSFER = auto()  # A thunk that moves data, or waits for that.
    MISALIGNED = auto()  # A matmul kernel for sizes that tensor cores cannot load in whole vectors.
    LAYOUT = auto()  # It only puts a tensor into another layout.
    GENERATED = auto()  # A compiler wrote it, and so has fused what it could.
    SIXTEEN_BIT = auto()  # A kernel over lists of 16-bit tensors.
    SOFTMAX = auto()  # A kernel or an operator, forward or backward.

    # Operators and annotations.
    COMPILE = auto()
    OPTIMIZER_STEP = auto()
    FUSED_UPDATE = auto()  # An operator or kernel over a whole list of tensors.
    BUILT_IN = auto()  # The framework's own operator, whose code no user changes.
    MATRIX_PRODUCT = auto()  # Of two matrices, with no batch dimension, as in a linear layer.
    BATCHED_PRODUCT = auto()
    UNFUSED_ATTENTION = auto()  # The framework's attention, where no fused kernel would take its inputs.
    GRAPH_CALL = auto()  # It runs one of torch.compile's graphs.
    JIT_CALL = auto()  # It runs one compiled program.
    AWAITS_RUNTIME = auto()  # A Python function that waits until such programs have run.

    def among(self, meanings: Array) -> Array:
        """Which of a column of meanings have this one, or any of these."""
        found: Array = meanings & int(self) != 0
        return found
