"""A diff as sentences and cells, and those as Markdown or JSON."""

import re
from typing import Any

from tracelamp.analysis.diff.changes import Change
from tracelamp.analysis.diff.compare import Diff
from tracelamp.analysis.diff.whole_runs import WholeRuns
from tracelamp.attribution.wall import RUN_PHASES
from tracelamp.common.text import amount, at_line, duration, metric_name, printable
from tracelamp.render.as_json import document
from tracelamp.render.names import fitted, shown_owner
from tracelamp.render.wording import heading

_MEMORY_WORDS = {"slower": "more", "faster": "less"}
_TITLES = ("", "before", "after", "change", "net", "calls", "per call")
_MARKDOWN_WIDTH = 190
_SHORTEST_NAME = 28
_ROOM_FOR_SOURCE = 30
_MARKUP = re.compile(r"[!-/:-@\[-`{-~]")


def verdict(diff: Diff) -> str:
    """It leads with the whole runs where they differ by something that the steps do not have."""
    runs = diff.runs
    if runs and diff.metric == "wall":
        return _about_runs(runs)
    if runs is None or diff.metric == "memory" or not runs.cause:
        return _about_steps(diff)
    return f"{_about_runs(runs)} In the usual steps: {_about_steps(diff)} For the lines, add --metric wall."


def _about_runs(runs: WholeRuns) -> str:
    whole, cause = runs.overall, runs.cause
    word = "No clear change" if whole.status == "unchanged" else whole.status.capitalize()
    steps = f"; {runs.steps[0]:,} steps before, {runs.steps[1]:,} after" * (runs.steps[0] != runs.steps[1])
    times = f"{duration(whole.before)} → {duration(whole.after)} ({_percent(whole.share)}{steps})"
    said = f"{word}: the whole run takes {times}, without imports and the profiler's own time."
    if cause is None:
        return said
    what = cause.phase if cause.phase in RUN_PHASES else "work outside the usual steps"
    side = "before" if whole.status == "faster" else "after"
    return f"{said} Most of that is {what}{at_line(cause.line)} ({side}: {duration(cause.time_ns)})."


def _about_steps(diff: Diff) -> str:
    whole = diff.overall
    times = f"{amount(diff.metric, whole.before)} → {amount(diff.metric, whole.after)}"
    if diff.steps is None:
        return (
            f"Cannot tell: there are no like steps to compare. The total {metric_name(diff.metric)} went {times} "
            f"({_percent(whole.share)}), but that also depends on how much each trace covers."
        )
    counts = f"{diff.steps[0]} steps before, {diff.steps[1]} after"
    if diff.unrecorded_steps:
        counts = f"{diff.unrecorded_steps[0]} unrecorded steps before, {diff.unrecorded_steps[1]} after"
    what = "allocates" if diff.metric == "memory" else "takes"
    if whole.margin is None:
        return f"Too few steps to tell. A step {what} {times} ({_percent(whole.share)}; {counts})."
    word = "No change beyond noise" if whole.status == "unchanged" else _word(diff, whole).capitalize()
    if not diff.has_drifted:
        return f"{word}: a step {what} {times} ({_change(whole, whole.share)} at 95% confidence; {counts})."
    return (
        f"{word}, allowing for the machine: a step {what} {times} ({_percent(whole.share)}; {counts}), "
        f"while unchanged operators went {_percent(diff.drift)}. "
        f"Net of that: {_change(whole, whole.net_share)} at 95% confidence."
    )


def gate(diff: Diff, limit: float) -> str:
    if diff.overall.margin is None:
        return "Failed: there is too little data to tell."
    has_more = diff.runs and diff.runs.cause and diff.metric not in ("wall", "memory")
    return (
        f"Passed the limit of {limit * 100:g}%{', which is on the usual steps alone' * bool(has_more)}."
        if diff.passes(limit)
        else f"Failed: over the limit of {limit * 100:g}%."
    )


def table(diff: Diff, limit: int, width: int = _MARKDOWN_WIDTH) -> tuple[list[str], list[list[str]]]:
    """Titles and cells. The last cell is the owner, in what the others leave of `width`."""
    shown = diff.rows[: limit or None]
    figures = [_figures(diff, row) for row in shown]
    # Per-call figures say something only where the number of calls has changed.
    hidden = () if any("→" in cells["calls"] for cells in figures) else ("calls", "per call")
    titles = [title for title in _TITLES if title not in hidden and any(cells[title] for cells in figures)]
    room = width - sum(max(len(title), *(len(cells[title]) for cells in figures)) + 2 for title in titles)
    rows = [
        [*(cells[title] for title in titles), _owner(diff, row, max(room, _SHORTEST_NAME))]
        for row, cells in zip(shown, figures, strict=True)
    ]
    return [*titles, ", ".join(diff.keys)], rows


