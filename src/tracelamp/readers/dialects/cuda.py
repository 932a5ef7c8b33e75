"""NVIDIA: CUDA's calls, the kernels of cuBLAS, CUTLASS, cuDNN and NCCL, and the data sheets' peaks.

HIP copies CUDA's names under another prefix, so most patterns here serve both.
"""

from tracelamp.model.devices import Peak
from tracelamp.model.meanings import Meaning
from tracelamp.readers.dialects.base import DataSheet, Dialect

# From NVIDIA's data sheets and architecture papers: without sparsity, and for GeForce with float32 accumulation.
# Of several that match a name, the first with the device's memory is chosen.
_DATA_SHEETS = (
    DataSheet("V100 PCIe", r"V100.*PCIE", "", 80, 0, Peak(14, 14, 112, 112, 900, 0, 0, 7)),
    DataSheet("V100", r"V100", "7.0", 80, 0, Peak(15.7, 15.7, 125, 125, 900, 0, 0, 7.8)),
    DataSheet("T4", r"\bT4\b", "7.5", 40, 15, Peak(8.1, 8.1, 65, 65, 320, 130)),
    DataSheet("RTX 2080 Ti", r"RTX 2080 Ti$", "7.5", 68, 11, Peak(13.4, 13.4, 53.8, 53.8, 616, 215)),
    DataSheet("A100 80GB PCIe", r"A[18]00.*80GB.*PCIe", "", 108, 80, Peak(19.5, 156, 312, 312, 1935, 624, 0, 19.5)),
    DataSheet("A100 40GB", r"\bA[18]00\b(?!.*80GB)", "8.0", 108, 40, Peak(19.5, 156, 312, 312, 1555, 624, 0, 19.5)),
    DataSheet("A100 80GB", r"\bA[18]00\b", "8.0", 108, 80, Peak(19.5, 156, 312, 312, 2039, 624, 0, 19.5)),
    DataSheet("A30", r"\bA30\b", "8.0", 56, 24, Peak(10.3, 82, 165, 165, 933, 330, 0, 10.3)),
    DataSheet("A10", r"\bA10\b", "8.6", 72, 22, Peak(31.2, 62.5, 125, 125, 600, 250)),
    DataSheet("A10G", r"\bA10G\b", "8.6", 80, 22, Peak(35, 35, 70, 70, 600, 140)),
    DataSheet("A40", r"\bA40\b", "", 84, 45, Peak(37.4, 74.8, 149.7, 149.7, 696, 299)),
    DataSheet("RTX A6000", r"RTX A6000", "", 84, 48, Peak(38.7, 77.4, 154.8, 154.8, 768, 310)),
    DataSheet("RTX 3090", r"RTX 3090$", "8.6", 82, 24, Peak(35.6, 35.6, 71, 71, 936, 284)),
    DataSheet("L4", r"\bL4\b", "8.9", 58, 22, Peak(30.3, 60, 121, 242, 300, 242)),
    DataSheet("L40S", r"\bL40S\b", "", 142, 45, Peak(91.6, 183, 362, 733, 864, 733)),
    DataSheet("L40", r"\bL40\b", "", 142, 45, Peak(90.5, 90.5, 181, 362, 864, 362)),
    DataSheet("RTX 6000 Ada", r"RTX 6000 Ada", "", 142, 48, Peak(91.1, 182, 364, 728, 960, 728)),
    DataSheet("RTX 4090", r"RTX 4090$", "8.9", 128, 24, Peak(82.6, 82.6, 165, 330, 1008, 661)),
    DataSheet("H100 PCIe", r"H[18]00.*PCIe", "9.0", 114, 80, Peak(51, 378, 756, 1513, 2000, 1513, 0, 51)),
    DataSheet("H100 NVL", r"H[18]00 NVL", "", 132, 94, Peak(60, 418, 835, 1671, 3900, 1671, 0, 60)),
    DataSheet("H100", r"\bH100\b(?!.*HBM2)", "9.0", 132, 80, Peak(67, 495, 989, 1979, 3350, 1979, 0, 67)),
    DataSheet("H800", r"\bH800\b", "", 132, 80, Peak(67, 495, 989, 1979, 3350, 1979, 0, 1)),
    DataSheet("H200 NVL", r"H200 NVL", "", 132, 140, Peak(60, 418, 835, 1671, 4800, 1671, 0, 60)),
    DataSheet("H200", r"\bH200\b", "9.0", 132, 140, Peak(67, 495, 989, 1979, 4800, 1979, 0, 67)),
    DataSheet("GH200", r"GH200(?! 144)", "", 132, 95, Peak(67, 495, 989, 1979, 4000, 1979, 0, 67)),
    DataSheet("GH200 144GB", r"GH200", "", 132, 143, Peak(67, 495, 989, 1979, 4900, 1979, 0, 67)),
    DataSheet("H20", r"\bH20\b(?!-3e)", "9.0", 78, 95, Peak(44, 74, 148, 296, 4000, 296, 0, 1)),
    DataSheet("H20 141GB", r"\bH20\b", "9.0", 78, 140, Peak(44, 74, 148, 296, 4800, 296, 0, 1)),
    DataSheet("B200", r"\bB200\b", "10.0", 148, 179, Peak(75, 1100, 2250, 4500, 7700, 4500, 9000, 37)),
    DataSheet("GB200", r"\bGB200\b", "10.0", 152, 185, Peak(80, 1250, 2500, 5000, 8000, 5000, 10000, 40)),
    DataSheet("B300", r"\bB300\b", "10.3", 148, 268, Peak(75, 1100, 2250, 4500, 7700, 0, 14000, 1.2)),
    DataSheet("GB300", r"\bGB300\b", "10.3", 152, 278, Peak(80, 1250, 2500, 5000, 8000, 0, 15000, 1.3)),
    DataSheet("RTX 5090", r"RTX 5090$", "12.0", 170, 32, Peak(104.8, 104.8, 209.5, 419, 1792, 838, 1676)),
    DataSheet("RTX PRO 6000", r"RTX PRO 6000 Blackwell Work", "", 188, 96, Peak(126, 252, 504, 1008, 1792, 1008, 2015)),
)  # fmt: skip

