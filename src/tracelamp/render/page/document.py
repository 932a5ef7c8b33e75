"""The page: its styles, its script and its data in one document."""

import functools
import re
from html import escape
from typing import Any

import msgspec

from tracelamp.analysis.report import Report, report
from tracelamp.analysis.view import View
from tracelamp.render.page.offline import offline_data
from tracelamp.render.svg import asset

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w-]+)\.js";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def page(view: View, summary: Report | None = None) -> str:
    return document(offline_data(view, summary or report(view)), is_served=False)


def document(data: dict[str, Any], *, is_served: bool) -> str:
    # With no "<" in it, no name can end the element or start another.
    embedded = msgspec.json.encode(data).decode().replace("<", "\\u003c")
    policy = _POLICY + "; connect-src 'self'" * is_served
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(data["overall"]["name"])} · tracelamp</title>
<link rel="icon" href="data:,">
<style>{asset("page/page.css")}</style>
<body>
<noscript>This page is drawn by its own script. Allow that, or use tracelamp report in a terminal.</noscript>
<script type="application/json" id="data">{embedded}</script>
<script type="module">
{_script()}</script>
</html>
"""


@functools.cache
def _script() -> str:
    """The modules as one, each after those that it imports. A file that stands alone cannot import."""
    joined: dict[str, str] = {}

    def add(name: str) -> None:
        text = asset(f"page/{name}.js")
        for imported in _IMPORT.findall(text):
            if imported not in joined:
                add(imported)
        joined[name] = _EXPORT.sub("", _IMPORT.sub("", text))

    add("main")
    return "\n".join(joined.values())
