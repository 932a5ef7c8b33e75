"""Libraries of kernels that any framework or server may call.

FlashAttention, FlashInfer, xFormers, Transformer Engine, DeepGEMM, DeepEP, Marlin, Triton's own kernels, Apex and FBGEMM.
"""

from tracelamp.readers.dialects.base import Dialect

_IN_A_NAMESPACE = r"^(?!aten::|autograd::|torch::|profiler::)\w+::"

DIALECT = Dialect(
    # Only custom operators, which have a namespace. In Nsight's traces a user's ranges are operators too.
    op_categories={
        "moe": rf"{_IN_A_NAMESPACE}(?i:\w*(moe|fused_experts))",
        "norm": rf"{_IN_A_NAMESPACE}\w*(rms|layer)_?norm",
        "attention": rf"{_IN_A_NAMESPACE}\w*(attention|attn|(?<![a-z])(f?mha|mla)_)",
        "embedding": r"^fbgemm::\w*(embedding|pooled_embs|sparse_(data|features)|bounds_check)",
        "matmul": rf"{_IN_A_NAMESPACE}\w*(gemm(?!a)|scaled_mm)",
    },
    kernel_categories={
        "communication": r"\b(deep_ep|dpsk::ep)::(?!layout)|\bmori::\w+::Ep|nvshmem|\bpplx\w*::|userbuffers_|kuserbuffers",
        "moe": r"(?i:moe)|expert|deep_ep::layout|^_(p_)?matmul_ogs|^_finalize_matmul|^_combined_routing|^_sum_bitmatrix"
        r"|^_topk_(for|back)ward|topkGating|grouped_topk",
        "attention": r"flash_(fwd|bwd)|FlashAttn|\bflash::|(?i:fmha)|(Prefill|Decode)With\w*KV|MergeStates?"
        r"|^_(fwd|bwd)_(grouped_)?kernel(_stage\d)?$|(?<![a-z])mla_|MLA|^bwd_(kernel_d|preprocess)",
        "optimizer": r"(Adam|SGD|Sgd|LAMB|Adagrad)\w*Functor|kOptimizer",
        "embedding": r"split_embedding|permute_pooled_embs|fbgemm_gpu::permute_|bounds_check_indices|linearize_index",
        "matmul": r"deep_gemm::(?!transpose)|(?i:marlin)(?!\w*repack)|machete",
        "elementwise": r"fbgemm_gpu::\w*FP8",
        "norm": r"cuApply(Layer|RMS)Norm|cuCompute\w*Grad|\bln_(fwd|bwd)_",
    },
)
