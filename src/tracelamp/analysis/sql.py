"""SQL over the attributed tables, on DuckDB."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import duckdb
import polars as pl

from tracelamp.analysis.tables import TABLES
from tracelamp.analysis.view import View
from tracelamp.common.errors import UsageError


@dataclass
class Answer:
    columns: list[str]
    rows: list[tuple[Any, ...]]

    @property
    def distinct_columns(self) -> list[str]:
        return distinct_names(self.columns)


class _ArrowStream:
    """Hides the type of a frame or relation: the libraries' shortcuts for each other need PyArrow."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._source.__arrow_c_stream__(requested_schema)


@contextmanager
def _relation(view: View, query: str) -> Iterator[duckdb.DuckDBPyRelation]:
    # Building a table can take seconds, so only those that the query could mean are built.
    named = [name for name in TABLES if re.search(rf"\b{name}\b", query, re.IGNORECASE)] or list(TABLES)
    of_the_run = {"step_log", "findings", *(("work", "stacks") if view.has("wall") else ())}
    if not view.windows and not of_the_run.issuperset(named):
        view.require_work()
    settings: dict[str, Any] = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
    with duckdb.connect(config=settings) as database:
        try:
            for name in named:
                database.from_arrow(_ArrowStream(TABLES[name](view))).create(name)
            relation = database.sql(query)
            if relation is None:
                raise UsageError("The query returns no rows. End it with a SELECT.")
            yield relation
        except duckdb.Error as error:
            raise UsageError(f"{error}\nThe tables are {', '.join(TABLES)}. Try: DESCRIBE work") from error


def distinct_names(columns: list[str]) -> list[str]:
    """A join can give two columns one name, which a data frame or a JSON object cannot."""
    names: list[str] = []
    for name in columns:
        while name in names:
            name += "_"
        names.append(name)
    return names


def answer(view: View, query: str) -> Answer:
    with _relation(view, query) as relation:
        return Answer(relation.columns, relation.fetchall())


def answer_frame(view: View, query: str) -> pl.DataFrame:
    with _relation(view, query) as relation:
        if (names := distinct_names(relation.columns)) != relation.columns:
            quoted = (name.replace('"', '""') for name in names)
            relation = relation.project(", ".join(f'#{at} AS "{name}"' for at, name in enumerate(quoted, 1)))
        frame = pl.DataFrame(_ArrowStream(relation))
        # DuckDB widens every integer sum to 128 bits, which arrives as a decimal.
        sums = [
            name for name, kind in zip(frame.columns, relation.types, strict=True) if str(kind) == "HUGEINT"
        ]
        return frame.with_columns(frame[name].cast(pl.Int64) for name in sums)
