"""The arithmetic and the least memory traffic of torch's operators, from the shapes that a trace has."""

from tracelamp.readers.dialects.costs import operands, products, tensor_lists, traffic

ARGUMENTS = (operands.arguments((*products.MODELS, *traffic.MODELS)), tensor_lists.ARGUMENTS)
