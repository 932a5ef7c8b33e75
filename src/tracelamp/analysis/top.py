"""Time grouped by owners."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracelamp.analysis.view import View
from tracelamp.common.errors import UsageError
from tracelamp.model import owned
from tracelamp.model.arrays import Array, group, sum_by
from tracelamp.model.owned import Metric, Owned, Work

KEYS = (*owned.OWNER_KEYS, "step", "stage", "rank", "shape")


@dataclass
class Row:
    owners: tuple[str, ...]
    time_ns: int
    count: int
    share: float


@dataclass
class Top:
    metric: Metric
    keys: tuple[str, ...]
    total_ns: int
    rows: list[Row]
    rest: Row | None  # The rows beyond the limit together; `count` is how many they are.


def parse_keys(by: str | Sequence[str]) -> tuple[str, ...]:
    keys = tuple(dict.fromkeys(key.strip() for key in (by.split(",") if isinstance(by, str) else by)))
    for key in keys or ("",):
        if key not in KEYS:
            raise UsageError(f"Cannot group by {key!r}. The keys are {', '.join(KEYS)}.")
    return keys


def top(view: View, keys: tuple[str, ...], metric: Metric, limit: int = 0) -> Top:
    if limit < 0:
        raise UsageError(f"The limit must be 0, for all rows, or more; not {limit}.")
    sums: dict[tuple[str, ...], list[int]] = {}
    for part in view.parts:
        work = view.work(part, metric)
        columns = [labelled(part, work, key) for key in keys]
        groups, samples = group(*(numbers for numbers, _ in columns))
        labels = zip(
            *([names[at] for at in numbers[samples].tolist()] for numbers, names in columns), strict=True
        )
        times, counts = (sum_by(groups, values, len(samples)).tolist() for values in (work.time, work.count))
        for label, time, count in zip(labels, times, counts, strict=True):
            known = sums.setdefault(label, [0, 0])
            known[0] += time
            known[1] += count
    total = sum(time for time, _ in sums.values())
    rows = [Row(label, time, count, time / (total or 1)) for label, (time, count) in sums.items()]
    rows.sort(key=lambda row: (-row.time_ns, row.owners))
    beyond = rows[limit:] if limit else []
    time = sum(row.time_ns for row in beyond)
    rest = Row((), time, len(beyond), time / (total or 1)) if beyond else None
    return Top(metric, keys, total, rows[: limit or None], rest)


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
    found = {}
    for line in {row.owners[table.keys.index("line")] for row in table.rows if "line" in table.keys}:
        path, _, number = line.rpartition(":")
        for part in view.parts if number.isdecimal() else ():
            if text := part.trace.source_lines.get(path, {}).get(int(number)):
                found[line] = text.strip()
                break
    return found
