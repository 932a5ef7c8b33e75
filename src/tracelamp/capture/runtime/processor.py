"""What the system says of the CPU and memory that the job runs on."""

import os
import sys
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

if sys.platform != "win32":
    import resource

# As Linux names them on x86 and on Arm.
_INSTRUCTIONS = {
    "bfloat16": {"avx512_bf16", "amx_bf16", "bf16"},
    "float16": {"avx512_fp16", "amx_fp16", "asimdhp"},
}


def this_processor() -> tuple[str, list[str]]:
    """Its description, and the 16-bit types that it is known to have no arithmetic for."""
    stated: dict[str, str] = {}
    with suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        first_core = (line.partition(":") for line in takewhile(str.strip, lines))
        stated = {key.strip(): value.strip() for key, _, value in first_core}
    model, flags = stated.get("model name"), set((stated.get("flags") or stated.get("Features", "")).split())
    emulated = [name for name, needed in _INSTRUCTIONS.items() if flags and not flags & needed]
    return f"{os.cpu_count()} cores" + (f" of {model}" if model else ""), emulated


def page_faults() -> int:
    """How often this process has touched memory that was new to it."""
    return 0 if sys.platform == "win32" else resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def private_bytes() -> int:
    """This process's resident memory, less mapped files, which the system can take back. -1 where not known."""
    try:
        # Between two steps, a Path and a file object would more than double what this costs the job.
        descriptor = os.open("/proc/self/statm", os.O_RDONLY)
        try:
            _, resident, shared, *_ = os.read(descriptor, 200).split()
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return -1
    return (int(resident) - int(shared)) * resource.getpagesize()
