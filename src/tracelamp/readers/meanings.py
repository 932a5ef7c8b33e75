"""What the names of kernels, runtime calls and annotations say about them."""

import re

import numpy as np

from tracelamp.common.memo import remembered
from tracelamp.model.arrays import Array
from tracelamp.model.trace import Meaning

_XLA_COLLECTIVES = (
    r"(ragged-)?all[-_](reduce|gather|to[-_]all)"
    r"|reduce[-_]scatter|collective[-_](permute|broadcast)|psum|ppermute"
)
# The first that matches wins.
_PATTERNS = {
    Meaning.SYNC: r"^(cuda|cu|hip)(Stream|Device|Event|Ctx)Synchronize|^(cuda|hip)Memcpy(WithStream)?$"
    r"|^urQueueFinish|^urEventWait|^zeEventHostSynchronize|^(AscendCL@)?aclrtSynchronize",
    Meaning.COLLECTIVE: r"^(void )?([nr]ccl(Dev)?(Kernel|All|Broadcast|Reduce|Sym)|mscclKernel|oneccl_|hcom_)"
    rf"|^gloo:|cross_device_reduce|^({_XLA_COLLECTIVES})",
    Meaning.PAGEABLE: r"^Memcpy.*Pageable",
    Meaning.TF32_MATMUL: r"tf32|tensorop_s1688|_s1688gemm_\d|xf32",
    Meaning.FP32_MATMUL: r"sgemm|_scudnn_|simt_s|(gemm|fprop|grad)\w*?_f32f32_f32f32_f32"
    r"|^Cijk_\w{4}_\w{4}_SB_|^Cijk_\w{4}_\w{4}_S_",
    Meaning.COMPILE: r"\(dynamo_timed\)$|^backend_compile|^PjRtComputationClient::Compile",
    Meaning.TRANSFER: r"^(copy|send|recv)-(start|done)|^(in|out)feed",
    Meaning.FUSED_UPDATE: r"^aten::_(foreach|fused)_|multi_tensor_apply|^Torch-Compiled Region",
}
_COMPILED = [(meaning, re.compile(pattern)) for meaning, pattern in _PATTERNS.items()]
_LONGEST_SEARCHED = 300


def meanings(names: list[str], used: Array) -> Array:
    found = np.zeros(len(names), np.int8)
    for number in np.flatnonzero(np.bincount(used, minlength=1)).tolist():
        found[number] = _meaning(names[number][:_LONGEST_SEARCHED])
    return found


@remembered
def _meaning(name: str) -> Meaning:
    return next((meaning for meaning, pattern in _COMPILED if pattern.search(name)), Meaning.PLAIN)
