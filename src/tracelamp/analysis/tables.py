"""The attributed tables as Polars frames, for SQL, Parquet and notebooks. docs/sql.md describes them."""

from collections.abc import Callable, Sequence
from typing import get_args, get_type_hints

import numpy as np
import polars as pl

from tracelamp.analysis import transfers
from tracelamp.analysis.roofline import Rate
from tracelamp.analysis.top import Top
from tracelamp.analysis.view import View
from tracelamp.measures.allocations import Allocations
from tracelamp.measures.periods import Periods
from tracelamp.model.arrays import NONE, Array, none, pick, runs
from tracelamp.model.edges import EdgeKind, Edges
from tracelamp.model.nesting import nest
from tracelamp.model.owners import OWNER_KEYS
from tracelamp.model.summary import Summary
from tracelamp.model.trace import FusedOp, Kind, Trace, is_device_work
from tracelamp.model.work import TIME_METRICS, Work

# Columns keep the places that they were released in, so later keys go at the end.
_LATER_KEYS = ("category", "range", "call")
_FIRST_KEYS = tuple(key for key in OWNER_KEYS if key not in _LATER_KEYS)
_COLUMN_TYPES = {int: pl.Int64, float: pl.Float64, bool: pl.Boolean}


def _texts(names: Sequence[str | None], numbers: Array) -> pl.Series:
    """NONE is null."""
    return pl.Series([*names, None], dtype=pl.String).gather(np.where(numbers < 0, len(names), numbers))


def _rows(numbers: Array) -> pl.Series:
    return pl.Series(numbers, dtype=pl.Int64).replace(NONE, None)


def _frame(window: Summary, **columns: pl.Series | Array) -> pl.DataFrame:
    count = len(next(iter(columns.values())))
    place = {"rank": np.full(count, window.rank, np.int64), "window": np.full(count, window.number, np.int32)}
    return pl.DataFrame({**place, **columns})


def _step_columns(window: Summary, rows: Array) -> dict[str, pl.Series]:
    steps = window.steps
    return {
        "step": _rows(pick(np.array([step.number for step in steps], np.int64), rows)),
        "stage": _texts([step.stage for step in steps], rows),
    }


def _labels(window: Summary, work: Work, key: str) -> pl.Series:
    numbers, names = window.labelled(work, key)
    return _texts(names, numbers % len(names or [0]))


def _self_times(trace: Trace) -> Array:
    spans = trace.spans
    times = np.where(is_device_work(spans.kind), spans.duration, 0)
    for track, rows in runs(spans.track):
        if trace.tracks[track].device is None:
            tree = nest(spans.start[rows], spans.start[rows] + spans.duration[rows])
            times[rows] = tree.self_times()
    return times


def spans(view: View) -> pl.DataFrame:
    frames = []
    for window in view.windows:
        attributed = window.open()
        trace, rows = attributed.trace, np.flatnonzero(view.shown_spans(window, attributed))
        columns, track, stack = trace.spans, trace.spans.track[rows], attributed.stack[rows]
        owners = {key: _texts(window.owners.names, pick(window.owners[key], stack)) for key in OWNER_KEYS}
        frames.append(
            _frame(
                window,
                id=rows,
                parent=_rows(attributed.parent[rows]),
                kind=_texts([kind.name.lower() for kind in Kind], columns.kind[rows]),
                name=_texts(trace.names, columns.name[rows]),
                device=_texts([known.device for known in trace.tracks], track),
                track=_texts([known.thread for known in trace.tracks], track),
                start_ns=columns.start[rows],
                duration_ns=columns.duration[rows],
                self_ns=_self_times(trace)[rows],
                **{key: owners[key] for key in _FIRST_KEYS if key != "kernel"},
                **_step_columns(window, attributed.step[rows]),
                shape=_texts([shape or None for shape in trace.shapes], columns.shape[rows]),
                correlation=_rows(columns.correlation[rows]),
                stack=_rows(stack),
                **{key: owners[key] for key in _LATER_KEYS},
                dtype=_texts([dtype or None for dtype in trace.dtypes], attributed.shape[rows]),
            )
        )
    return pl.concat(frames, rechunk=False)


