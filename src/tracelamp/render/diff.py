"""A diff as sentences and cells, and those as Markdown or JSON."""

import re
from typing import Any

from tracelamp.analysis.diff.compare import Change, Diff
from tracelamp.common.text import amount, metric_name, printable
from tracelamp.render.as_json import document
from tracelamp.render.names import fitted, short_kernel
from tracelamp.render.wording import heading

_MEMORY_WORDS = {"slower": "more", "faster": "less"}
_LONGEST_NAME = 120
_MARKUP = re.compile(r"[!-/:-@\[-`{-~]")


def verdict(diff: Diff) -> str:
    whole = diff.overall
    times = f"{amount(diff.metric, whole.before)} → {amount(diff.metric, whole.after)}"
    if diff.steps is None:
        return (
            f"Cannot tell: there are no like steps to compare. The total {metric_name(diff.metric)} went {times} "
            f"({_percent(whole.share)}), but that also depends on how much each trace covers."
        )
    counts = f"{diff.steps[0]} steps before, {diff.steps[1]} after"
    what = "allocates" if diff.metric == "memory" else "takes"
    if whole.margin is None:
        return f"Too few steps to tell. A step {what} {times} ({_percent(whole.share)}; {counts})."
    net = f", net of {whole.drift - 1:+.1%} from the machine" if abs(whole.drift - 1) >= 0.001 else ""
    word = "No change beyond noise" if whole.status == "unchanged" else _word(diff, whole).capitalize()
    return f"{word}: a step {what} {times} ({_change(whole)} at 95% confidence{net}; {counts})."


def gate(diff: Diff, limit: float) -> str:
    if diff.overall.margin is None:
        return "Failed: there is too little data to tell."
    return (
        f"Passed the limit of {limit * 100:g}%."
        if diff.passes(limit)
        else f"Failed: over the limit of {limit * 100:g}%."
    )


def table(diff: Diff, limit: int) -> tuple[list[str], list[list[str]]]:
    """Titles and cells. The last cell is the owner."""
    titles = ["", "before", "after", "change", "calls", "per call", ", ".join(diff.keys)]
    rows = []
    for row in diff.rows[: limit or None]:
        calls = " → ".join(
            dict.fromkeys(f"{count:,.{count % 1 > 0:d}f}" for count in (row.calls_before, row.calls_after))
        )
        per_call = "unchanged" if row.per_call_is_unchanged else _percent(row.per_call_share)
        names = (
            short_kernel(name) if key == "kernel" else name
            for key, name in zip(diff.keys, row.owners, strict=True)
        )
        word = "" if row.status in ("unchanged", "unknown") else _word(diff, row)
        amounts = [amount(diff.metric, value) if value else "" for value in (row.before, row.after)]
        change = (
            _change(row)
            if diff.steps
            else f"{'+' * (row.after > row.before)}{amount(diff.metric, row.after - row.before)}"
        )
        rows.append(
            [word, *amounts, change, calls, per_call, printable("  ".join([*names, row.source]).rstrip())]
        )
    # Per-call figures say something only where the number of calls has changed.
    hidden = () if any("→" in row[4] for row in rows) else (4, 5)
    shown = [at for at in range(len(titles)) if at not in hidden and any(row[at] for row in rows)]
    return [titles[at] for at in shown], [[row[at] for at in shown] for row in rows]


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
        machine_drift=diff.overall.drift - 1,
        overall=described(diff.overall),
        rows=[
            dict(zip(diff.keys, row.owners, strict=True)) | described(row)
            for row in diff.rows[: limit or None]
        ],
    )


def _word(diff: Diff, change: Change) -> str:
    return _MEMORY_WORDS.get(change.status, change.status) if diff.metric == "memory" else change.status


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:+.1%}"


def _change(change: Change) -> str:
    if not (change.before and change.after):
        return ""
    return _percent(change.share) + (
        "" if change.margin is None else f" ±{change.margin / change.before:.1%}"
    )


def _code(name: str) -> str:
    """In a code span nothing is markup, but a table's bar must still be escaped."""
    name = fitted(name, _LONGEST_NAME).replace("\\|", "\\ |").replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
    return f"{fence} {name} {fence}" if "`" in name else f"`{name}`"


def _plain(text: str) -> str:
    return _MARKUP.sub(lambda match: match[0] if match[0] in ".,;%'" else f"\\{match[0]}", printable(text))
