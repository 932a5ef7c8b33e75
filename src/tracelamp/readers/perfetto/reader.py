"""Reads a Perfetto trace into one builder per process."""

import re
from array import array
from collections.abc import Iterator
from itertools import islice

import numpy as np

from tracelamp.common.catalogue import CATALOGUE
from tracelamp.common.errors import InputError
from tracelamp.common.findings import Finding
from tracelamp.model.arrays import NONE, Array, find
from tracelamp.model.trace import Kind, Process, Track, is_device_work
from tracelamp.readers import dialects
from tracelamp.readers.builder import TraceBuilder, not_read
from tracelamp.readers.dialects import pytorch
from tracelamp.readers.dialects.base import ChromeEvent
from tracelamp.readers.perfetto import exported
from tracelamp.readers.perfetto.packets import Packets
from tracelamp.readers.perfetto.slices import Lane, Slice, Slices
from tracelamp.readers.span_rows import Described, SpanRows
from tracelamp.readers.streams import Stream

_CORRELATION_KEYS = ("correlation", "correlation_id", "corr_id")
_DEVICE = re.compile(r"(?:GPU|device|agent)\W{0,3}(\d+)", re.IGNORECASE)
_DEEPEST_TRACK = 50
_FLOW_CORRELATIONS_FROM = 2**61


class _Collected:
    def __init__(self, source: str, process: Process) -> None:
        self.rows = SpanRows(source, process)
        self.ours = exported.Exported(self.rows)
        self.flows = array("q")  # A flow's id, a row that it passes, and 1 if it ends there.


def read(stream: Stream) -> list[TraceBuilder]:
    packets, slices, source = Packets(stream.blocks), Slices(), str(stream.path)
    processes: dict[int | None, _Collected] = {}
    carried, sources = [], ""
    for whole in slices.of(packets):
        lanes = list(islice(_ancestors(slices.lanes, whole.lane), _DEEPEST_TRACK))
        if whole.is_instant:
            # An export of a damaged trace is no more complete than that was.
            is_an_error = whole.name in CATALOGUE and CATALOGUE[whole.name].severity == "error"
            if is_an_error and lanes[0].name == exported.FINDINGS_TRACK:
                carried.append(Finding(whole.name, 1, "in the trace that this was exported from"))
            elif lanes[0].name == exported.SOURCES_TRACK:
                sources = str(whole.arguments.get(exported.SOURCES_ARGUMENT, ""))
            continue
        owner = next((lane for lane in lanes if lane.pid is not None), Lane())
        rank = exported.rank_of(owner.name) if owner.tid is None else None
        if owner.pid not in processes:
            processes[owner.pid] = _Collected(source, Process(pid=str(owner.pid or ""), rank=rank))
        into = processes[owner.pid]
        row = len(into.rows)
        if rank is None or not into.ours.add(whole, lanes[0].name):
            _add_foreign(into.rows, whole, lanes)
        if len(into.rows) > row:
            for ends, flows in enumerate((whole.flows, whole.ended_flows)):
                into.flows.extend(value for flow in flows for value in (flow % 2**63, row, ends))
    damage = stream.damage or packets.damage
    if damage and not processes:
        raise InputError(f"{damage}, before its first whole slice. Copy it again, or record again.")
    builders = _finished(processes) or [TraceBuilder(source, Process())]
    builders[0].exported_from = sources.split()
    builders[0].findings += [
        *carried,
        *not_read(slices.unread),
        *([Finding("truncated", 1, f"{stream.name}: {damage}")] if damage else []),
        *([Finding("unfinished-spans", slices.unopened)] if slices.unopened else []),
        *([Finding("events-may-be-lost", 1, "Perfetto dropped packets")] if slices.losses else []),
    ]
    return builders


def _ancestors(lanes: dict[int, Lane], uuid: int) -> Iterator[Lane]:
    yield (lane := lanes.get(uuid, Lane()))
    while lane.parent and lane.parent in lanes:
        yield (lane := lanes[lane.parent])


