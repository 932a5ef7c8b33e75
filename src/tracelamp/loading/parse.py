"""Reads, attributes and measures one source, wherever this runs: here, in a local worker or on a cluster."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tracelamp import measures
from tracelamp.common.debug import is_debugging, log_fault
from tracelamp.common.errors import InputError, TracelampError
from tracelamp.loading import cache, urls
from tracelamp.loading.cache import Tables
from tracelamp.loading.sources import Source
from tracelamp.model import validate
from tracelamp.model.attributed import Attributed
from tracelamp.model.summary import Summary


class Parsed(NamedTuple):
    summary: Summary
    attributed: Attributed | None


# One for each process in the source. An error is returned, not raised, so that it is one rank's and no more.
Outcome = list[Parsed] | TracelampError


def parse(source: Source, with_spans: bool, advance: Callable[[int], None] | None = None) -> Outcome:
    """Traces with graphs come with their spans in any case: replays are joined to captures in other files."""
    try:
        if source.unpacked:
            found = _read(replace(source, path=source.unpacked), advance)
        else:
            found = _download(source) if source.urls else _cached(source, advance)
    except TracelampError as error:
        log_fault(f"reading {source.path} failed")
        return error
    except MemoryError:
        log_fault(f"reading {source.path} failed")
        return InputError("there is not enough memory to read it. Record fewer steps.")
    return [
        Parsed(
            measures.summary(attributed, measured),
            attributed if with_spans or attributed.trace.graphs else None,
        )
        for attributed, measured in found
    ]


def _download(source: Source) -> Tables:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, source.path.name)
        for url in source.urls:
            urls.download(url, copy / url.rpartition("/")[2] if source.process else copy)
        return _read(replace(source, path=copy), None)


def _cached(source: Source, advance: Callable[[int], None] | None) -> Tables:
    entry = cache.entry_for(source.files(), source.step_range)
    found = cache.read(entry) if entry else None
    if found is None:
        found = _read(source, advance)
        if entry and entry == cache.entry_for(
            source.files(), source.step_range
        ):  # Or it was still being written.
            cache.write(entry, found)
    return found


def _read(source: Source, advance: Callable[[int], None] | None) -> Tables:
    from tracelamp.attribution.attribute import attribute
    from tracelamp.readers import registry, steps, windows

    if source.process:
        builders = [windows.read_window(source.path, source.process, advance)]
    else:
        builders = registry.read_file(source.path, advance)
    traces = [builder.finish() for builder in builders]
    del builders  # They hold columns that the traces do not need.
    for trace in traces:
        steps.settle(trace, source.step_range)
    found = list(map(attribute, traces))
    for attributed in found if is_debugging() else ():
        validate(attributed)
    return [(attributed, measures.measured(attributed)) for attributed in found]
