"""Intel's GPUs: Unified Runtime, Level Zero and oneCCL."""

from tracelamp.model.meanings import Meaning
from tracelamp.readers.dialects.base import Dialect

DIALECT = Dialect(
    meanings={
        Meaning.LAUNCH: r"KernelLaunch",
        Meaning.SYNC: r"^urQueueFinish|^urEventWait|^zeEventHostSynchronize",
        Meaning.EVENT_SYNC: r"^urEventWait|^zeEventHostSynchronize",
        Meaning.COLLECTIVE: r"^(void )?oneccl_",
    }
)
