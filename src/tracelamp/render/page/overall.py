"""What the page says of the whole recording, whatever is selected."""

import shlex
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from tracelamp.analysis.report import Report
from tracelamp.analysis.timeline.ranks import Timelines
from tracelamp.analysis.view import View
from tracelamp.common.findings import some_of
from tracelamp.common.text import fitted, plural
from tracelamp.model.owners import NO_STAGE
from tracelamp.model.work import METRICS
from tracelamp.render import wording
from tracelamp.render.page.texts import as_text
from tracelamp.render.ranks import why_late

_MOST_ROWS = 200
_MOST_LINES = 8000
_MOST_RUNS = 16
_MOST_RANK_ROWS = 2048
_LONGEST_LINE = 300
_MOST_PATHS = 3


def overall(view: View, summary: Report, timelines: Timelines) -> dict[str, Any]:
    ranks = sorted({at.rank for at in view.windows or view.histories or view.sampled})
    steps = [step for window in view.windows for step in view.steps(window)]
    together, inputs = summary.cluster, _inputs(view)
    source, lines_left_out = _source(view)
    notable = (
        [view.windows[0].steps[row].number for row in timelines.notable_steps(0)] if view.windows else []
    )
    left_out = {
        "lines of source": lines_left_out,
        "rows of the table of ranks": len(summary.ranks) - _MOST_RANK_ROWS,
        "ranks of the whole-run chart": len(summary.runs) - _MOST_RUNS,
    }
    names = some_of(path.name for path in inputs)
    data = {
        "name": names if len(ranks) < 3 else f"{names}, {plural(len(ranks), 'rank')}",
        "command": f"tracelamp view {shlex.join(path.name for path in inputs)}",
        "metrics": sorted(filter(view.has, METRICS), key=lambda metric: metric != summary.metric),
        "ranks": ranks,
        "firstRanks": first_ranks(view, summary),
        "stepRange": [min(at.number for at in steps), max(at.number for at in steps)] if steps else None,
        "notableSteps": notable,
        "stages": sorted({step.stage or NO_STAGE for step in steps})[:_MOST_ROWS],
        "diagnosis": asdict(summary.diagnosis),
        "path": summary.path_shares,
        "overview": wording.overview(summary),
        "findings": [
            {**finding.as_json(), "heading": wording.heading(finding)} for finding in summary.findings
        ],
        "partNames": wording.PART_NAMES,
        "thunkNotes": list(wording.thunk_notes(summary).items()),
        "source": source,
        "runs": [asdict(run) for run in sorted(summary.runs, key=lambda run: -run.longest_ns)[:_MOST_RUNS]],
        "run": summary.run_time and asdict(summary.run_time),
        "outOfMemory": summary.failed
        and summary.failed.out_of_memory
        and asdict(summary.failed.out_of_memory),
        "busy": [
            [rank.rank, rank.device and rank.device.busy_ns] for rank in summary.ranks[:_MOST_RANK_ROWS]
        ],
        "cluster": together
        and {
            "stragglers": [
                {**asdict(late), "why": why_late(late)} for late in together.stragglers[:_MOST_ROWS]
            ],
            "clocks": [asdict(clock) for clock in together.clocks[:_MOST_RANK_ROWS]],
            "collectives": [asdict(known) for known in together.collectives[:_MOST_ROWS]],
            "heat": together.heat and vars(together.heat),
        },
        "leftOut": [f"{count:,} {what}" for what, count in left_out.items() if count > 0],
    }
    return dict(as_text(data))


def first_ranks(view: View, summary: Report) -> list[int]:
    """Those that the timeline opens with: the latest rank beside one that is not late, or else the first."""
    late = [at.rank for at in summary.cluster.stragglers] if summary.cluster else []
    ranks = [window.rank for window in view.windows]
    return [rank for rank in late if rank in ranks][:1] + [rank for rank in ranks if rank not in late][:1]


def _inputs(view: View) -> list[Path]:
    """The run folders and files, or the folder that holds many."""
    sources = [Path(at.source).absolute() for at in view.summaries]
    ours = (path.parent.parent if path.name.startswith("window-") else path.parent for path in sources)
    paths = [
        run if at.process.is_ours else path
        for at, path, run in zip(view.summaries, sources, ours, strict=True)
    ]
    paths = list(dict.fromkeys(paths))
    return (
        paths
        if len(paths) <= _MOST_PATHS
        else list(dict.fromkeys(path.parent for path in paths))[:_MOST_PATHS]
    )


def _source(view: View) -> tuple[list[Any], int]:
    """Each file's lines that ran, and how many did not fit."""
    files: dict[str, dict[int, str]] = {}
    for window in view.summaries:
        for path, texts in window.source_lines.items():
            files.setdefault(path, {}).update(texts)
    kept, room = [], _MOST_LINES
    for path, lines in sorted(files.items(), key=lambda item: len(item[1])):
        shown = islice(sorted(lines.items()), max(room, 0))
        kept.append([path, [[at, fitted(text.expandtabs(4), _LONGEST_LINE)] for at, text in shown]])
        room -= len(lines)
    return kept, max(-room, 0)
