"""The rules. Each returns what it found, or None. docs/report.md gives their thresholds."""

from collections.abc import Callable

from tracelamp.analysis.advice.found import Found
from tracelamp.analysis.advice.job import Job
from tracelamp.analysis.advice.rules import compiling, decode, host, kernels, matmuls, memory, transfers

RULES: dict[str, Callable[[Job], Found | None]] = {
    rule.__name__.replace("_", "-"): rule
    for rule in (
        host.input_bound,
        host.host_sync,
        host.launch_bound,
        host.slow_host,
        transfers.pageable_copy,
        transfers.host_offload,
        transfers.exposed_communication,
        compiling.recompile,
        compiling.graph_break,
        host.unfused_optimizer,
        matmuls.fp32_matmul,
        matmuls.emulated_matmul,
        kernels.manual_attention,
        kernels.unfused_elementwise,
        kernels.repeated_conversion,
        kernels.misaligned_matmul,
        kernels.partial_wave,
        kernels.small_grid,
        decode.uncached_decode,
        decode.memory_bound_decode,
        memory.memory_growth,
    )
}
