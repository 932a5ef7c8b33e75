"""Text for terminals. Names go through `printable` and into Text objects, so they are never markup."""

import os
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TYPE_CHECKING, TextIO

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tracelamp.analysis.advice.found import Advice
from tracelamp.analysis.check import Verdict
from tracelamp.analysis.ranks.cluster import Cluster
from tracelamp.analysis.report import Report
from tracelamp.analysis.stages import StageRow
from tracelamp.analysis.top import Top, tells_apart
from tracelamp.analysis.utilisation import CategoryTime
from tracelamp.common.findings import Finding, some_of
from tracelamp.common.text import amount, duration, metric_name, plural, printable, size
from tracelamp.measures.idle_gaps import IdleGap
from tracelamp.measures.launch_sizes import LaunchSize
from tracelamp.model.owners import UNOWNED
from tracelamp.render import device, ranks, wording
from tracelamp.render.names import fitted, shown_owner

if TYPE_CHECKING:
    from tracelamp.analysis.whatif import WhatIf

_PIPED_WIDTH = 110
_SCREEN_WIDTH = 80
_ADVICE_EXPLAINED = 2
_STRAGGLERS_SHOWN = 3
_GAPS_SHOWN = 2
_GAP_WORTH_SHOWING = 0.05
_HARDLY_WAITING = 0.8
_GAP_NUMBERS_WIDTH = 20
_STAGE_ROWS = 6
_STAGE_WIDTH = 14
_OUTSIDE_WORTH_SHOWING = 0.01
_NUMBERS_WIDTH = 29
_SOURCE_WORTH_SHOWING = 16
_WORTH_EXPLAINING = 0.2
_COUNT_TITLES = {"wall": "samples", "memory": "count"}
_CHANGE_STYLES = {"slower": "red", "more": "red", "faster": "green", "less": "green"}
_SEVERITY_STYLES = {"error": "bold red", "warning": "yellow", "info": "dim"}


