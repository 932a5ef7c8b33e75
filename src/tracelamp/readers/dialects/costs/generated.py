"""The cost model of Inductor's Triton kernels, each of which is recorded as an operator with its buffers."""

from math import prod

from tracelamp.model.costs import Cost
from tracelamp.readers.dialects.costs import operands
from tracelamp.readers.dialects.costs.operands import Operands


def _kernel(call: Operands) -> Cost | None:
    """Its last arguments are its numbers of iterations. Of a larger buffer, such as a table, it touches no more."""
    is_reduction = not call.op.startswith("triton_poi_")
    counts = [int(value) for value in call.values if str(value).isdecimal()][-1 - is_reduction :]
    if len(counts) <= is_reduction:
        return None
    buffers = call.tensors()
    # A tiled kernel has a count for each of two or three axes.
    tiled = prod(int(value) for value in call.values[-3:] if str(value).isdecimal())
    iterations = tiled if any(buffer.elements == tiled for buffer in buffers) else prod(counts)
    touched = [at if at.elements <= iterations else at.shaped(iterations) for at in buffers]
    family = "reduction" if is_reduction else "elementwise"
    return call.cost(family, iterations, touched[:-1], touched[-1:])


ARGUMENTS = operands.arguments([(r"triton_(poi|red|per)_\w+", _kernel)])
