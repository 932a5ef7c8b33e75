"""Jobs with one planted fault each. Every function sets its job or the fixed twin up, and returns a step.

Sizes are for an H100. Most steps also have sound matmuls, so that the twin is bound by the device.
"""

import itertools
import time

import torch
from torch import nn
from torch.nn import functional

from jobs.device import HALF, ON_GPU, compiled, filled, graphed, matmuls, on_host, runtime, sized, square

LEAKED_BYTES = 256 << 10  # The CUDA allocator would round a larger block up.


def input_bound(is_fixed):
    matrix = square()

    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self):
            while True:
                if not is_fixed:
                    time.sleep(0.02)  # input-bound
                yield matrix

    batches = iter(torch.utils.data.DataLoader(Batches(), batch_size=None))
    return lambda: matmuls(next(batches), 4)


def host_sync(is_fixed):
    matrix = square()

    def step():
        for _ in range(4):
            loss = matmuls(matrix, 3)[0, 0]
            loss.clone() if is_fixed else loss.item()  # host-sync
            # The host's own work is on several lines, so that none of them is the greater fault.
            time.sleep(0.0006)
            time.sleep(0.0006)
            time.sleep(0.0006)

    return step


def launch_bound(is_fixed):
    matrix, table = square(), filled(1500, 8)
    rows = table.unbind()

    def row_by_row():
        return [row * 2 for row in rows]  # launch-bound

    # A graph has the same kernels and no launches, which is what the advice's ceiling stands for.
    scale = (graphed(row_by_row) if ON_GPU else lambda: table * 2) if is_fixed else row_by_row
    return lambda: (scale(), matmuls(matrix, 1))


def slow_host(is_fixed):
    matrix = square()

    def step():
        matmuls(matrix, 4)
        if not is_fixed:
            time.sleep(0.02)  # slow-host

    return step


def pageable_copy(is_fixed):
    matrix, batch = square(), on_host(sized(64 << 20, 1 << 20), pinned=is_fixed)
    target, main = torch.empty_like(batch, device=matrix.device), runtime.current_stream()
    copying = runtime.Stream() if is_fixed else main

    def step():
        copying.wait_stream(main)
        with runtime.stream(copying):
            target.copy_(batch, non_blocking=is_fixed)  # pageable-copy
        matmuls(matrix, 4)
        main.wait_stream(copying)

    return step


def host_offload(is_fixed):
    matrix = square()
    offloaded = [on_host(sized(32 << 20, 1 << 18), pinned=True) for _ in range(0 if is_fixed else 10)]
    layer = filled(sized(32 << 20, 1 << 18), dtype=torch.uint8)

    def step():
        for weights in offloaded:
            layer.copy_(weights, non_blocking=True)  # host-offload
        matmuls(matrix, 3)

    return step


def unfused_optimizer(is_fixed):
    matrix, weights = square(), [nn.Parameter(filled(32, 32, dtype=torch.float32)) for _ in range(150)]
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    optimizer = torch.optim.Adam(weights, **({"fused": True} if is_fixed else {"foreach": False}))

    def step():
        matmuls(matrix, 2)
        optimizer.step()  # unfused-optimizer

    return step


def fp32_matmul(is_fixed):
    matrix, width = square(), sized(4096, 128)
    operand = filled(width, width, dtype=HALF if is_fixed else torch.float32)

    def step():
        matmuls(matrix, 2)
        for _ in range(4):
            operand @ operand  # fp32-matmul

    return step


def manual_attention(is_fixed):
    matrix = square()
    query, key, value = (filled(sized(16, 1), sized(16, 2), sized(2048, 128), 64) for _ in range(3))

    def step():
        matmuls(matrix, 2)
        if is_fixed:
            functional.scaled_dot_product_attention(query, key, value)  # fused attention
        else:
            (query @ key.mT / 8).softmax(-1) @ value  # manual-attention

    return step


def unfused_elementwise(is_fixed):
    matrix, x = square(), filled(sized(1 << 28, 1 << 16), dtype=torch.float32)

    def step():
        matmuls(matrix, 2)
        x.sigmoid() if is_fixed else x.neg().exp().add(1).reciprocal()  # unfused-elementwise

    return step


def repeated_conversion(is_fixed):
    matrix, x = square(), filled(sized(1 << 28, 1 << 16), dtype=torch.bfloat16)

    def step():
        for _ in range(3):
            matmuls(matrix, 1)
            if not is_fixed:
                x.float().bfloat16()  # repeated-conversion

    return step


def misaligned_matmul(is_fixed):
    matrix, width, vocabulary = square(), sized(2048, 64), sized(50304, 512) - (0 if is_fixed else 47)
    hidden, head = filled(sized(8192, 64), width), filled(width, vocabulary)

    def step():
        matmuls(matrix, 2)
        hidden @ head  # misaligned-matmul

    return step


def small_grid(is_fixed):
    """A softmax has one block for each row."""
    matrix = square()
    scores = filled(sized(1 << 27, 1 << 16), dtype=torch.float32).view(8192 if is_fixed else 8, -1)

    def step():
        matmuls(matrix, 2)
        scores.softmax(-1)  # small-grid

    return step


def memory_growth(is_fixed):
    matrix, output, history = square(), filled(LEAKED_BYTES, dtype=torch.uint8), []

    def step():
        matmuls(matrix, 4)
        if is_fixed:
            history.clear()
        history.append(output.clone())  # memory-growth

    return step


def recompile(is_fixed):
    torch.compiler.reset()
    torch._dynamo.config.recompile_limit = 100
    matrix, lengths = square(), itertools.repeat(64) if is_fixed else itertools.count(64)
    # Inductor would take seconds for each step.
    score = torch.compile(lambda x: x.relu().sum(), backend="eager", dynamic=False)

    def step():
        matmuls(matrix, 3)
        batch = filled(next(lengths), 64)
        score(batch)  # recompile

    return step


def graph_break(is_fixed):
    """Whole, the function is one kernel. Broken, it is two with a sync and a trip through memory between them."""
    torch.compiler.reset()
    x, flag = filled(sized(1 << 22, 1 << 10), dtype=torch.float32), filled(1, dtype=torch.float32)

    def broken(x):
        x = x.sin()
        if flag.sum() > 0:  # graph-break
            x = x.cos()
        return x

    def whole(x):
        x = x.sin()
        return torch.where(flag.sum() > 0, x.cos(), x)

    layer = compiled(whole if is_fixed else broken)

    def step():
        for _ in range(50):
            layer(x)

    return step
