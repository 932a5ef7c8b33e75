"""A span's attributes and its cost as text, so that a builder can intern them as it does names."""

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
    return Costs([Cost(*_decoded(text)) for text in distinct], rows, which)


def _distinct(column: Array | None, texts: list[str]) -> tuple[Array, Array, list[str]]:
    if column is None:
        return none(0), none(0), []
    rows = np.flatnonzero(column >= 0).astype(np.int32)
    distinct, which = np.unique(column[rows], return_inverse=True)
    return rows, which.astype(np.int32), [texts[at] for at in distinct.tolist()]
