"""Small NumPy building blocks for group-bys and joins."""

from collections.abc import Hashable, Iterable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
NONE = -1  # In any column of row numbers or ids.

_Key = TypeVar("_Key", bound=Hashable)


class Interner(dict[_Key, int], Generic[_Key]):
    """Numbers keys in order of first use. `list(interner)` is the keys by number."""

    def __missing__(self, key: _Key) -> int:
        number = self[key] = len(self)
        return number

    def numbers(self, keys: Iterable[_Key]) -> Array:
        return np.fromiter(map(self.__getitem__, keys), np.int32)


def none(count: int) -> Array:
    return np.full(count, NONE, np.int32)


def pick(values: Array, rows: Array, missing: int = NONE) -> Array:
    """`values[rows]`, with `missing` where a row is NONE."""
    if not len(values):
        return np.full(len(rows), missing, values.dtype)
    picked: Array = values[rows]
    picked[rows < 0] = missing
    return picked


def group(*columns: Array) -> tuple[Array, Array]:
    """Groups equal rows of integer columns. Returns each row's group, and one row of each group."""
    count = len(columns[0])
    if not count:
        return none(0), none(0)
    keys, size = np.zeros(count, np.int64), 1
    for column in columns:
        least = int(column.min())
        width = int(column.max()) - least + 1
        if width == 1:
            continue
        if size > 1 and size * width > _dense_limit(count):
            dense, size = _compact(keys, size)
            keys = dense.astype(np.int64)
        keys *= width
        keys += column
        keys -= least
        size *= width
    groups, size = _compact(keys, size)
    samples = np.empty(size, np.int32)
    samples[groups] = np.arange(count, dtype=np.int32)
    return groups, samples


def _dense_limit(count: int) -> int:
    return 4 * count + 4096


def _compact(keys: Array, size: int) -> tuple[Array, int]:
    if size > _dense_limit(len(keys)):
        distinct = np.sort(keys)
        distinct = distinct[np.concatenate([[True], distinct[1:] != distinct[:-1]])]
        return np.searchsorted(distinct, keys).astype(np.int32), len(distinct)
    present = np.zeros(size, np.bool_)
    present[keys] = True
    numbers = np.cumsum(present, dtype=np.int32)
    return numbers[keys] - 1, int(numbers[-1])


def sum_by(groups: Array, values: Array, size: int) -> Array:
    """Exact integer sums; bincount would go through floats."""
    sums = np.zeros(size, np.int64)
    # An unpickled array has a dtype object of its own, which sends `at` down a path 20 times slower.
    np.add.at(sums, groups, values.astype(np.int64, copy=False).view(np.int64))
    return sums


def find(keys: Array, wanted: Array) -> Array:
    """The first row of `keys` that equals each of `wanted`, or NONE."""
    if not len(keys):
        return none(len(wanted))
    order = np.argsort(keys, kind="stable")
    rows = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where(keys[rows] == wanted, rows, NONE).astype(np.int32)


def stable_order(small_numbers: Array) -> Array:
    """A stable argsort, which NumPy does by radix when the numbers fit 16 bits."""
    if len(small_numbers) and small_numbers.max() < 2**15:
        small_numbers = small_numbers.astype(np.int16)
    return np.argsort(small_numbers, kind="stable")


def runs(sorted_values: Array) -> list[tuple[int, slice]]:
    """Each distinct value of a sorted column, with the rows that hold it."""
    if not len(sorted_values):
        return []
    edges = [0, *(np.flatnonzero(sorted_values[1:] != sorted_values[:-1]) + 1).tolist(), len(sorted_values)]
    return [(int(sorted_values[edges[at]]), slice(edges[at], edges[at + 1])) for at in range(len(edges) - 1)]


def quantile_by(groups: Array, values: Array, size: int, share: float) -> Array:
    """Each group's quantile, rounded down to one of its values. 0 for an empty group."""
    counts = np.bincount(groups, minlength=size)
    at = np.cumsum(counts) - counts + ((counts - 1) * share).astype(np.int64)
    return pick(values[np.lexsort([values, groups])], np.where(counts > 0, at, NONE), 0)
