"""The synchronisation with which we end a window. It is not the job's, and it shows that tracing lasted."""

from collections.abc import Iterable

import numpy as np

from tracelamp.common.findings import Finding
from tracelamp.common.runfolder import CLOCK_MARK, Note
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind, is_device_work
from tracelamp.readers import dialects
from tracelamp.readers.builder import TraceBuilder

_CLOCK_SKEW_NS = 100_000_000


def remove(builder: TraceBuilder, device: str | None, noted: Iterable[Note]) -> None:
    """It follows the last clock mark, on a thread of ours. `device` is the one that was synchronised."""
    kind, start, correlation = map(builder.column, ("kind", "start", "correlation"))
    is_mark = builder.named([builder.names[CLOCK_MARK]]) & (kind < Kind.KERNEL)
    is_call = kind == Kind.RUNTIME
    if not (is_mark.any() and is_call.any()):
        return
    last_mark = start[is_mark].max()
    texts = list(builder.names)
    recent = np.unique(builder.column("name")[is_call & (start > last_mark - _CLOCK_SKEW_NS)]).tolist()
    # A full collector drops all later calls. ROCm's has no other way to say so.
    is_due = device == "cuda" and not any(note.code == "event-cap" for note in noted)
    if is_due and not any(dialects.meaning_of(texts[at]) & Meaning.DEVICE_SYNC for at in recent):
        builder.findings.append(Finding("event-cap", 1, "the window's last calls to the device are missing"))
    ours = is_call & (start > last_mark) & ~np.isin(correlation, correlation[is_device_work(kind)])
    waits = (kind == Kind.DEVICE_MARK) & (correlation >= 0) & np.isin(correlation, correlation[ours])
    builder.keep(~(ours | waits))