def edges(view: View) -> pl.DataFrame:
    """Those that end at a selected span."""
    frames = []
    for window in view.windows:
        attributed = window.open()
        chosen = attributed.edges.take(view.admitted(window, attributed.step[attributed.edges.target]))
        frames.append(
            _edge_frame(
                window, chosen, np.full(len(chosen), window.rank), np.full(len(chosen), window.number)
            )
        )
        if view.peers:
            links, peers = view.peers.links, view.peers.windows
            own = np.arange(len(links.row))[links.of_window(view.peers.position[id(window)])]
            own = own[links.waits[own] & view.admitted(window, attributed.step[links.row[own]])]
            late = links.last[own]
            across = Edges.of(
                EdgeKind.COLLECTIVE, links.row[late], links.row[own], inferred=links.inferred[own]
            )
            places = (
                [getattr(peers[at], name) for at in links.window[late].tolist()]
                for name in ("rank", "number")
            )
            frames.append(_edge_frame(window, across, *map(np.array, places)))
    return pl.concat(frames)


def _edge_frame(window: Summary, edges: Edges, source_rank: Array, source_window: Array) -> pl.DataFrame:
    return _frame(
        window,
        kind=_texts([kind.name.lower() for kind in EdgeKind], edges.kind),
        source=_rows(edges.source),
        target=_rows(edges.target),
        inferred=edges.inferred,
        source_rank=source_rank.astype(np.int64),
        source_window=source_window.astype(np.int32),
    )


def attributes(view: View) -> pl.DataFrame:
    frames = []
    for window in view.windows:
        attributed, no_rows = window.open(), none(0)
        table = attributed.trace.attributes
        for key, rows, values in [("", no_rows, no_rows), *table.columns()]:
            chosen = view.admitted(window, attributed.step[rows])
            rows, values, is_text = rows[chosen], values[chosen], values.dtype.kind == "i"
            frames.append(
                _frame(
                    window,
                    span=_rows(rows),
                    key=_texts([key], np.zeros(len(rows), np.int8)),
                    number=pl.Series(np.full(len(rows), np.nan) if is_text else values, nan_to_null=True),
                    text=_texts(table.strings, values if is_text else none(len(rows))),
                )
            )
    return pl.concat(frames)


def work(view: View) -> pl.DataFrame:
    frames = []
    for metric in (*TIME_METRICS, "critical", "wall"):
        for window, rows in view.works(metric):
            frames.append(
                _frame(
                    window,
                    metric=_texts([metric], np.zeros(len(rows), np.int8)),
                    **{key: _labels(window, rows, key) for key in (*_FIRST_KEYS, "shape")},
                    **_step_columns(window, rows.step),
                    stack=_rows(rows.stack),
                    time_ns=rows.time.astype(np.int64),
                    count=rows.count.astype(np.int64),
                    **{
                        key: _labels(window, rows, key) for key in (*_LATER_KEYS, "thread", "stream", "dtype")
                    },
                )
            )
    return pl.concat(frames)


def steps(view: View) -> pl.DataFrame:
    schema = {
        "rank": pl.Int64,
        "window": pl.Int32,
        "step": pl.Int64,
        "stage": pl.String,
        "start_ns": pl.Int64,
        "duration_ns": pl.Int64,
        "paused_ns": pl.Int64,
        "batch_size": pl.Int64,
        "tokens": pl.Int64,
        "period_ns": pl.Int64,
        "busy_ns": pl.Int64,
    }
    rows = [
        (
            window.rank,
            window.number,
            step.number,
            step.stage,
            step.start,
            step.time,
            step.paused,
            step.batch_size,
            step.tokens,
            int(window.measure(Periods).period[row]),
            int(window.measure(Periods).busy[row]),
        )
        for window in view.windows
        for row, step in enumerate(window.steps)
        if view.selection.admits(step)
    ]
    return pl.DataFrame(rows, schema, orient="row")


def memory(view: View) -> pl.DataFrame:
    frames = []
    for window in [window for window in view.windows if window.measure(Allocations).devices] or view.windows[
        :1
    ]:
        attributed = window.open()
        rows = np.flatnonzero(view.admitted(window, attributed.memory_owners.step))
        events, owners = attributed.trace.memory.take(rows), attributed.memory_owners.take(rows)
        frames.append(
            _frame(
                window,
                device=_texts(attributed.trace.names, events.device),
                start_ns=events.time,
                bytes=events.bytes,
                address=_rows(events.address),
                **{
                    key: _texts(window.owners.names, window.owners[key][owners.stack])
                    for key in ("op", "line", "module", "phase")
                },
                **_step_columns(window, owners.step),
            )
        )
    return pl.concat(frames)


