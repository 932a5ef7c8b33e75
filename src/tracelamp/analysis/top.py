"""Time grouped by owners."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from tracelamp.analysis.view import View
from tracelamp.common.errors import UsageError
from tracelamp.measures.allocations import Allocations
from tracelamp.model.owners import KEYS
from tracelamp.model.summary import grouped
from tracelamp.model.work import Metric

__all__ = ["KEYS", "Row", "Top", "parse_keys", "source_of", "sources", "tells_apart", "top"]

_NEXT_TO_ALL = 0.95


@dataclass
class Row:
    owners: tuple[str, ...]
    time_ns: int  # For the memory metric, the bytes allocated.
    count: int
    share: float
    freed_bytes: int = 0


@dataclass
class Top:
    metric: Metric
    keys: tuple[str, ...]
    total_ns: int
    rows: list[Row]
    rest: Row | None  # The rows beyond the limit together; `count` is how many they are.

    @property
    def value_names(self) -> tuple[str, ...]:
        return ("bytes", "freed_bytes", "count") if self.metric == "memory" else ("time_ns", "count")

    def values(self, row: Row) -> tuple[int, ...]:
        return (
            (row.time_ns, row.freed_bytes, row.count) if self.metric == "memory" else (row.time_ns, row.count)
        )


def parse_keys(by: str | Sequence[str]) -> tuple[str, ...]:
    keys = tuple(dict.fromkeys(key.strip() for key in (by.split(",") if isinstance(by, str) else by)))
    for key in keys or ("",):
        if key not in KEYS:
            raise UsageError(f"Cannot group by {key!r}. The keys are {', '.join(KEYS)}.")
    return keys


def top(view: View, keys: tuple[str, ...], metric: Metric, limit: int = 0) -> Top:
    if limit < 0:
        raise UsageError(f"The limit must be 0, for all rows, or more; not {limit}.")
    sums = grouped(view.works(metric), keys)
    freed = (
        grouped(
            [
                (at.window, view.filtered(at.window, at.window.measure(Allocations).freed))
                for at in view.selected
            ],
            keys,
        )
        if metric == "memory"
        else {}
    )
    total = sum(time for time, _ in sums.values())
    rows = [
        Row(label, time, count, time / (total or 1), freed.get(label, (0, 0))[0])
        for label, (time, count) in (dict.fromkeys(freed, (0, 0)) | sums).items()
    ]
    rows.sort(key=lambda row: (-row.time_ns, -row.freed_bytes, row.owners))
    beyond = rows[limit:] if limit else []
    time = sum(row.time_ns for row in beyond)
    rest = Row((), time, len(beyond), time / (total or 1)) if beyond else None
    return Top(metric, keys, total, rows[: limit or None], rest)


def sources(view: View, table: Top) -> dict[str, str]:
    """The text of the table's `path:number` lines, where the recording stored it."""
    lines = {row.owners[table.keys.index("line")] for row in table.rows if "line" in table.keys}
    return {line: text for line in lines if (text := source_of(view, line))}


def source_of(view: View, line: str | None) -> str:
    path, _, number = (line or "").rpartition(":")
    summaries = chain(view.windows, (run.wall.summary for run in view.sampled))
    texts = (at.source_lines.get(path, {}).get(int(number)) for at in summaries) if number.isdecimal() else ()
    return next(filter(None, texts), "").strip()


def tells_apart(table: Top) -> bool:
    """False where one row has next to everything, as the line that calls a framework's own model does."""
    return bool(table.rows) and table.rows[0].share < _NEXT_TO_ALL
