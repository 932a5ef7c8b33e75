"""Sparse facts about spans, such as a kernel's grid. A new fact needs a key, and no new column."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tracelamp.model.arrays import NONE, Array, Interner, none, pick

Facts = Mapping[str, float | str]


@dataclass
class Attributes:
    """Many spans have the same facts, so each distinct set of them is stored once."""

    rows: Array  # Of the spans that have any, ascending.
    fact_set: Array  # Beside `rows`.
    numbers: dict[str, Array]  # By key, a column beside the sets. NaN where a set lacks it.
    texts: dict[str, Array]  # Likewise, indexing `strings`.
    strings: list[str]

    @classmethod
    def of(cls, rows: Array, fact_set: Array, sets: list[Facts]) -> "Attributes":
        numbers: dict[str, Array] = {}
        texts: dict[str, Array] = {}
        strings: Interner[str] = Interner()
        for at, facts in enumerate(sets):
            for key, value in facts.items():
                table = texts if isinstance(value, str) else numbers
                if key not in table:
                    table[key] = none(len(sets)) if table is texts else np.full(len(sets), np.nan)
                table[key][at] = strings[value] if isinstance(value, str) else value
        return cls(rows.astype(np.int32), fact_set.astype(np.int32), numbers, texts, list(strings))

    def integers(self, key: str, rows: Array, missing: int = NONE) -> Array:
        """That fact of those spans. A row may be NONE."""
        values = np.nan_to_num(self.numbers.get(key, np.empty(0)), nan=missing).astype(np.int64)
        return pick(values, self.sets_of(rows), missing)

    def text(self, key: str, rows: Array) -> list[str]:
        """Empty for a span that lacks it."""
        numbers = pick(self.texts.get(key, none(0)), self.sets_of(rows)).tolist()
        return ["" if at == NONE else self.strings[at] for at in numbers]

    def has(self, key: str, rows: Array) -> Array:
        """Of a fact that is text."""
        found: Array = pick(self.texts.get(key, none(0)), self.sets_of(rows)) != NONE
        return found

    def columns(self) -> Iterator[tuple[str, Array, Array]]:
        """Each key, the spans that have it, and their values. Integer values index `strings`."""
        for key, column in sorted([*self.numbers.items(), *self.texts.items()], key=lambda pair: pair[0]):
            values = column[self.fact_set]
            present = values != NONE if values.dtype.kind == "i" else ~np.isnan(values)
            yield key, self.rows[present], values[present]

    def sets_of(self, rows: Array) -> Array:
        if not len(self.rows):
            return none(len(rows))
        at = np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)
        return np.where(self.rows[at] == rows, self.fact_set[at], NONE)
