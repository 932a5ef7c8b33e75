"""AMD: where HIP differs from CUDA, the kernels of hipBLASLt and RCCL, and the data sheets' peaks."""

from tracelamp.model.costs import Peak
from tracelamp.model.meanings import Meaning
from tracelamp.readers.dialects.base import Arguments, Dialect, renamed

# The kernels with which the runtime copies and fills.
COPY_KERNEL, FILL_KERNEL = "__amd_rocclr_copy", "__amd_rocclr_fill"
KERNEL_SUFFIX = ".kd"

DIALECT = Dialect(
    meanings={
        Meaning.SYNC: r"^hip(Stream|Device|Event|Ctx)Synchronize|^hipMemcpy(WithStream)?$",
        Meaning.COLLECTIVE: r"^(void )?(rccl(Dev)?(Kernel|All|Broadcast|Reduce|Sym)|mscclKernel)",
        Meaning.TF32_MATMUL: r"xf32",
        Meaning.FP32_MATMUL: r"^Cijk_\w{4}_\w{4}_SB?_",
    },
    # A launch names its kernel, which lets a graph's replay be checked against its capture.
    attributes=(Arguments(lambda _, name: name.startswith("hip"), ("kernel",), renamed(kernel="kernel")),),
    peaks={
        r"MI210": Peak(45.3, 45.3, 181, 181, 1638),
        r"MI300X": Peak(163.4, 653.7, 1307.4, 2614.9, 5300),
    },
)