def pauses(view: View) -> pl.DataFrame:
    schema = {
        "rank": pl.Int64,
        "window": pl.Int32,
        "activity": pl.String,
        "start_ns": pl.Int64,
        "duration_ns": pl.Int64,
    }
    rows = [
        (window.rank, window.number, activity, start, end - start)
        for window in view.windows
        for activity, start, end in window.pauses
    ]
    return pl.DataFrame(rows, schema, orient="row")


def step_log(view: View) -> pl.DataFrame:
    numbers = ("count", "time_ns", "longest_ns", "data_wait_ns")
    readings = ("host_bytes", "allocated_bytes", "reserved_bytes")
    schema = {"rank": pl.Int64, "step": pl.Int64, "stage": pl.String, **dict.fromkeys(numbers, pl.Int64)}
    schema |= {"recorded": pl.Boolean, **dict.fromkeys(readings, pl.Int64)}
    frames = [pl.DataFrame([], schema)]
    for history in view.histories:
        log, memory, selection = history.log, history.memory, view.selection
        # The last reading among the steps that a record sums.
        at = np.searchsorted(memory["step"], log["step"] + log["count"]) - 1
        at = np.where(pick(memory["step"], at) >= log["step"], at, NONE)
        stage = np.where(log["stage"] < len(history.stages), log["stage"], NONE)
        frame = pl.DataFrame(
            {
                "rank": np.full(len(log), history.rank, np.int64),
                "step": log["step"],
                "stage": _texts(history.stages, stage),
                **{name: log[name] for name in numbers},
                "recorded": log["recorded"] == 1,
                **{name: _rows(pick(memory[name], at)) for name in readings},
            }
        )
        if selection.step is not None:
            frame = frame.filter(pl.col("step").is_between(selection.step.start, selection.step.stop - 1))
        frames.append(frame if selection.stage is None else frame.filter(pl.col("stage") == selection.stage))
    return pl.concat(frames)


def stacks(view: View) -> pl.DataFrame:
    frames = []
    for window in view.summaries:
        known, frame = window.stacks.frames, window.stacks.frame
        frames.append(
            _frame(
                window,
                id=np.arange(len(frame)),
                parent=_rows(window.stacks.parent),
                kind=_texts([at.kind for at in known], frame),
                name=_texts([at.name for at in known], frame),
                line=_texts([f"{at.path}:{at.line}" if at.path else None for at in known], frame),
            )
        )
    return pl.concat(frames)


def fusions(view: View) -> pl.DataFrame:
    schema = {"rank": pl.Int64, **dict.fromkeys(FusedOp._fields, pl.String)}
    rows = dict.fromkeys((window.rank, *fused) for window in view.windows for fused in window.fused_ops)
    return pl.DataFrame(list(rows), schema, orient="row")


def roofline(view: View) -> pl.DataFrame:
    return _of_records(Rate, [row.rate for row in view.roofline])


def collectives(view: View) -> pl.DataFrame:
    return _of_records(transfers.CollectiveRate, transfers.collectives(view))


def copies(view: View) -> pl.DataFrame:
    return _of_records(transfers.CopyRate, transfers.copies(view))


def _of_records(kind: type, records: Sequence[object]) -> pl.DataFrame:
    """A column for each field of a dataclass."""
    schema = {
        name: next((_COLUMN_TYPES[at] for at in (hint, *get_args(hint)) if at in _COLUMN_TYPES), pl.String)
        for name, hint in get_type_hints(kind).items()
    }
    return pl.DataFrame([tuple(vars(record).values()) for record in records], schema, orient="row")


def findings(view: View) -> pl.DataFrame:
    schema = {
        "code": pl.String,
        "severity": pl.String,
        "count": pl.Int64,
        "message": pl.String,
        "remedy": pl.String,
    }
    return pl.DataFrame([finding.as_json() for finding in view.findings], schema)


def top_frame(top: Top) -> pl.DataFrame:
    schema = {**dict.fromkeys(top.keys, pl.String), **dict.fromkeys(top.value_names, pl.Int64)}
    return pl.DataFrame([(*row.owners, *top.values(row)) for row in top.rows], schema, orient="row")


TABLES: dict[str, Callable[[View], pl.DataFrame]] = {
    table.__name__: table
    for table in (
        work,
        spans,
        edges,
        attributes,
        steps,
        step_log,
        memory,
        pauses,
        stacks,
        fusions,
        roofline,
        collectives,
        copies,
        findings,
    )
}
