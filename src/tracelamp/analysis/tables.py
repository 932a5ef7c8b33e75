"""The attributed tables as Polars frames, for SQL, Parquet and notebooks. docs/sql.md describes them."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from tracelamp.analysis.top import Top, labelled
from tracelamp.analysis.view import View
from tracelamp.model import owned
from tracelamp.model.arrays import NONE, Array, pick, runs
from tracelamp.model.nesting import nest
from tracelamp.model.owned import TIME_METRICS, Owned
from tracelamp.model.trace import FusedOp, Kind, is_device_work


def _texts(names: Sequence[str | None], numbers: Array) -> pl.Series:
    """NONE is null."""
    return pl.Series([*names, None], dtype=pl.String).gather(np.where(numbers < 0, len(names), numbers))


def _rows(numbers: Array) -> pl.Series:
    return pl.Series(numbers, dtype=pl.Int64).replace(NONE, None)


def _frame(part: Owned, **columns: pl.Series | Array) -> pl.DataFrame:
    count = len(next(iter(columns.values())))
    place = {"rank": np.full(count, part.rank, np.int64), "window": np.full(count, part.window, np.int32)}
    return pl.DataFrame({**place, **columns})


def _step_columns(part: Owned, rows: Array) -> dict[str, pl.Series]:
    steps = part.trace.steps
    return {
        "step": _rows(pick(np.array([step.number for step in steps], np.int64), rows)),
        "stage": _texts([step.stage for step in steps], rows),
    }


def _self_times(part: Owned) -> Array:
    spans = part.trace.spans
    times = np.where(is_device_work(spans.kind), spans.duration, 0)
    for track, rows in runs(spans.track):
        if part.trace.tracks[track].device is None:
            tree = nest(spans.start[rows], spans.start[rows] + spans.duration[rows])
            times[rows] = tree.self_times()
    return times


def spans(view: View) -> pl.DataFrame:
    frames = []
    for part in map(view.whole, view.parts):
        trace, rows = part.trace, np.flatnonzero(view.admitted(part, part.spans.step))
        columns, track, stack = trace.spans, trace.spans.track[rows], part.spans.stack[rows]
        owners = {key: _texts(part.owner_names, pick(part.owners[key], stack)) for key in owned.OWNER_KEYS}
        frames.append(
            _frame(
                part,
                id=rows,
                parent=_rows(part.spans.parent[rows]),
                kind=_texts([kind.name.lower() for kind in Kind], columns.kind[rows]),
                name=_texts(trace.names, columns.name[rows]),
                device=_texts([known.device for known in trace.tracks], track),
                track=_texts([known.thread for known in trace.tracks], track),
                start_ns=columns.start[rows],
                duration_ns=columns.duration[rows],
                self_ns=_self_times(part)[rows],
                **{key: column for key, column in owners.items() if key != "kernel"},
                **_step_columns(part, part.spans.step[rows]),
                shape=_texts(trace.names, columns.shape[rows]),
                correlation=_rows(columns.correlation[rows]),
                stack=_rows(stack),
            )
        )
    return pl.concat(frames, rechunk=False)


def work(view: View) -> pl.DataFrame:
    frames = []
    for part in view.parts:
        for metric in TIME_METRICS:
            rows = view.work(part, metric)
            labels = {key: labelled(part, rows, key) for key in (*owned.OWNER_KEYS, "shape")}
            frames.append(
                _frame(
                    part,
                    metric=_texts([metric], np.zeros(len(rows), np.int8)),
                    **{
                        key: _texts(names, numbers % len(names or [0]))
                        for key, (numbers, names) in labels.items()
                    },
                    **_step_columns(part, rows.step),
                    stack=_rows(rows.stack),
                    time_ns=rows.time.astype(np.int64),
                    count=rows.count.astype(np.int64),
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
    }
    rows = [
        (
            part.rank,
            part.window,
            step.number,
            step.stage,
            step.start,
            step.time,
            step.paused,
            step.batch_size,
            step.tokens,
        )
        for part in view.parts
        for step in view.steps(part)
    ]
    return pl.DataFrame(rows, schema, orient="row")


def memory(view: View) -> pl.DataFrame:
    frames = []
    for part in map(view.whole, [part for part in view.parts if part.digest.memory] or view.parts[:1]):
        rows = np.flatnonzero(view.admitted(part, part.memory_owners.step))
        events, owners = part.trace.memory.take(rows), part.memory_owners.take(rows)
        frames.append(
            _frame(
                part,
                device=_texts(part.trace.names, events.device),
                start_ns=events.time,
                bytes=events.bytes,
                address=_rows(events.address),
                **{
                    key: _texts(part.owner_names, part.owners[key][owners.stack])
                    for key in ("op", "line", "module", "phase")
                },
                **_step_columns(part, owners.step),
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
        (part.rank, part.window, activity, start, end - start)
        for part in view.parts
        for activity, start, end in part.trace.pauses
    ]
    return pl.DataFrame(rows, schema, orient="row")


def stacks(view: View) -> pl.DataFrame:
    frames = []
    for part in view.parts:
        known, frame = part.stacks.frames, part.stacks.frame
        frames.append(
            _frame(
                part,
                id=np.arange(len(frame)),
                parent=_rows(part.stacks.parent),
                kind=_texts([at.kind for at in known], frame),
                name=_texts([at.name for at in known], frame),
                line=_texts([f"{at.path}:{at.line}" if at.path else None for at in known], frame),
            )
        )
    return pl.concat(frames)


def fusions(view: View) -> pl.DataFrame:
    schema = {"rank": pl.Int64, **dict.fromkeys(FusedOp._fields, pl.String)}
    rows = dict.fromkeys((part.rank, *fused) for part in view.parts for fused in part.trace.fused_ops)
    return pl.DataFrame(list(rows), schema, orient="row")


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
    table.__name__: table for table in (work, spans, steps, memory, pauses, stacks, fusions, findings)
}
