"""Intel's GPUs: Unified Runtime, Level Zero and oneCCL, and their peaks."""

from tracelamp.model.devices import Peak
from tracelamp.model.meanings import Meaning
from tracelamp.readers.dialects.base import DataSheet, Dialect

DIALECT = Dialect(
    meanings={
        Meaning.LAUNCH: r"KernelLaunch",
        Meaning.SYNC: r"^urQueueFinish|^urEventWait|^zeEventHostSynchronize",
        Meaning.EVENT_SYNC: r"^urEventWait|^zeEventHostSynchronize",
    },
    kernel_categories={"communication": r"^(void )?oneccl_"},
    # From Intel's product specifications. torch sees each of a Max 1550's two stacks as a device.
    data_sheets=(
        DataSheet("Max 1550", r"GPU Max 1550", "", 0, 128, Peak(52, 419, 839, 839, 3277, 1678, 0, 52)),
        DataSheet("Max 1100", r"GPU Max 1100", "", 0, 48, Peak(22, 178, 355, 355, 1229, 711, 0, 22)),
        DataSheet("Arc B580", r"Arc.* B580", "", 0, 12, Peak(13.7, 58, 116, 116, 456, 233)),
    ),
)
