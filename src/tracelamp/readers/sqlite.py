"""A profiler's SQLite file, opened so that reading it writes nothing and ends."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from tracelamp.common.errors import InputError
from tracelamp.readers.streams import Stream

# A view is a query that the file brings. Real ones take under one instruction for each byte of the file.
_INSTRUCTIONS_A_BYTE, _LEAST_INSTRUCTIONS, _CHECKED_EVERY = 20, 5_000_000, 10_000


def recognises(head: bytes) -> bool:
    return head.startswith(b"SQLite format 3\0")


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        listed = connection.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
        self.tables = {str(name) for (name,) in listed}

    def count(self, table: str) -> int:
        return int(self._connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0])

    def select(self, table: str, *columns: str, where: str = "") -> Iterator[tuple[Any, ...]]:
        """Rows of a table that may be absent. Columns that this version of its writer lacks are NULL.

        A column written `name>Table` is an id, and gives the `value` that it has in that table.
        """
        if table not in self.tables:
            return iter(())
        present = {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}
        chosen = []
        for name, _, strings in (column.partition(">") for column in columns):
            if name not in present or (strings and strings not in self.tables):
                chosen.append("NULL")
            else:
                chosen.append(
                    f'(SELECT value FROM {strings} WHERE id = t."{name}")' if strings else f't."{name}"'
                )
        return self._connection.execute(f"SELECT {', '.join(chosen)} FROM {table} t WHERE {where or 1}")


@contextmanager
def opened(stream: Stream) -> Iterator[Database]:
    with ExitStack() as stack:
        path = stream.path
        if stream.is_compressed:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "plain.sqlite")
            with path.open("wb") as file:
                file.writelines(stream.blocks)
        most = (_LEAST_INSTRUCTIONS + _INSTRUCTIONS_A_BYTE * path.stat().st_size) // _CHECKED_EVERY
        checks = count()
        try:
            # Immutable, so that SQLite writes no journal beside the input.
            address = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
            connection = stack.enter_context(closing(sqlite3.connect(address, uri=True)))
            connection.text_factory = lambda data: data.decode(errors="replace")
            connection.set_progress_handler(lambda: next(checks) > most, _CHECKED_EVERY)
            yield Database(connection)
        except (sqlite3.Error, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"its SQLite data is cut off or damaged ({error}). Copy it again, or export it again."
            ) from error
