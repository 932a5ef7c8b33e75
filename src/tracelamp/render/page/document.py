import json

from tracelamp.analysis.report import Report, report
from tracelamp.analysis.view import View
from tracelamp.render.page.data import page_data
from tracelamp.render.svg import asset

_SCRIPTS = ("common", "summary", "device", "charts", "ranks", "source", "flame", "tables", "timeline", "main")
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def page(view: View, summary: Report | None = None) -> str:
    # With no "<" in it, no name can end the element or start another.
    data = json.dumps(page_data(view, summary or report(view)), separators=(",", ":")).replace("<", "\\u003c")
    script = "\n".join(asset(f"page/{name}.js") for name in _SCRIPTS)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>tracelamp report</title>
<link rel="icon" href="data:,">
<style>{asset("page/page.css")}</style>
<body>
<noscript>This page is drawn by its own script. Allow that, or use tracelamp report in a terminal.</noscript>
<script type="application/json" id="data">{data}</script>
<script>
"use strict";
{script}</script>
</html>
"""
