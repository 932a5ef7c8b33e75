"""Text for terminals. Names go through `printable` and into Text objects, so they are never markup."""

import os
from collections.abc import Sequence
from typing import TextIO

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from tracelamp.analysis.check import Verdict
from tracelamp.analysis.report import Report
from tracelamp.analysis.stages import StageRow
from tracelamp.analysis.top import Top
from tracelamp.common.findings import Finding
from tracelamp.common.text import duration, plural, printable
from tracelamp.model.owned import UNOWNED
from tracelamp.render import wording
from tracelamp.render.names import fitted, short_kernel

_PIPED_WIDTH = 110
_STAGE_ROWS = 6
_STAGE_WIDTH = 14
_NUMBERS_WIDTH = 29
_SOURCE_WORTH_SHOWING = 16
_SEVERITY_STYLES = {"error": "bold red", "warning": "yellow", "info": "dim"}


class Terminal:
    def __init__(self, out: TextIO) -> None:
        self._console = Console(file=out, markup=False, highlight=False, emoji=False)
        if not self._console.is_terminal and "COLUMNS" not in os.environ:
            self._console.width = _PIPED_WIDTH

    def report(self, report: Report) -> None:
        for label, text in wording.overview(report):
            self._console.print(Text.assemble((f"{label:<10}", "bold"), printable(text)), soft_wrap=True)
        self._stages(report.stages)
        fusions = wording.fusions(report)
        for key, table in report.tops.items():
            if key != "phase":
                self._console.print()
                self._table(table, fusions if key == "kernel" else report.source)
        self.findings(report.findings, after_blank=True)

    def top(self, table: Top, source: dict[str, str], findings: list[Finding]) -> None:
        self._table(table, source)
        rest = table.rest
        more = (
            f"; {plural(rest.count, 'more row')} hold {rest.share:.1%} (--limit 0 shows all)" if rest else ""
        )
        self._console.print(
            f"{duration(table.total_ns)} of {table.metric} time{more}", style="dim", soft_wrap=True
        )
        self.findings(findings, after_blank=True)

    def verdict(self, verdict: Verdict) -> None:
        word, style = ("Passed", "bold green") if verdict.passed else ("Failed", "bold red")
        self._console.print(Text.assemble((word, style), f". Coverage: {wording.coverage(verdict.coverage)}"))
        self.findings(verdict.findings)

    def checkup(self, status: str, subject: str, detail: str) -> None:
        style = {"ok": "bold green", "failed": "bold red"}.get(status, "dim")
        self._console.print(
            Text.assemble((f"{status:<8}", style), f"{subject:<16}", printable(detail)), soft_wrap=True
        )

    def rows(self, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        """Plain and uncut, however wide or long: the user chose these columns."""
        cells = [
            ["NULL" if value is None else printable(str(value)) for value in row] for row in [columns, *rows]
        ]
        widths = [min(max(map(len, column)), 80) for column in zip(*cells, strict=True)]
        numeric = [all(not isinstance(row[at], str) for row in rows) for at in range(len(columns))]
        for row in cells:
            padded = zip(row, widths, numeric, strict=True)
            line = "  ".join(
                cell.rjust(width) if right else cell.ljust(width) for cell, width, right in padded
            )
            self._console.file.write(line.rstrip() + "\n")

    def findings(self, findings: list[Finding], *, after_blank: bool = False) -> None:
        if findings and after_blank:
            self._console.print()
        for finding in findings:
            heading = (f"{wording.heading(finding)}: ", _SEVERITY_STYLES[finding.severity])
            self._console.print(Text.assemble(heading, printable(finding.message)))
            self._console.print(Padding(Text(finding.remedy, style="dim"), (0, 0, 0, 2), expand=False))

    def _stages(self, rows: list[StageRow]) -> None:
        if not rows:
            return
        most = sorted(rows, key=lambda row: (row.steps > 0, -row.time_ns))[:_STAGE_ROWS]
        cells = [wording.stage_cells(row) for row in rows if row in most]
        shown = [
            at
            for at, title in enumerate(wording.STAGE_TITLES)
            if title != "p90" and any(row[at] for row in cells)
        ]
        lines = [[printable(row[at]) for at in shown] for row in (wording.STAGE_TITLES, *cells)]
        widths = [min(max(map(len, column)), _STAGE_WIDTH) for column in zip(*lines, strict=True)]
        self._console.print()
        for number, (first, *numbers, last) in enumerate(lines):
            padded = [fitted(first, widths[0]).ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), last]
            self._console.print(
                fitted("  ".join(padded), self._console.width), style="" if number else "bold"
            )
        if len(rows) > len(most):
            self._console.print(f"{len(rows) - len(most)} more rows are in --html and --json.", style="dim")

    def _table(self, top: Top, source: dict[str, str]) -> None:
        names = [
            [_shown(key, name) for key, name in zip(top.keys, row.owners, strict=True)] for row in top.rows
        ]
        room = max(self._console.width - _NUMBERS_WIDTH, 20)
        widths = _shared_out(room, [max(map(len, column)) for column in zip(top.keys, *names, strict=True)])
        spare = room - sum(widths) - 2 * len(widths)
        with_source = (
            any(name in source for row in top.rows for name in row.owners) and spare >= _SOURCE_WORTH_SHOWING
        )
        table = Table(
            Column(top.metric, justify="right", min_width=9),
            Column("share", justify="right", min_width=6),
            Column("count", justify="right", min_width=7),
            *(Column(key, no_wrap=True) for key in (*top.keys, *[""] * with_source)),
            box=None,
            pad_edge=False,
        )
        for row, shown in zip(top.rows, names, strict=True):
            cells = [
                Text(
                    fitted(name, width, keep_end=key in ("line", "module")), "dim" if name in UNOWNED else ""
                )
                for key, name, width in zip(top.keys, shown, widths, strict=True)
            ]
            if with_source:
                cells.append(
                    Text(
                        fitted(printable(next(filter(None, map(source.get, row.owners)), "")), spare), "cyan"
                    )
                )
            table.add_row(duration(row.time_ns), f"{row.share:.1%}", f"{row.count:,}", *cells)
        with self._console.capture() as captured:
            self._console.print(table)
        self._console.file.writelines(line.rstrip(" ") + "\n" for line in captured.get().splitlines())


def _shown(key: str, name: str) -> str:
    return printable(short_kernel(name) if key == "kernel" else name)


def _shared_out(room: int, wanted: list[int]) -> list[int]:
    """Narrow columns get what they want, and the wide ones share the rest."""
    widths = [0] * len(wanted)
    room -= 2 * (len(wanted) - 1)
    for done, at in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        widths[at] = max(min(wanted[at], room // (len(wanted) - done)), 4)
        room -= widths[at]
    return widths
