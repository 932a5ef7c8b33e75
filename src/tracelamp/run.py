"""`tracelamp.load`: traces in Python."""

import os
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracelamp.analysis import top as tops
from tracelamp.analysis.report import report
from tracelamp.analysis.view import View
from tracelamp.loading.load import load as load_recording
from tracelamp.model.selection import Selection, Where, parse_where
from tracelamp.render import as_json, exports

if TYPE_CHECKING:
    from collections.abc import Sequence

    import polars as pl

_Path = str | os.PathLike[str]
_Range = int | str | range | None


def load(
    *paths: "_Path | Sequence[_Path]",
    rank: _Range = None,
    step: _Range = None,
    stage: str | None = None,
    scheduler: str | None = None,
    step_range: str | None = None,
) -> "Run":
    """Reads files, folders, run folders, globs or URLs. The filters are the command line's: `step="2-4"`."""
    selection = Selection.parse(rank, step, stage)
    flat = [path for given in paths for path in ([given] if isinstance(given, str | os.PathLike) else given)]
    return Run(View(load_recording(flat, None, scheduler, step_range), selection))


class Run:
    """What `load` returns."""

    def __init__(self, view: View) -> None:
        self._view = view

    @property
    def findings(self) -> list[dict[str, Any]]:
        """Whatever was lost, repaired or guessed, as in the JSON outputs."""
        return [finding.as_json() for finding in self._view.findings]

    @cached_property
    def spans(self) -> "pl.DataFrame":
        """Every span with its owners: the `spans` table of `sql`."""
        from tracelamp.analysis import tables

        return tables.spans(self._view)

    def top(
        self,
        by: "str | Sequence[str]" = "op",
        *,
        metric: str | None = None,
        limit: int = 0,
        where: Where = None,
    ) -> "pl.DataFrame":
        """Time by owner, largest first: the keys' columns, `time_ns` and `count`."""
        from tracelamp.analysis import tables

        view = self._view.narrowed(parse_where(where))
        return tables.top_frame(tops.top(view, tops.parse_keys(by), view.metric(metric), limit))

    def report(self) -> dict[str, Any]:
        """What `tracelamp report --json` prints."""
        return as_json.report(report(self._view))

    def whatif(self, where: Where, speedup: float | str, *, metric: str | None = None) -> dict[str, Any]:
        """What `tracelamp whatif --json` prints: the period if that work, such as "phase=data", ran faster."""
        from tracelamp.analysis import whatif

        return as_json.whatif(
            whatif.whatif(self._view, parse_where(where), whatif.parse_speedup(speedup), metric)
        )

    def export(
        self,
        path: _Path,
        *,
        format: str | None = None,
        metric: str | None = None,
        all_frames: bool = False,
        where: Where = None,
    ) -> Path:
        """Writes a flame graph, timeline or table, in the format that the suffix names."""
        target, view = Path(path), self._view.narrowed(parse_where(where))
        exports.export(view, target, exports.choose_format(target, format), metric, all_frames=all_frames)
        return target

    def sql(self, query: str) -> "pl.DataFrame":
        """Runs DuckDB SQL over the tables work, spans, edges, attributes, steps and more: see docs/sql.md."""
        from tracelamp.analysis.sql import answer_frame

        return answer_frame(self._view, query)

    def __repr__(self) -> str:
        ranks = {window.rank for window in self._view.windows}
        codes = [finding.code for finding in self._view.findings]
        return f"<tracelamp.Run ranks={len(ranks)} metric={self._view.default_metric} findings={codes}>"

    def _repr_html_(self) -> str:
        from tracelamp.render.page.document import page

        # In a frame, so that the page's styles and the notebook's stay apart.
        style = "width: 100%; height: 50rem; border: 0"
        return (
            f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{escape(page(self._view))}"></iframe>'
        )