DIALECT = Dialect(
    meanings={
        Meaning.LAUNCH: r"Launch(Cooperative)?Kernel|GraphLaunch",
        Meaning.GRAPH_LAUNCH: r"GraphLaunch",
        Meaning.GRAPH_COPY: r"Mem(cpy|set)\w*Async",
        Meaning.CAPTURE_BEGIN: r"StreamBeginCapture",
        Meaning.CAPTURE_END: r"StreamEndCapture",
        Meaning.SYNC: r"^cu(da)?(Stream|Device|Event|Ctx)Synchronize|^cudaMemcpy$",
        Meaning.DEVICE_SYNC: r"^(cuda|cu|hip)(Device|Ctx)Synchronize",
        Meaning.EVENT_SYNC: r"^(cuda|cu|hip)EventSynchronize",
        Meaning.FREE: r"^(cuda|hip)(Free|FreeHost|HostFree)$|^cuMemFree(_v2)?$",
        Meaning.EVENT_RECORD: r"^(cuda|cu|hip)EventRecord",
        Meaning.STREAM_WAIT: r"^(cuda|cu|hip)StreamWaitEvent",
        Meaning.TF32_MATMUL: r"tf32|tensorop_s1688|_s1688gemm_\d",
        Meaning.FP32_MATMUL: r"sgemm|_scudnn_|simt_s|(gemm|fprop|grad)\w*?_f32f32_f32f32_f32",
        Meaning.MISALIGNED: r"cutlass\w*_(b?f16\w*_align[124]|align[12])\b",
        Meaning.LAYOUT: r"nchwToNhwc|nhwcToNchw",
    },
    kernel_categories={
        "communication": r"^(void )?nccl(Dev)?(Kernel|All|Broadcast|Reduce|Sym|Generic)",
        "attention": r"cudnn\w*_sdpa",
        "norm": r"\bbn_(fw|bw)_|cudnn\S*batchnorm",
        "reduction": r"cudnn\S*(pooling|softmax)|\bcub::",
        "convolution": r"cudnn|fprop|[dw]grad|implicit_gemm|nchwToNhwc|nhwcToNchw|\bfft[12]d_|flip_filter",
        "matmul": r"^nvjet|cublas|splitKreduce|xmma|cutlass\w*::(device_kernel|Kernel).*(?i:gemm)|\bdot_kernel",
        "elementwise": r"\b(scal|axpy)_kernel",
    },
    data_sheets=_DATA_SHEETS,
)
