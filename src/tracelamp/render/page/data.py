"""What the page shows, cut to a size that opens quickly. It says what was cut."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from tracelamp.analysis import listing
from tracelamp.analysis.flame_samples import FlameSamples, flame_samples
from tracelamp.analysis.kernels import launch_sizes
from tracelamp.analysis.report import MOST_RATES, Report
from tracelamp.analysis.timeline import StepTimeline, timelines
from tracelamp.analysis.view import View
from tracelamp.common.findings import some_of
from tracelamp.common.text import plural, printable
from tracelamp.model.arrays import Interner
from tracelamp.model.stacks import Frame
from tracelamp.model.work import METRICS, Metric
from tracelamp.render import device, wording
from tracelamp.render.names import box_label, fitted, frame_label, short_kernel
from tracelamp.render.ranks import why_late

_MOST_NODES = 15_000
_MOST_ROWS = 200
_MOST_LINES = 8000
_MOST_STEPS = 300
_MOST_RUNS = 16
_LONGEST_TEXT = 300
# Past this much text in all, as with thousands of long kernel names, each further one is cut shorter.
_TEXT_BUDGET = 2_000_000
_SHORT_TEXT = 48


class _Texts:
    """Names repeat, so the page has each once and refers to it by number."""

    def __init__(self) -> None:
        self.known: Interner[str] = Interner()
        self._numbers: dict[str, int] = {}
        self._spent = 0

    def __call__(self, text: str | None) -> int:
        if text is None:
            return -1
        if text not in self._numbers:
            shown = fitted(
                printable(text[: 2 * _LONGEST_TEXT]),
                _LONGEST_TEXT if self._spent < _TEXT_BUDGET else _SHORT_TEXT,
            )
            self._spent += len(shown.encode("unicode_escape"))
            self._numbers[text] = self.known[shown]
        return self._numbers[text]

    def frame(self, frame: Frame) -> list[int]:
        return [self(frame.kind), self(box_label(frame)), self(frame_label(frame))]


def page_data(view: View, summary: Report) -> dict[str, Any]:
    texts, left_out = _Texts(), list[str]()
    present = [metric for metric in METRICS if view.has(metric)]
    metrics: list[Metric] = sorted(present, key=lambda metric: metric != summary.metric)
    tables = [table for metric in metrics for table in listing.tables(view, metric, _MOST_ROWS)]
    files, lines_left_out = listing.source(view, metrics, _MOST_LINES)
    tree, steps = flame_samples(view, metrics, _MOST_NODES), timelines(view)
    for count, what in (
        (tree.nodes_left_out, "of the narrowest boxes of the flame graph, whose time is in their callers"),
        (sum(step.left_out for step in steps), "short or deep spans of the timelines"),
        (sum(table.rows_left_out for table in tables), "of the smallest rows of the tables"),
        (lines_left_out, "lines of source, from the files with the least time"),
        (len(summary.roofline) - MOST_RATES, "rows of the roofline, with the least to save"),
        (len(summary.collectives) - MOST_RATES, "of the shortest rows of collectives"),
        (
            max((len(rank.steps) for rank in summary.ranks), default=0) - _MOST_STEPS,
            "later steps of the step chart",
        ),
        (len(summary.ranks) - _MOST_ROWS, "rows of the table of ranks"),
        (len(summary.runs) - _MOST_RUNS, "ranks of the whole-run chart"),
    ):
        left_out += [f"{count:,} {what}"] if count > 0 else []
    kernels = {row.name for table in tables if table.key == "kernel" for row in table.rows}
    notes, launches = wording.thunk_notes(summary), launch_sizes(view, kernels)
    data = {
        "metrics": metrics,
        "flame": _flame(tree, metrics, texts),
        "tables": [
            {
                **{key: getattr(table, key) for key in ("metric", "key", "total")},
                "rows": [
                    [
                        texts(short_kernel(row.name) if table.key == "kernel" else row.name),
                        texts(row.name),
                        texts(row.line),
                        row.amount,
                        row.count,
                        row.freed_bytes,
                        texts(notes.get(row.name) if table.key == "kernel" else None),
                        texts(
                            device.launch(launches[row.name])
                            if table.key == "kernel" and row.name in launches
                            else None
                        ),
                    ]
                    for row in table.rows
                ],
            }
            for table in tables
        ],
        "source": [
            [texts(path), [[at, texts(line.text.expandtabs(4)), line.own] for at, line in lines.items()]]
            for path, lines in files.items()
        ],
        "timelines": [_timeline(step, texts) for step in steps],
    }
    return {**data, "texts": list(texts.known), **_as_text({**_summary(view, summary), "leftOut": left_out})}


def _summary(view: View, summary: Report) -> dict[str, Any]:
    sources = (Path(window.source) for window in view.windows)
    names = (path.parent.parent.name if path.name.startswith("window-") else path.name for path in sources)
    slowest = max(summary.ranks, key=lambda rank: sum(step.period_ns for step in rank.steps), default=None)
    together = summary.cluster
    delays = {late.rank: late.delay_ns for late in together.stragglers} if together else {}
    by_lateness = sorted(summary.ranks, key=lambda rank: -delays.get(rank.rank, 0))
    return {
        "name": some_of(names) if len(summary.ranks) < 3 else plural(len(summary.ranks), "rank"),
        "diagnosis": asdict(summary.diagnosis),
        "overview": wording.overview(summary),
        "findings": [
            {**finding.as_json(), "heading": wording.heading(finding)} for finding in summary.findings
        ],
        "breakdown": summary.breakdown and asdict(summary.breakdown),
        "gaps": [
            {**asdict(gap), "cause": wording.gap_cause(gap), "next": short_kernel(gap.next_kernel or "")}
            for gap in summary.idle_gaps
        ],
        "partNames": wording.PART_NAMES,
        "steps": [asdict(step) for step in slowest.steps[:_MOST_STEPS]] if slowest else [],
        "stepsRank": slowest.rank if slowest and len(summary.ranks) > 1 else None,
        "runs": [asdict(run) for run in sorted(summary.runs, key=lambda run: -run.longest_ns)[:_MOST_RUNS]],
        "stages": [asdict(row) for row in summary.stages[:_MOST_ROWS]],
        "categories": [
            {**asdict(row), "mostly": device.category_cells(row)[-1]} for row in summary.categories
        ],
        "rates": [
            {**asdict(rate), "kernel": _kernel(summary, rate.kernel)}
            for rate in summary.roofline[:MOST_RATES]
        ],
        "collectives": [asdict(rate) for rate in summary.collectives[:MOST_RATES]],
        "copies": [
            {**asdict(rate), "direction": device.DIRECTIONS[rate.direction]} for rate in summary.copies
        ],
        "memory": [asdict(use) for use in summary.memory],
        "run": summary.run_time and asdict(summary.run_time),
        "outOfMemory": summary.failed
        and summary.failed.out_of_memory
        and asdict(summary.failed.out_of_memory),
        "ranks": [wording.rank_row(rank) for rank in by_lateness[:_MOST_ROWS]]
        if len(summary.ranks) > 1
        else [],
        "cluster": together
        and {
            "stragglers": [
                {**asdict(late), "why": why_late(late)} for late in together.stragglers[:_MOST_ROWS]
            ],
            "clocks": [asdict(clock) for clock in together.clocks],
            "collectives": [asdict(known) for known in together.collectives[:_MOST_ROWS]],
            "heat": together.heat and vars(together.heat),
        },
    }


def _kernel(summary: Report, name: str | None) -> str:
    known = summary.launches.get(name or "")
    return short_kernel(name or "") + (f": {device.launch(known)}" if known else "")


def _flame(tree: FlameSamples, metrics: list[Metric], texts: _Texts) -> dict[str, Any]:
    nodes = zip(tree.parents, tree.frames, tree.lines, strict=True)
    return {
        "nodes": [[parent, *texts.frame(frame), texts(line)] for parent, frame, line in nodes],
        "samples": [
            [node, metrics.index(metric), texts(phase), texts(stage), value]
            for (node, metric, phase, stage), value in tree.samples.items()
        ],
    }


def _timeline(step: StepTimeline, texts: _Texts) -> dict[str, Any]:
    boxes = [
        [
            box.track,
            box.depth,
            box.start,
            box.duration,
            texts("collective" if box.is_collective else box.frame.kind),
            *texts.frame(box.frame)[1:],
            texts(box.line),
        ]
        for box in step.boxes
    ]
    return {**vars(step), "tracks": [texts(name) for name in step.tracks], "boxes": boxes}


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_text(item) for item in value]
    return printable(value[:2000]) if isinstance(value, str) else value