def _figures(diff: Diff, row: Change) -> dict[str, str]:
    counts = (f"{count:,.{count % 1 > 0:d}f}" for count in (row.calls_before, row.calls_after))
    if diff.steps is None:
        change = f"{'+' * (row.after > row.before)}{amount(diff.metric, row.after - row.before)}"
    else:
        change = _change(row, row.share, with_margin=not diff.has_drifted)
    cells = (
        "" if row.status in ("unchanged", "unknown") else _word(diff, row),
        *(amount(diff.metric, value) if value else "" for value in (row.before, row.after)),
        change,
        _change(row, row.net_share) if diff.has_drifted else "",
        " → ".join(dict.fromkeys(counts)),
        "unchanged" if row.per_call_is_unchanged else _percent(row.per_call_share),
    )
    return dict(zip(_TITLES, cells, strict=True))


def _owner(diff: Diff, row: Change, room: int) -> str:
    each = room // len(diff.keys) - _ROOM_FOR_SOURCE * bool(row.source)
    names = (shown_owner(key, name, each) for key, name in zip(diff.keys, row.owners, strict=True))
    return fitted("  ".join([*names, printable(row.source)]).rstrip(), room)


def markdown(diff: Diff, limit: int, fail_over: float | None) -> str:
    titles, rows = table(diff, limit)
    lines = [f"**{verdict(diff)}**", *([] if fail_over is None else ["", gate(diff, fail_over)]), ""]
    lines += [f"| {' | '.join(titles)} |", f"|{' ---: |' * (len(titles) - 1)} --- |"]
    lines += [f"| {' | '.join([*row[:-1], _code(row[-1])])} |" for row in rows]
    if len(rows) < len(diff.rows):
        lines += ["", f"{len(diff.rows) - len(rows):,} more rows changed less."]
    notes = [
        f"- **{heading(finding)}**: {_plain(finding.message)} {_plain(finding.remedy)}"
        for finding in diff.findings
    ]
    return "\n".join([*lines, *[""] * bool(notes), *notes])


def as_json(diff: Diff, limit: int, fail_over: float | None) -> dict[str, Any]:
    unit = "bytes" if diff.metric == "memory" else "ns"

    def described(change: Change) -> dict[str, Any]:
        return {
            "status": change.status,
            f"before_{unit}": round(change.before),
            f"after_{unit}": round(change.after),
            f"margin_{unit}": None if change.margin is None else round(change.margin),
            "change": change.share,
            "net_change": change.net_share,
            "calls_before": change.calls_before,
            "calls_after": change.calls_after,
            "per_call_change": change.per_call_share,
        }

    return document(
        diff.findings,
        verdict=verdict(diff),
        passed=None if fail_over is None else diff.passes(fail_over),
        metric=diff.metric,
        steps=diff.steps and dict(zip(("before", "after"), diff.steps, strict=True)),
        unrecorded_steps=diff.unrecorded_steps
        and dict(zip(("before", "after"), diff.unrecorded_steps, strict=True)),
        machine_drift=diff.drift,
        overall=described(diff.overall),
        whole_run=diff.runs
        and {
            **described(diff.runs.overall),
            "duration_ns": dict(zip(("before", "after"), diff.runs.duration_ns, strict=True)),
            "steps": dict(zip(("before", "after"), diff.runs.steps, strict=True)),
            "phases": [{"phase": row.owners[0], **described(row)} for row in diff.runs.phases],
            "line": diff.runs.cause and diff.runs.cause.line,
        },
        rows=[
            dict(zip(diff.keys, row.owners, strict=True)) | described(row)
            for row in diff.rows[: limit or None]
        ],
    )


def _word(diff: Diff, change: Change) -> str:
    return _MEMORY_WORDS.get(change.status, change.status) if diff.metric == "memory" else change.status


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:+.1%}"


def _change(change: Change, share: float | None, *, with_margin: bool = True) -> str:
    if not (change.before and change.after):
        return ""
    margin = f" ±{change.margin / change.before:.1%}" if with_margin and change.margin is not None else ""
    return _percent(share) + margin


def _code(name: str) -> str:
    """In a code span nothing is markup, but a table's bar must still be escaped."""
    name = name.replace("\\|", "\\ |").replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
    return f"{fence} {name} {fence}" if "`" in name else f"`{name}`"


def _plain(text: str) -> str:
    return _MARKUP.sub(lambda match: match[0] if match[0] in ".,;%'" else f"\\{match[0]}", printable(text))
