"""The kinds of work that a device runs. readers/dialects says which operators and kernels are which."""

from typing import Literal, get_args

Category = Literal[
    "matmul",
    "attention",
    "convolution",
    "norm",
    "elementwise",
    "reduction",
    "embedding",
    "moe",
    "optimizer",
    "communication",
    "copy",
    "other",
]
CATEGORIES: tuple[Category, ...] = get_args(Category)
# They multiply matrices, so only their FLOPs count towards a step's.
PRODUCTS = frozenset({"matmul", "attention", "convolution", "moe"})
# Such an operator is built from others, and all that it runs is of its category.
COMPOSITE = frozenset({"attention", "convolution", "norm", "embedding", "moe", "optimizer"})
