"""Builds the trace of a job whose host is far ahead of its device. Times are microseconds."""

from typing import NamedTuple

from support import event, frame, launch, load, op, step

BF16, FP32 = "c10::BFloat16", "float"
H100 = {"id": 0, "name": "NVIDIA H100 80GB HBM3", "numSms": 132, "totalGlobalMem": 85_018_279_936}
GEMM = "nvjet_tst_192x192_64x4_2x1_v_bz_coopB_TNN"


class Call(NamedTuple):
    op: str
    kernel: str
    time: float
    dims: tuple | list = ()
    types: tuple | list = ()  # By default, bfloat16 for each of `dims`.
    line: int = 9
    op_args: dict | None = None
    kernel_args: dict | None = None
    stream: int = 7
    is_backward: bool = False


def mm(rows, inner, columns, time, kernel=GEMM, **more):
    return Call("aten::mm", kernel, time, [[rows, inner], [inner, columns]], **more)


def pointwise(name, time, *dims, **more):
    kernel = f"void at::native::vectorized_elementwise_kernel<4, at::native::{name}Functor<float>>(int)"
    return Call(f"aten::{name}", kernel, time, list(dims), **more)


def copy(name, time, size, **more):
    return Call("aten::copy_", f"Memcpy {name}", time, kernel_args={"bytes": size}, **more)


# 1,374 µs of work at the H100's peak.
HEALTHY = mm(8448, 8192, 9728, 1600, line=2, kernel_args={"grid": [132, 1, 1]})


def events(calls, marker=None, count=3):
    """A call on another stream runs beside the one before it."""
    made, number, device, before = [], 0, 1020.0, 1020.0
    for index in range(count):
        host = began = 1000 + index * (3 * len(calls) + 1)
        for call in calls:
            number += 1
            shapes = {"Input Dims": call.dims, "Input type": call.types or [BF16] * len(call.dims)}
            category = "gpu_memcpy" if call.kernel.startswith("Memcpy") else "kernel"
            start = device if call.stream == 7 else before
            made += [
                frame(f"model.py({call.line}): forward", host + 0.1, 2.8),
                *[op("autograd::engine::evaluate_function: SomeBackward0", host + 0.2, 2.6)]
                * call.is_backward,
                op(call.op, host + 0.3, 2.4, **(shapes if call.dims else {}), **(call.op_args or {})),
                launch(number, host + 0.5),
                event(
                    category,
                    call.kernel,
                    start,
                    call.time,
                    0,
                    call.stream,
                    correlation=number,
                    **(call.kernel_args or {}),
                ),
            ]
            host, before, device = host + 3, start, max(device, start + call.time)
        made.append(
            event("user_annotation", marker, began, host - began)
            if marker
            else step(index, began, host - began)
        )
    return made


def run(folder, calls, marker=None, device=H100):
    return load(folder, events(calls, marker), deviceProperties=[device])
