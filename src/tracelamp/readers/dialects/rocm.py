"""AMD: where HIP differs from CUDA, the kernels of hipBLASLt, MIOpen, CK, AITER and RCCL, and the data sheets' peaks."""

from tracelamp.model.devices import Peak
from tracelamp.model.meanings import Meaning
from tracelamp.readers.dialects.base import Arguments, DataSheet, Dialect, renamed

# The kernels with which the runtime copies and fills.
COPY_KERNEL, FILL_KERNEL = "__amd_rocclr_copy", "__amd_rocclr_fill"
KERNEL_SUFFIX = ".kd"

# From AMD's data sheets, without sparsity. Each of an MI250's two dies is a device, and does what an MI210 does.
_DATA_SHEETS = (
    DataSheet("MI210 or MI250", r"MI2[15]0\b", "9.0", 104, 64, Peak(45.3, 45.3, 181, 181, 1638, 181, 0, 45.3)),
    DataSheet("MI250X", r"MI250X", "9.0", 110, 64, Peak(47.9, 47.9, 191.5, 191.5, 1638, 191.5, 0, 47.9)),
    DataSheet("MI300A", r"MI300A", "9.4", 228, 0, Peak(122.6, 490.3, 980.6, 1961.2, 5300, 1961.2, 0, 122.6)),
    DataSheet("MI300X", r"MI300X", "9.4", 304, 192, Peak(163.4, 653.7, 1307.4, 2614.9, 5300, 2614.9, 0, 163.4)),
    DataSheet("MI325X", r"MI325X", "9.4", 304, 256, Peak(163.4, 653.7, 1307.4, 2614.9, 6000, 2614.9, 0, 163.4)),
    DataSheet("MI350X", r"MI350X", "", 256, 288, Peak(144.2, 144.2, 2309.6, 4614, 8000, 4614, 9228, 72.1)),
    DataSheet("MI355X", r"MI355X", "", 256, 288, Peak(157.3, 157.3, 2516.6, 5033.2, 8000, 5033.2, 10066, 78.6)),
)  # fmt: skip

DIALECT = Dialect(
    meanings={
        Meaning.SYNC: r"^hip(Stream|Device|Event|Ctx)Synchronize|^hipMemcpy(WithStream)?$",
        Meaning.UNSTATED_MEMORY: r"^Memcpy \w+ \((Host -> Device|Device -> Host)\)",
        Meaning.TF32_MATMUL: r"xf32",
        Meaning.FP32_MATMUL: r"^Cijk_\w{4}_\w{4}_SB?_",
        Meaning.LAYOUT: r"^batched_transpose_|^transpose_(NCHW2|CNHW2)",
    },
    kernel_categories={
        "communication": r"^(void )?(rccl(Dev)?(Kernel|All|Broadcast|Reduce|Sym|Generic|_main)|mscclKernel)"
        r"|mscclpp|quickreduce",
        "attention": r"aiter\S*(::|\d)pa_|^pa_(bf16|a16|decode)",
        "convolution": r"^igemm_(fwd|bwd|wrw)|^batched_transpose_|^SubTensorOp|^(miopen|MIOpen)\w*Conv"
        r"|grouped_conv|naive_conv",
        "matmul": r"^(Custom_)?Cijk_|rocblas_|kernel_gemm_xdl",
        "elementwise": r"^Op[1-5]dTensor",
    },
    # A launch names its kernel, which lets a graph's replay be checked against its capture.
    attributes=(Arguments(lambda _, name: name.startswith("hip"), ("kernel",), renamed(kernel="kernel")),),
    data_sheets=_DATA_SHEETS,
)
