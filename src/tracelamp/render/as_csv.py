"""CSV that is safe to open in a spreadsheet and to print."""

import csv
from collections.abc import Iterable, Sequence
from typing import TextIO

from tracelamp.common.text import printable

_FORMULA_STARTS = ("=", "+", "-", "@")


def write(out: TextIO, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
