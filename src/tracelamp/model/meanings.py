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
    COLLECTIVE = auto()  # On a CPU, a span of the host.
    ASYNC_START = auto()  # It only starts a collective, which a later span completes.
    COPY = auto()  # A copy or a memset. This one comes from the span's kind.
    PAGEABLE = auto()  # A copy to or from memory that is not pinned.
    TO_HOST = auto()
    FP32_MATMUL = auto()  # It multiplies matrices without tensor cores.
    TF32_MATMUL = auto()
    TRANSFER = auto()  # A thunk that moves data, or waits for that.

    # Operators and annotations.
    COMPILE = auto()
    OPTIMIZER_STEP = auto()
    FUSED_UPDATE = auto()  # An operator or kernel over a whole list of tensors.
    BUILT_IN = auto()  # The framework's own operator, whose code no user changes.
    MATRIX_PRODUCT = auto()  # Of two matrices, with no batch dimension, as in a linear layer.
    JIT_CALL = auto()  # It runs one compiled program.

    def among(self, meanings: Array) -> Array:
        """Which of a column of meanings have this one, or any of these."""
        found: Array = meanings & int(self) != 0
        return found
