"""Reads one source, wherever this runs: here, in a local worker or on a cluster."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tracelamp.common.errors import InputError, TracelampError
from tracelamp.loading import cache
from tracelamp.loading.sources import Source
from tracelamp.model.owned import Owned
from tracelamp.model.selection import Selection
from tracelamp.model.summaries import summary

# An error is returned, not raised, so that it is one rank's and no more.
Outcome = list[Owned] | TracelampError


def reduce(
    source: Source, selection: Selection | None, advance: Callable[[int], None] | None = None
) -> Outcome:
    """With a selection, its parts become summaries."""
    try:
        parts = _download(source) if source.urls else _read(source, advance)
    except TracelampError as error:
        return error
    except MemoryError:
        return InputError("there is not enough memory to read it. Record fewer steps.")
    return parts if selection is None else [summary(part, selection) for part in parts]


def _download(source: Source) -> list[Owned]:
    from tracelamp.loading import urls

    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, source.path.name)
        for url in source.urls:
            urls.download(url, copy / url.rpartition("/")[2] if source.process else copy)
        return _parse(replace(source, path=copy), None)


def _read(source: Source, advance: Callable[[int], None] | None) -> list[Owned]:
    entry = cache.entry_for(source.files())
    parts = cache.read(entry) if entry else None
    if parts is None:
        parts = _parse(source, advance)
        if entry and entry == cache.entry_for(source.files()):  # Or it was still being written.
            cache.write(entry, parts)
    return parts


def _parse(source: Source, advance: Callable[[int], None] | None) -> list[Owned]:
    from tracelamp.attribution.attribute import attribute
    from tracelamp.readers import registry, windows

    if source.process:
        drafts = [windows.read_window(source.path, source.process, advance)]
    else:
        drafts = registry.read_file(source.path, advance)
    return [attribute(draft.finish()) for draft in drafts]
