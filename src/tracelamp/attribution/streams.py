"""A trace's device work in the order of its streams, for finding what had been launched or had ended by some time."""

from functools import cached_property

import numpy as np

from tracelamp.model.arrays import NONE, Array, find, pick, runs
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind, Trace, is_device_work, is_runtime_call

_LONG_AGO = -(2**62)


class Streams:
    """Columns beside the device work. A *position* is an index into them."""

    def __init__(self, trace: Trace, parent: Array) -> None:
        self.trace, self.parent, spans = trace, parent, trace.spans
        self.rows = np.flatnonzero(is_device_work(spans.kind))
        self.track, self.start = spans.track[self.rows], spans.start[self.rows]
        self.end = self.start + spans.duration[self.rows]
        self.streams = dict(runs(self.track))
        self.launch = parent[self.rows]
        # When each was launched. A stream runs in order, so this never falls along one.
        self.launched = pick(spans.start, self.launch, _LONG_AGO)
        for positions in self.streams.values():
            self.launched[positions] = np.maximum.accumulate(self.launched[positions])

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def calls(self) -> Array:
        """The runtime calls, less those inside another."""
        kind = self.trace.spans.kind
        calls = np.flatnonzero(is_runtime_call(kind))
        outer: Array = calls[~is_runtime_call(pick(kind, self.parent[calls]))]
        return outer

    def means(self, meaning: Meaning, rows: Array) -> Array:
        return pick(meaning.among(self.trace.meanings), pick(self.trace.spans.name, rows), False)

    def calls_meaning(self, meaning: Meaning) -> Array:
        """In order of time."""
        calls = self.calls[self.means(meaning, self.calls)]
        return calls[np.argsort(self.trace.spans.start[calls], kind="stable")]

    def last_launched(self, stream: int, times: Array) -> Array:
        """On that stream, the position of the last work launched before each time, or NONE."""
        positions = self.streams[stream]
        count = np.searchsorted(self.launched[positions], times)
        return np.where(count > 0, positions.start + count - 1, NONE)

    def first_launched(self, stream: int, times: Array) -> Array:
        positions = self.streams[stream]
        at = positions.start + np.searchsorted(self.launched[positions], times)
        return np.where(at < positions.stop, at, NONE)

    @cached_property
    def by_launch(self) -> Array:
        """The positions of the work that has a launch, in the order of those."""
        positions = np.flatnonzero(self.launch != NONE)
        return positions[np.argsort(self.launched[positions], kind="stable")]

    def launched_before(self, times: Array) -> Array:
        """On any stream, the position of the last work launched before each time."""
        return pick(self.by_launch, np.searchsorted(self.launched[self.by_launch], times) - 1)

    def launched_after(self, times: Array) -> Array:
        following: Array = np.append(self.by_launch, NONE)[
            np.searchsorted(self.launched[self.by_launch], times)
        ]
        return following

    @cached_property
    def by_end(self) -> Array:
        return np.argsort(self.end, kind="stable")

    def last_ended(self, times: Array) -> Array:
        return pick(self.by_end, np.searchsorted(self.end[self.by_end], times, "right") - 1)

    @cached_property
    def before_records(self) -> Array:
        """The positions of the work that an event was probably recorded after: the last launched before that."""
        found = np.unique(
            self.launched_before(self.trace.spans.start[self.calls_meaning(Meaning.EVENT_RECORD)])
        )
        positions: Array = found[found != NONE]
        return positions

    def stated(self, calls: Array) -> tuple[Array, Array]:
        """What the collector's sync events say of those calls: each one's own stream, and the position of the work
        before the event that it waits for. NONE where they do not say."""
        spans, attributes = self.trace.spans, self.trace.attributes
        if "stream" not in attributes.numbers:
            return np.full(len(calls), NONE), np.full(len(calls), NONE)
        marks = np.flatnonzero((spans.kind == Kind.DEVICE_MARK) & (spans.correlation >= 0))
        mark = pick(marks, find(spans.correlation[marks], spans.correlation[calls]))
        records = self.calls_meaning(Meaning.EVENT_RECORD)
        record = pick(records, find(spans.correlation[records], attributes.integers("waits_on_record", mark)))
        waited_on, source = self._named(mark, "waits_on_stream"), np.full(len(calls), NONE)
        for stream in np.unique(waited_on[(waited_on != NONE) & (record != NONE)]).tolist():
            chosen = (waited_on == stream) & (record != NONE)
            source[chosen] = self.last_launched(stream, spans.start[record[chosen]])
        return self._named(mark, "stream"), source

    def _named(self, marks: Array, key: str) -> Array:
        """The stream that an attribute names, on the mark's device."""
        tracks = self.trace.tracks
        known = {(tracks[at].device, tracks[at].thread): at for at in self.streams}
        numbers = self.trace.attributes.integers(key, marks).tolist()
        own = pick(self.trace.spans.track, marks).tolist()
        return np.array(
            [
                known.get((tracks[at].device, str(number)), NONE)
                for at, number in zip(own, numbers, strict=True)
            ],
            np.int32,
        )