class Terminal:
    def __init__(self, out: TextIO) -> None:
        self._console = Console(file=out, markup=False, highlight=False, emoji=False)
        self._is_piped = not self._console.is_terminal and "COLUMNS" not in os.environ
        if self._is_piped:
            self._console.width = _PIPED_WIDTH

    @property
    def width(self) -> int:
        return self._console.width

    def report(self, report: Report) -> None:
        """About one screen. The more there is to say, the fewer rows the tables get."""
        if self._is_piped:
            self._console.width = _SCREEN_WIDTH
        diagnosis = report.diagnosis
        self._labelled("Verdict", diagnosis.verdict, "bold green" if diagnosis.healthy else "bold yellow")
        for label, text in wording.overview(report):
            self._labelled(label, text)
        late = report.cluster.stragglers if report.cluster else []
        if report.cluster and late:
            self._stragglers(report.cluster)
        gaps = [] if late else _gaps_worth_showing(report)
        # A missing capture is why the coverage is low, and has the remedy for both.
        explained = {"low-coverage"} if report.is_mostly_uncaptured else set()
        serious = [at for at in report.findings if at.severity != "info" and at.code not in explained]
        crowding = (
            len(diagnosis.advice) + len(serious) + 2 * bool(report.stages) + 3 * bool(late) + 2 * bool(gaps)
        )
        in_full = 1 if report.stages and serious else _ADVICE_EXPLAINED
        self._advice(
            diagnosis.advice, 0 if late else in_full, wording.whole_of(report), every_remedy=bool(late)
        )
        self._gaps(gaps)
        self._stages(report.stages)
        keys = [
            key
            for key in ("line", "op", "kernel", "module")
            if key in report.tops and (key != "kernel" or report.metric == "device")
        ]
        keys.sort(key=lambda key: not tells_apart(report.tops[key]))
        tables, is_busy = 3 if crowding < 1 else 2 if crowding < 4 else 1, device.is_busy(report)
        if is_busy:
            self._categories(report.categories, 3 if crowding > 2 else 5)
            # The line that replays a graph owns all its kernels, and tells nothing about them.
            keys = [key for key in keys if key != "op" and (key != "line" or not report.is_mostly_uncaptured)]
        for at, key in enumerate(keys[: tables - is_busy], is_busy):
            self._console.print()
            table, notes = report.tops[key], wording.thunk_notes(report) if key == "kernel" else report.source
            self._table(replace(table, rows=table.rows[: 3 if at or crowding > 1 else 5]), notes)
        self.findings(serious, after_blank=True)
        if minor := [finding.code for finding in report.findings if finding not in serious]:
            if not serious:
                self._console.print()
            self._labelled("Notes", f"{', '.join(minor)}. tracelamp check explains them.", "dim")

    def _labelled(self, label: str, text: str, style: str = "") -> None:
        self._wrapped(Text(f"{label:<10}", "bold"), text, style)

    def _wrapped(self, lead: Text, text: str, style: str = "") -> None:
        width = max(self._console.width - len(lead), 20)
        for at, line in enumerate(textwrap.wrap(printable(text), width, break_on_hyphens=False)):
            self._console.print(Text.assemble(" " * len(lead) if at else lead, (line, style)), soft_wrap=True)

    def _stragglers(self, cluster: Cluster) -> None:
        self._console.print()
        for late in cluster.stragglers[:_STRAGGLERS_SHOWN]:
            delay = f"{duration(late.delay_ns)} ±{duration(late.uncertainty_ns)}"
            said = f"late by {delay} over {plural(late.steps, 'step')}: {ranks.why_late(late)}"
            self._labelled(f"Rank {late.rank} ", said)
        if more := cluster.stragglers[_STRAGGLERS_SHOWN:]:
            self._labelled("", f"Also late: rank {some_of(late.rank for late in more)}", "dim")
        for label, cells in ranks.heat_lines(cluster.heat) if cluster.heat else ():
            self._console.print(Text.assemble((f"{label:<9} ", "dim"), cells), soft_wrap=True)

    def _advice(self, advice: list[Advice], explained: int, whole: str, *, every_remedy: bool) -> None:
        for number, item in enumerate(advice, 1):
            of = "the run" if item.scope == "run" else whole
            gain = (
                f": up to {duration(item.ceiling_ns)} ({item.ceiling_share:.0%} of {of})"
                if item.ceiling_ns
                else ""
            )
            if number == 1:
                self._console.print()
            heading = Text.assemble((f"{number}. {item.code}", "bold"), gain, "  ")
            room = max(self._console.width - len(heading), 12)
            where = shown_owner("line", item.line or "", room - _SOURCE_WORTH_SHOWING)
            where = fitted(where, room, keep_end=True)
            heading.append(fitted(f"{where}  {printable(item.source)}".rstrip(), room), "cyan")
            heading.rstrip()
            self._console.print(heading, soft_wrap=True)
            if number <= explained:
                self._wrapped(Text("   "), f"{item.message} {item.remedy}")
            elif every_remedy:
                self._wrapped(Text("   "), item.remedy)

    def _categories(self, rows: list[CategoryTime], most: int) -> None:
        cells = [device.category_cells(row) for row in rows[:most] if row.share >= _OUTSIDE_WORTH_SHOWING]
        shown = [at for at in range(len(device.CATEGORY_TITLES)) if any(row[at] for row in cells)]
        lines = [[printable(row[at]) for at in shown] for row in (device.CATEGORY_TITLES, *cells)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        widths[:2] = 9, 6
        self._console.print()
        for number, line in enumerate(lines):
            padded = (
                cell.ljust(width) if title in ("category", "mostly") else cell.rjust(width)
                for cell, width, title in zip(line, widths, lines[0], strict=True)
            )
            self._console.print(
                fitted("  ".join(padded).rstrip(), self._console.width), style="" if number else "bold"
            )

    def _gaps(self, gaps: list[IdleGap]) -> None:
        if not gaps:
            return
        room = max(self._console.width - _GAP_NUMBERS_WIDTH, 20)
        rows = [("idle gap", "step", "the host was in", "next kernel")] + [
            (
                duration(gap.duration_ns),
                "" if gap.step is None else str(gap.step),
                wording.gap_cause(gap),
                shown_owner("kernel", gap.next_kernel or "", room),
            )
            for gap in gaps
        ]
        width = min(max(len(row[2]) for row in rows), room * 2 // 3)
        self._console.print()
        for at, (time, step, cause, kernel) in enumerate(rows):
            line = f"{time:>9}  {step:>5}  {fitted(printable(cause), width):<{width}}  {fitted(kernel, room - width)}"
            self._console.print(line.rstrip(), style="" if at else "bold", soft_wrap=True)

    def prediction(self, found: "WhatIf") -> None:
        for label, text in wording.prediction(found):
            self._labelled(label, text, "bold" if label == "Predicted" else "")
        self.findings(
            [at for at in found.findings if at.severity != "info" or at.code == "waits-inferred"],
            after_blank=True,
        )

    def top(
        self, table: Top, source: dict[str, str], findings: list[Finding], launches: dict[str, LaunchSize]
    ) -> None:
        self._table(table, source, {kernel: device.launch(known) for kernel, known in launches.items()})
        rest = table.rest
        more = f"; {plural(rest.count, 'more row')}: {rest.share:.1%} (--limit 0 shows all)" if rest else ""
        self._console.print(
            f"{amount(table.metric, table.total_ns)} of {metric_name(table.metric)}{more}",
            style="dim",
            soft_wrap=True,
        )
        self.findings(findings, after_blank=True)

    def verdict(self, verdict: Verdict) -> None:
        word, style = ("Passed", "bold green") if verdict.passed else ("Failed", "bold red")
        self._console.print(Text.assemble((word, style), f". Coverage: {wording.coverage(verdict.coverage)}"))
        self.findings(verdict.findings)

    def diff(self, verdict: str, titles: list[str], rows: list[list[str]], more: int) -> None:
        self._wrapped(Text(), verdict, "bold")
        self._console.print()
        widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]
        for at, (*numbers, name) in enumerate([titles, *rows]):
            start = "".join(f"{cell.rjust(width)}  " for cell, width in zip(numbers, widths, strict=False))
            style = _CHANGE_STYLES.get(start.split()[0] if start.strip() else "", "") if at else "bold"
            self._console.print(Text(start + name, style), soft_wrap=True)
        if more:
            self._console.print(f"{plural(more, 'more row')} changed less (--limit 0 shows all)", style="dim")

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
            heading = f"{wording.heading(finding)}:"
            said = f"{heading} {printable(finding.message)}"
            for at, line in enumerate(textwrap.wrap(said, self._console.width, break_on_hyphens=False)):
                text = Text(line)
                text.stylize(_SEVERITY_STYLES[finding.severity], 0, 0 if at else len(heading))
                self._console.print(text, soft_wrap=True)
            self._wrapped(Text("  "), finding.remedy, "dim")

    def _stages(self, rows: list[StageRow]) -> None:
        if not rows:
            return
        total_ns = sum(row.time_ns for row in rows)
        rows = [row for row in rows if row.steps or row.time_ns >= _OUTSIDE_WORTH_SHOWING * total_ns]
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

    def _table(self, top: Top, source: dict[str, str], below: dict[str, str] | None = None) -> None:
        """By an owner's name, `source` has what goes beside its row and `below` what goes under it."""
        amounts = ("allocated", "freed") if top.metric == "memory" else (top.metric,)
        room = max(self._console.width - _NUMBERS_WIDTH - 11 * (len(amounts) - 1), 20)
        has_source = any(name in source for row in top.rows for name in row.owners)
        each = (room - (_SOURCE_WORTH_SHOWING + 2) * has_source) // len(top.keys)
        names = [
            [shown_owner(*owner, each) for owner in zip(top.keys, row.owners, strict=True)]
            for row in top.rows
        ]
        widths = _shared_out(room, [max(map(len, column)) for column in zip(top.keys, *names, strict=True)])
        spare = room - sum(widths) - 2 * len(widths)
        with_source = has_source and spare >= _SOURCE_WORTH_SHOWING
        table = Table(
            *(Column(title, justify="right", min_width=9) for title in amounts),
            Column("share", justify="right", min_width=6),
            Column(_COUNT_TITLES.get(top.metric, "calls"), justify="right", min_width=7),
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
            values = (amount(top.metric, row.time_ns), size(row.freed_bytes))[: len(amounts)]
            table.add_row(*values, f"{row.share:.1%}", f"{row.count:,}" if row.count else "-", *cells)
        with self._console.capture() as captured:
            self._console.print(table)
        notes = ["", *(next(filter(None, map((below or {}).get, row.owners)), "") for row in top.rows)]
        for line, note in zip_longest(captured.get().splitlines(), notes, fillvalue=""):
            self._console.file.write(line.rstrip(" ") + "\n")
            if note:
                self._console.print(" " * (_NUMBERS_WIDTH + 1) + printable(note), style="dim", soft_wrap=True)
        if top.metric == "host" and any(not row.count and row.share >= _WORTH_EXPLAINING for row in top.rows):
            self._console.print(
                f"{'-':>{_NUMBERS_WIDTH - 3}}  means Python time or waiting, with no operator", style="dim"
            )


def _gaps_worth_showing(report: Report) -> list[IdleGap]:
    if device.is_busy(report) and report.path_shares["compute"] >= _HARDLY_WAITING:
        return []
    least = _GAP_WORTH_SHOWING * (report.breakdown.step_ns if report.breakdown else 0)
    return [gap for gap in report.idle_gaps[:_GAPS_SHOWN] if gap.duration_ns >= least]


def _shared_out(room: int, wanted: list[int]) -> list[int]:
    """Narrow columns get what they want, and the wide ones share the rest."""
    widths = [0] * len(wanted)
    room -= 2 * (len(wanted) - 1)
    for done, at in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        widths[at] = max(min(wanted[at], room // (len(wanted) - done)), 4)
        room -= widths[at]
    return widths
