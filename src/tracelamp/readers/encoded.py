"""A span's attributes, cost and inputs as text, so that a builder can intern them as it does names."""

import json

import numpy as np

from tracelamp.common.memo import memoized
from tracelamp.model.arrays import Array, none
from tracelamp.model.attributes import Attributes, Facts
from tracelamp.model.costs import Cost, Costs

_decoded = memoized(json.loads)


def encode(value: Facts | Cost | None) -> str:
    """Empty where there is nothing to say."""
    return json.dumps(value, sort_keys=True) if value else ""


def attributes(column: Array | None, texts: list[str]) -> Attributes:
    """`column` is beside the spans, and indexes `texts`."""
    rows, which, distinct = _distinct(column, texts)
    return Attributes.of(rows, which, list(map(_decoded, distinct)))


def costs(column: Array | None, texts: list[str]) -> Costs:
    rows, which, distinct = _distinct(column, texts)
    return Costs(list(map(_cost, distinct)), rows, which)


@memoized
def _cost(text: str) -> Cost:
    return Cost._make(tuple(at) if isinstance(at, list) else at for at in json.loads(text))


def inputs(shape: str, dtype: str) -> str:
    """For the column `shape`. JSON and C strings hold no NUL."""
    return f"{shape}\0{dtype}" if dtype else shape


def shapes_and_dtypes(texts: list[str]) -> tuple[list[str], list[str]]:
    parts = [text.partition("\0") for text in texts]
    return [shape for shape, _, _ in parts], [dtype for _, _, dtype in parts]


def _distinct(column: Array | None, texts: list[str]) -> tuple[Array, Array, list[str]]:
    if column is None:
        return none(0), none(0), []
    rows = np.flatnonzero(column >= 0).astype(np.int32)
    distinct, which = np.unique(column[rows], return_inverse=True)
    return rows, which.astype(np.int32), [texts[at] for at in distinct.tolist()]
