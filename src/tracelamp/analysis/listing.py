"""What the page lists: tables whose rows lead to a line, and the source with its time."""

from dataclasses import dataclass, field

from tracelamp.analysis.top import top
from tracelamp.analysis.view import View
from tracelamp.model.owners import UNOWNED
from tracelamp.model.summary import grouped
from tracelamp.model.work import Metric

TABLE_KEYS = ("line", "module", "op", "kernel", "function", "phase", "category", "dtype")


@dataclass
class Listed:
    name: str
    line: str | None  # The line that has most of it.
    amount: int
    count: int
    freed_bytes: int


@dataclass
class Table:
    metric: Metric
    key: str
    total: int
    rows: list[Listed]
    rows_left_out: int


@dataclass
class SourceLine:
    text: str = ""
    # By metric: what the line owns outside backward, and in it.
    own: dict[Metric, list[int]] = field(default_factory=dict)


def tables(view: View, metric: Metric, most_rows: int) -> list[Table]:
    """Only those with an owner in them."""
    found = []
    for key in TABLE_KEYS:
        table = top(view, (key,), metric, most_rows)
        if all(row.owners[0] in UNOWNED for row in table.rows):
            continue
        pairs = grouped(view.works(metric), (key, "line"))
        line_of = {name: line for name, line in sorted(pairs, key=pairs.__getitem__) if line not in UNOWNED}
        rows = [
            Listed(at.owners[0], line_of.get(at.owners[0]), at.time_ns, at.count, at.freed_bytes)
            for at in table.rows
        ]
        found.append(Table(metric, key, table.total_ns, rows, table.rest.count if table.rest else 0))
    return found


def source(
    view: View, metrics: list[Metric], most_lines: int
) -> tuple[dict[str, dict[int, SourceLine]], int]:
    """By file, the busiest first; and how many lines did not fit."""
    files: dict[str, dict[int, SourceLine]] = {}
    for metric in metrics:
        sums = grouped(view.works(metric), ("line", "phase"))
        for (line, phase), (amount, _) in sorted(sums.items(), key=lambda item: -item[1][0]):
            path, _, number = line.rpartition(":")
            if number.isdecimal():
                known = files.setdefault(path, {}).setdefault(int(number), SourceLine())
                known.own.setdefault(metric, [0, 0])[phase == "backward"] += amount
    for window in view.summaries:
        for path, texts in window.source_lines.items():
            for at, text in texts.items():
                files.setdefault(path, {}).setdefault(at, SourceLine()).text = text
    kept, room = {}, most_lines
    for path, lines in files.items():
        if room > 0:
            kept[path] = dict(sorted(list(lines.items())[:room]))
        room -= len(lines)
    return kept, max(-room, 0)
