"""Ranks that run the same code have the same stacks and names. This holds them once."""

import hashlib
import sys
from typing import Any, TypeVar

from tracelamp.measures.costed import CostedOps
from tracelamp.model.arrays import Array
from tracelamp.model.owners import Owners
from tracelamp.model.summary import Summary

_Value = TypeVar("_Value")


class Deduplicator:
    def __init__(self) -> None:
        self._known: dict[Any, Any] = {}

    def share(self, summary: Summary) -> None:
        stacks, costed = summary.stacks, summary.measure(CostedOps)
        stacks.frames, costed.costs = self._items(stacks.frames), self._items(costed.costs)
        stacks.parent, stacks.frame, stacks.depth = map(
            self._array, (stacks.parent, stacks.frame, stacks.depth)
        )
        summary.shapes, summary.dtypes = self._texts(summary.shapes), self._texts(summary.dtypes)
        columns = {key: self._array(column) for key, column in summary.owners.columns.items()}
        summary.owners = Owners(self._texts(summary.owners.names), columns)
        for work in summary.work.values():
            work.stack, work.shape, work.step, work.track, work.count = map(
                self._array, (work.stack, work.shape, work.step, work.track, work.count)
            )
        summary.source_lines = {
            path: self._known.setdefault((path, *lines.items()), lines)
            for path, lines in summary.source_lines.items()
        }

    def _texts(self, texts: list[str]) -> list[str]:
        return self._list(list(map(sys.intern, texts)))

    def _items(self, items: list[_Value]) -> list[_Value]:
        return self._list([self._known.setdefault(item, item) for item in items])

    def _list(self, items: list[_Value]) -> list[_Value]:
        known: list[_Value] = self._known.setdefault((list, len(items), hash(tuple(items))), items)
        return known if known == items else items

    def _array(self, column: Array) -> Array:
        key = (column.dtype.str, hashlib.sha256(column.tobytes()).digest())
        if key not in self._known:
            self._known[key] = column.copy()
        shared: Array = self._known[key]
        return shared
