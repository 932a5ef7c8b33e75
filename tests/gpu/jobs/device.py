"""What differs between a GPU and the CPU that stands in for one."""

import os
import time
from functools import partial

import torch

DEVICE = os.environ["DEVICE"]
ON_GPU = DEVICE == "cuda"
HALF = torch.bfloat16 if ON_GPU else torch.float32  # Many CPUs only emulate 16-bit matmuls.
# torch.cpu has torch.cuda's streams and synchronize(), which there do nothing.
runtime = getattr(torch, DEVICE)


def sized(on_gpu, on_cpu):
    return on_gpu if ON_GPU else on_cpu


def filled(*shape, dtype=HALF):
    """Random data draws more power, so a GPU's clock would drift between a job and its twin."""
    return torch.full(shape, 1 / 64, dtype=dtype, device=DEVICE)


def on_host(count, *, pinned):
    return torch.ones(count, dtype=torch.uint8, pin_memory=pinned and ON_GPU)


def square():
    """An H100 multiplies two of these in a little over 1 ms, and launches that in a hundredth of the time."""
    return filled(sized(8192, 192), sized(8192, 192))


def matmuls(matrix, count):
    for _ in range(count):
        product = matrix @ matrix
    return product


class _HostEvent:
    def record(self):
        self.seconds = time.perf_counter()

    def elapsed_time(self, end):
        return (end.seconds - self.seconds) * 1e3


def recorded_event():
    event = torch.cuda.Event(enable_timing=True) if ON_GPU else _HostEvent()
    event.record()
    return event


def elapsed_ns(start, end):
    runtime.synchronize()
    return start.elapsed_time(end) * 1e6


def mean_step_ns(step, count):
    runtime.synchronize()
    began = time.perf_counter_ns()
    for _ in range(count):
        step()
    runtime.synchronize()
    return (time.perf_counter_ns() - began) / count


def graphed(work):
    """Warms it up on a side stream and captures it, as torch's manual does. Returns what replays it."""
    side = runtime.Stream()
    side.wait_stream(runtime.current_stream())
    with runtime.stream(side):
        for _ in range(3):
            work()
    runtime.current_stream().wait_stream(side)
    if not ON_GPU:
        return work
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return partial(_replay, graph, work)


def _replay(graph, work):
    """A graph holds only the addresses of its inputs. `work` keeps them alive."""
    graph.replay()


def compiled(function, **options):
    """Inductor takes many seconds for each graph on a CPU, so there this stops short of it."""
    return torch.compile(function, **(options if ON_GPU else {"backend": "eager"}))
