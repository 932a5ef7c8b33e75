"""TensorFlow's timeline: the rows that it has for each device, and its operations' names."""

import re

from tracelamp.readers.dialects.base import Arguments, Dialect, renamed

CATEGORY = "Op"
ROW = re.compile(
    r"(?P<task>/job:[^/]*/replica:\d+/task:\d+)?/(?:device:)?(?P<device>\w+:\w+)(?P<part>/.*)? Compute"
)
# This row repeats those of single streams and of copies.
ALL_STREAMS = "/stream:all"
STREAM = re.compile(r"/(?:stream:(\w+)|memcpy)")
COPY = re.compile(r"MEM(CPY|SET)(\w*)")
FIRST_NODE = "_SOURCE"
BACKWARD = re.compile(r"(^|/)(gradients?(_\d+)?|gradient_tape)/")
OPTIMIZER = re.compile(r"(Resource)?(Sparse)?Apply[A-Z]")

DIALECT = Dialect(
    op_categories={
        "matmul": r"^(_Fused|Batch|_Mkl\w*)?MatMul(V\d)?$",
        "convolution": r"^(_Fused|_Mkl\w*|Depthwise)?Conv[23][dD](Native)?(Backprop\w+)?$",
        "norm": r"^_?FusedBatchNorm",
    },
    attributes=(
        Arguments(
            lambda category, _: category == "op", ("name", "kernel"), renamed(node="name", kernel="kernel")
        ),
    ),
)
