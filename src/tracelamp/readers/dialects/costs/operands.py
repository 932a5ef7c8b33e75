"""An operator's recorded inputs, and how a cost model is applied to them."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isfinite, prod
from typing import Any, NamedTuple

from tracelamp.common.memo import memoized
from tracelamp.model.costs import UNTYPED_LIST, Cost
from tracelamp.readers.dialects import aten
from tracelamp.readers.dialects.base import Arguments

_KEYS = ("Input Dims", "Input dims", "Input type", "Concrete Inputs", "Input Strides")
_MOST_ELEMENTS = 2**56
_MOST_DIMENSIONS = 64


class Tensor(NamedTuple):
    shape: list[int]
    dtype: str = ""
    strides: Sequence[int] = ()

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def element_bytes(self) -> int:
        return 4 if self.dtype == UNTYPED_LIST else aten.element_bytes(self.dtype)

    @property
    def bytes(self) -> int:
        """A dimension that was expanded takes no memory."""
        sizes = (size for size, stride in zip(self.shape, self.strides, strict=False) if stride)
        return (prod(sizes) if self.strides else self.elements) * self.element_bytes

    def shaped(self, *shape: int) -> "Tensor":
        return Tensor(list(shape), self.dtype)


@dataclass
class Operands:
    op: str
    dims: list[Any]
    types: list[Any]
    values: list[str]
    strides: list[Any]

    def __getitem__(self, at: int) -> Tensor:
        written = self.types[at] if self.types else ""
        return _tensor(self.dims[at], aten.dtype(written), self.strides[at] if self.strides else [])

    def tensors(self) -> list[Tensor]:
        return [self[at] for at, written in enumerate(self.types) if aten.dtype(written)]

    def lists(self) -> list[list[Tensor]]:
        """torch records the shapes of a list of up to 30 tensors."""
        listed = (self.dims[at] for at, written in enumerate(self.types) if written == "TensorList")
        return [[_tensor(shape, UNTYPED_LIST, []) for shape in shapes] for shapes in listed]

    def value(self, at: int) -> str:
        return str(self.values[at]) if at < len(self.values) else ""

    def numbers(self, at: int) -> list[int]:
        return [int(number) for number in re.findall(r"-?\d+", self.value(at))]

    def cost(self, family: str, flops: float, read: list[Tensor], written: list[Tensor], **more: Any) -> Cost:
        """Each input is read once, and each output written once."""
        shown = [tensor for tensor in read if tensor.shape][:2] or written[:1]
        if any(not 0 <= tensor.elements < _MOST_ELEMENTS for tensor in written):
            raise ValueError
        cost = Cost(
            self.op,
            family,
            " \u00d7 ".join(str(tensor.shape).replace(" ", "") for tensor in shown),
            next((at.dtype for at in [*shown, *written] if "float" in at.dtype), shown[0].dtype),
            float(flops),
            float(sum(tensor.bytes for tensor in [*read, *written])),
            input_elements=tuple(sorted({tensor.elements for tensor in read})),
            output_elements=written[0].elements if written else 0,
            output_bytes=float(written[0].bytes if written else 0),
        )
        return cost._replace(**more)


def _tensor(shape: Any, dtype: str, strides: Any) -> Tensor:
    if len(shape) > _MOST_DIMENSIONS or not all(type(size) is int and size >= 0 for size in shape):
        raise TypeError
    if prod(shape) >= _MOST_ELEMENTS:
        raise ValueError
    is_usable = len(strides) == len(shape) and all(
        type(at) is int and abs(at) < _MOST_ELEMENTS for at in strides
    )
    return Tensor(list(shape), dtype, strides if is_usable else ())


Model = Callable[[Operands], Cost | None]


def arguments(models: Sequence[tuple[str, Model]]) -> Arguments[Cost | None]:
    """Each model comes with a regular expression for its operators. The first that matches wins."""

    @functools.cache
    def compiled() -> list[tuple[re.Pattern[str], Model]]:
        return [(re.compile(pattern), model) for pattern, model in models]

    @memoized
    def model_of(op: str) -> Model | None:
        return next((model for pattern, model in compiled() if pattern.fullmatch(op)), None)

    def read(op: str, stated: dict[str, Any]) -> Cost | None:
        dims, old_dims, *rest = (stated.get(key) or [] for key in _KEYS)
        model = model_of(op)
        try:
            cost = model(Operands(op, dims or old_dims, *rest)) if model and (dims or old_dims) else None
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError):
            return None  # Old traces leave out a convolution's stride, and nested tensors have no shape.
        return cost if cost and isfinite(cost.flops + cost.bytes) and cost.flops + cost.bytes > 0 else None

    return Arguments(
        lambda category, op: category in ("cpu_op", "operator") and bool(model_of(op)), _KEYS, read
    )
