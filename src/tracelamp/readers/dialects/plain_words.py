"""What anyone would call a kernel. These apply only where no vendor's or library's spelling does."""

from tracelamp.readers.dialects.base import Dialect

DIALECT = Dialect(
    kernel_categories={
        "attention": r"(?i:attention|attn)",
        "norm": r"(?i:(layer|rms|batch|group|instance)_?norm)",
        "convolution": r"(?i:conv(olve|olution|[123]d|_|$))|(?i:im\w{0,2}2col|col2im|winograd)",
        "optimizer": r"(?i:(?<![a-z])(adamw?|sgd)(?![a-z]))",
        "matmul": r"(?i:(?<!fb)gemm(?!a)|gemv|matmul)",
        "reduction": r"(?i:reduc|softmax|argmax|top_?k|top_?p|sampling|sort|scan|cumsum|cross_?entropy|pool)",
        "elementwise": r"(?i:elementwise|pointwise|rotary|rope|[sg][ie]lu|relu|glu|act_and_mul|activation|quant"
        r"|(?<!broad)cast|dropout|transpose|permute|concat|fill|copy|philox)",
        "embedding": r"(?i:embedding)",
    }
)
