"""Time grouped by owners."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tracelamp.analysis.view import View
from tracelamp.common.errors import UsageError
from tracelamp.model import owned
from tracelamp.model.arrays import Array, group, sum_by
from tracelamp.model.owned import Metric, Owned, Work

KEYS = (*owned.OWNER_KEYS, "step", "stage", "rank", "shape")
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
    sums = grouped([(part, view.work(part, metric)) for part in view.parts], keys)
    freed = (
        grouped([(part, view.selected(part, part.digest.freed)) for part in view.parts], keys)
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


def grouped(
    works: Iterable[tuple[Owned, Work]], keys: Sequence[str]
) -> dict[tuple[str, ...], tuple[int, int]]:
    """Time and count by owners."""
    sums: dict[tuple[str, ...], tuple[int, int]] = {}
    for part, work in works:
        columns = [labelled(part, work, key) for key in keys]
        groups, samples = group(*(numbers for numbers, _ in columns))
        labels = zip(
            *([names[at] for at in numbers[samples].tolist()] for numbers, names in columns), strict=True
        )
        times, counts = (sum_by(groups, values, len(samples)).tolist() for values in (work.time, work.count))
        for label, time, count in zip(labels, times, counts, strict=True):
            known_time, known_count = sums.get(label, (0, 0))
            sums[label] = (known_time + time, known_count + count)
    return sums


def heaviest(works: Iterable[tuple[Owned, Work]], key: str) -> str | None:
    """The owner with the most time, bracketed names aside."""
    sums = {name: time for (name,), (time, _) in grouped(works, [key]).items() if name not in owned.UNOWNED}
    return max(sorted(sums), key=sums.__getitem__, default=None)


def labelled(part: Owned, work: Work, key: str) -> tuple[Array, list[str]]:
    """A key's column for some work, as numbers and the names that they index. NONE is the last name."""
    steps = part.trace.steps
    if key == "step":
        return work.step, [*(str(step.number) for step in steps), owned.NO_STEP]
    if key == "stage":
        return work.step, [*(step.stage or owned.NO_STAGE for step in steps), owned.NO_STAGE]
    if key == "rank":
        return np.zeros(len(work), np.int8), [str(part.rank)]
    if key == "shape":
        return work.shape, [*part.trace.names, owned.NO_SHAPE]
    return part.owners[key][work.stack], part.owner_names


def sources(view: View, table: Top) -> dict[str, str]:
    """The text of the table's `path:number` lines, where the recording stored it."""
    lines = {row.owners[table.keys.index("line")] for row in table.rows if "line" in table.keys}
    return {line: text for line in lines if (text := source_of(view, line))}


def source_of(view: View, line: str | None) -> str:
    path, _, number = (line or "").rpartition(":")
    texts = (
        part.trace.source_lines.get(path, {}).get(int(number)) for part in view.parts if number.isdecimal()
    )
    return next(filter(None, texts), "").strip()


def tells_apart(table: Top) -> bool:
    """False where one row has next to everything, as the line that calls a framework's own model does."""
    return bool(table.rows) and table.rows[0].share < _NEXT_TO_ALL
