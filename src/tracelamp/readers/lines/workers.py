"""Reads the batches that DataLoader workers traced."""

from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import numpy as np

from tracelamp.common import runfolder
from tracelamp.common.findings import Finding
from tracelamp.model.arrays import NONE, Array, pick
from tracelamp.model.stacks import Frame
from tracelamp.model.trace import Timeline, Track, Worker
from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.dialects import pytorch
from tracelamp.readers.lines.replay import LinesEntry, Replayer, records_of


class _Batch(msgspec.Struct):
    worker: int
    start_ns: int
    end_ns: int
    idle_ns: int  # Since its worker's last.
    lines: LinesEntry
    records: bytes


def add_workers(builder: TraceBuilder, folder: Path, clock: Callable[[Array], Array], since_ns: int) -> None:
    """Workers run ahead of the steps. Where no batch was made after `since_ns`, earlier ones stand in."""
    batches = sorted(_batches(builder, folder), key=lambda batch: batch.start_ns)
    batches = [batch for batch in batches if batch.end_ns > since_ns] or batches
    if not batches:
        return
    root = builder.stacks.push(NONE, Frame("annotation", pytorch.LOADING, role="data"))
    seen = set()
    for batch in batches:
        # Before its first, a worker may have been idle because the job was waiting for us.
        idle_ns = batch.idle_ns * (batch.worker in seen)
        seen.add(batch.worker)
        replayed = Replayer(batch.lines, builder.stacks, root).replay(records_of(batch.records))
        batch.lines.add_source_to(builder.source_lines)
        track = builder.tracks[
            Track(None, f"worker {batch.worker}", f"worker {batch.worker}", is_beside=True)
        ]
        timeline = Timeline(clock(replayed.time), replayed.stack)
        builder.workers.append(Worker(track, timeline, batch.end_ns - batch.start_ns, idle_ns))
    stacks = builder.stacks.build()
    in_batch = stacks.nearest(np.arange(len(stacks)) == root) != NONE
    for worker in builder.workers:  # A forked worker has its parent's frames too.
        worker.timeline.stack[~pick(in_batch, worker.timeline.stack, False)] = NONE


def _batches(builder: TraceBuilder, folder: Path) -> Iterator[_Batch]:
    decoder = msgspec.json.Decoder(_Batch)
    for path in sorted(folder.glob(f"{runfolder.WORKER_LOG}*")):
        try:
            # A worker may be writing the last line, or have been killed as it did.
            yield from decoder.decode_lines(path.read_bytes().rpartition(b"\n")[0])
        except (OSError, ValueError, msgspec.DecodeError) as error:
            builder.findings.append(Finding("file-unreadable", 1, f"{folder.name}/{path.name}: {error}"))