def _add_foreign(rows: SpanRows, whole: Slice, lanes: list[Lane]) -> None:
    lane = lanes[0]
    kind = dialects.kind_of(ChromeEvent(whole.category.lower(), whole.name, "", ""))
    if kind is None or kind is Kind.OP:
        kind = Kind.ANNOTATION if pytorch.is_annotation(whole.name) else Kind.OP
    if not isinstance(kind, Kind):
        return
    name = lane.name or f"thread {whole.lane if lane.tid is None else lane.tid}"
    if kind >= Kind.KERNEL:
        device = next(filter(None, (_DEVICE.search(at.name) for at in lanes)), None)
        track = Track(device[1] if device else "0", name.removeprefix("stream "), name)
    else:
        track = Track(
            None, str(whole.lane if lane.tid is None else lane.tid), name, python=kind is Kind.PYTHON
        )
    ids = (whole.arguments.get(key) for key in _CORRELATION_KEYS)
    correlation = next((at for at in ids if isinstance(at, int) and at > 0), NONE)
    rows.add(track, whole.start, whole.end, Described(kind, whole.name), correlation)


def _finished(processes: dict[int | None, _Collected]) -> list[TraceBuilder]:
    """Tracks that are in no process, as a GPU's often are, go to the only one."""
    builders = {}
    for pid, collected in processes.items():
        builder = builders[pid] = collected.rows.finish()
        builder.column("begin_order")[:] = np.arange(len(builder))[
            ::-1
        ]  # Of equal slices, the outer ends last.
        collected.ours.finish()
        _follow_flows(builder, *np.array(collected.flows, np.int64).reshape(-1, 3).T)
    if None in builders and len(builders) == 2:
        loose = builders.pop(None)
        next(iter(builders.values())).absorb(loose, 0, {}, shares_ids=True)
    return list(builders.values())


def _follow_flows(builder: TraceBuilder, flow: Array, row: Array, ends: Array) -> None:
    """From a runtime call to device work is a launch. From one operator to a backward node is the link to it."""
    kind, start, name = (builder.column(column)[row] for column in ("kind", "start", "name"))
    calls, work = np.flatnonzero((kind == Kind.RUNTIME) & (ends == 0)), np.flatnonzero(is_device_work(kind))
    at, correlation = find(flow[calls], flow[work]), builder.column("correlation")
    calls, work = calls[at[at != NONE]], work[at != NONE]
    # A flow from the work to a sync has no stated end in some traces.
    is_launch = ((ends[work] == 1) | (start[calls] <= start[work])) & (correlation[row[work]] == NONE)
    launch, launched = row[calls[is_launch]], row[work[is_launch]]
    correlation[launched] = correlation[launch] = _FLOW_CORRELATIONS_FROM + launch

    names = list(builder.names)
    frames = {at: dialects.frame_of(names[at]) for at in np.unique(name[kind == Kind.OP]).tolist()}
    is_node = np.isin(name, [at for at, frame in frames.items() if frame and frame.role == "backward"])
    ops, nodes = np.flatnonzero((kind == Kind.OP) & ~is_node), np.flatnonzero((kind == Kind.OP) & is_node)
    at = find(flow[ops], flow[nodes])
    forward, nodes = ops[at[at != NONE]], nodes[at != NONE]
    is_later = start[nodes] > start[forward]
    forward, nodes = forward[is_later], nodes[is_later]
    # The first node also has a flow from the operator after which its thread was handed the work.
    order = np.argsort(start[forward], kind="stable")
    chosen = order[np.unique(row[nodes[order]], return_index=True)[1]]
    builder.column("link")[row[forward[chosen]]] = 2 * np.arange(len(chosen))
    builder.column("link")[row[nodes[chosen]]] = 2 * np.arange(len(chosen)) + 1
