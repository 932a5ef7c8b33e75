"""NVIDIA: CUDA's calls, the kernels of cuBLAS, cuDNN and NCCL, and the data sheets' peaks.

HIP copies CUDA's names under another prefix, so most patterns here serve both.
"""

from tracelamp.model.costs import Peak
from tracelamp.model.meanings import Meaning
from tracelamp.readers.dialects.base import Dialect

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
        Meaning.COLLECTIVE: r"^(void )?nccl(Dev)?(Kernel|All|Broadcast|Reduce|Sym)",
        Meaning.TF32_MATMUL: r"tf32|tensorop_s1688|_s1688gemm_\d",
        Meaning.FP32_MATMUL: r"sgemm|_scudnn_|simt_s|(gemm|fprop|grad)\w*?_f32f32_f32f32_f32",
    },
    peaks={
        r"V100.*PCIE": Peak(14, 14, 112, 112, 900),
        r"V100": Peak(15.7, 15.7, 125, 125, 900),
        r"\bT4\b": Peak(8.1, 8.1, 65, 65, 320),
        r"A100.*80GB.*PCIe": Peak(19.5, 156, 312, 312, 1935),
        r"A100.*80GB": Peak(19.5, 156, 312, 312, 2039),
        r"\bA100\b": Peak(19.5, 156, 312, 312, 1555),
        r"\bA10\b": Peak(31.2, 62.5, 125, 125, 600),
        r"\bL4\b": Peak(30.3, 60, 121, 242, 300),
        r"L40S": Peak(91.6, 183, 362, 733, 864),
        r"H100.*PCIe": Peak(51, 378, 756, 1513, 2000),
        r"H100.*HBM3": Peak(67, 495, 989, 1979, 3350),
        r"\bH200$": Peak(67, 495, 989, 1979, 4800),
        r"RTX 3090$": Peak(35.6, 35.6, 71, 71, 936),
        r"RTX 4090$": Peak(82.6, 82.6, 165, 330, 1008),
    },
)
