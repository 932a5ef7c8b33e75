"""report.html: one file that works offline."""

from html import escape

from tracelamp.analysis.flame import flame
from tracelamp.analysis.report import report
from tracelamp.analysis.top import Top
from tracelamp.analysis.view import View
from tracelamp.common.text import duration, printable
from tracelamp.render import wording
from tracelamp.render.names import short_kernel
from tracelamp.render.svg import asset, svg

_ROWS = 15


def _text(text: str) -> str:
    return escape(printable(text))


def page(view: View) -> str:
    summary = report(view, _ROWS)
    overview = "".join(
        f"<tr><th>{label}</th><td>{_text(text)}</td></tr>" for label, text in wording.overview(summary)
    )
    findings = "".join(
        f'<p><b class="{finding.severity}">{wording.heading(finding)}</b> {_text(finding.message)}<br>'
        f"{_text(finding.remedy)}</p>"
        for finding in summary.findings
    )
    tables = "".join(
        _table(table, summary.source | wording.fusions(summary))
        for key, table in summary.tops.items()
        if key != "phase"
    )
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>tracelamp report</title>
<link rel="icon" href="data:,">
<style>{asset("page.css")}</style>
<h1>tracelamp report</h1>
<table>{overview}</table>
{f"<h2>Findings</h2>{findings}" if findings else ""}
{f"<h2>Flame graph</h2>{svg(flame(view, summary.metric), [])}" if view.parts else ""}
{tables}
</html>
"""


def _table(top: Top, source: dict[str, str]) -> str:
    (key,) = top.keys
    rows = []
    for row in top.rows:
        (name,) = row.owners
        numbers = (duration(row.time_ns), f"{row.share:.1%}", f"{row.count:,}")
        rows.append(
            "<tr>"
            + "".join(f'<td class="number">{number}</td>' for number in numbers)
            + f'<td title="{_text(name)}">{_text(short_kernel(name) if key == "kernel" else name)}</td>'
            + f"<td><code>{_text(source.get(name, ''))}</code></td></tr>"
        )
    headings = "".join(f'<th class="number">{title}</th>' for title in (top.metric, "share", "count"))
    return f"<h2>By {key}</h2><table><thead><tr>{headings}<th>{key}</th><th></th></tr></thead>{''.join(rows)}</table>"
