"""Finds traces that repeat others under another name or in another format, which must count once."""

import hashlib
from itertools import product
from pathlib import Path

from tracelamp.common.findings import Finding, some_of
from tracelamp.loading.windows import Window
from tracelamp.measures.contents import Contents

_Repeats = dict[str, str]  # By the path of a copy, that of its original.


def fingerprints(windows: list[Window]) -> list[str]:
    """For an export to carry, so that it is known beside what it was made from."""
    exports = {window.source for window in windows if window.exported_from}
    own = {_fingerprint(window) for window in windows if window.source not in exports}
    return sorted(own.union(*(window.exported_from for window in windows)))


def without_copies(windows: list[Window]) -> tuple[list[Window], list[Finding]]:
    kept, repeats = _without_twins(windows)
    exports = _repeated_by_exports(kept)
    return [window for window in kept if window.source not in exports], said(repeats | exports)


def said(repeats: _Repeats) -> list[Finding]:
    pairs = (
        f"{copy} repeats {original}"
        if Path(copy).name == Path(original).name
        else f"{Path(copy).name} repeats {Path(original).name}"
        for copy, original in sorted(repeats.items())
    )
    return [Finding("trace-repeated", len(repeats), some_of(pairs))] if repeats else []


def _fingerprint(window: Window) -> str:
    contents = window.measure(Contents)
    facts = (window.process.pid, window.origin_ns, contents.span_count, contents.last_start)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _without_twins(windows: list[Window]) -> tuple[list[Window], _Repeats]:
    """A rank or a host may come from a file's name, which a copy need not have kept."""
    originals: dict[object, str] = {}
    twins, repeats = set(), {}
    for window in sorted(
        windows, key=lambda at: (at.process.rank is None, not at.process.host, _preference(at))
    ):
        host, rank = window.process.host, window.process.rank
        times = sorted((metric, int(work.time.sum())) for metric, work in window.work.items())
        content = (_fingerprint(window), *times, *window.steps)
        if (original := originals.get((content, host, rank), window.source)) != window.source:
            twins.add(id(window))
            repeats[window.source] = original
        else:
            for known in product((host, ""), (rank, None)):
                originals.setdefault((content, *known), window.source)
    return [window for window in windows if id(window) not in twins], repeats


def _repeated_by_exports(windows: list[Window]) -> _Repeats:
    """An export gives way to its sources. Where it holds more than is here of them, they give way to it."""
    exports = [window for window in windows if window.exported_from]
    files = {window.source for window in exports}
    present = {_fingerprint(at): at.source for at in windows if at.source not in files} if exports else {}
    steps_of: dict[str, set[int]] = {}
    for window in windows if exports else ():
        steps_of.setdefault(window.source, set()).update(step.duration for step in window.steps)
    repeats = {}
    for export in sorted(exports, key=lambda at: (len(at.exported_from), -len(at.steps), _preference(at))):
        steps = steps_of[export.source]
        # Two exports of different steps of one trace repeat nothing.
        known = {
            mark: source
            for mark in export.exported_from
            if (source := present.get(mark))
            and (source not in files or not steps or steps & steps_of[source])
        }
        if known.keys() >= set(export.exported_from):
            repeats[export.source] = min(known.values())
        else:
            repeats |= dict.fromkeys(known.values(), export.source)
            present |= dict.fromkeys(export.exported_from, export.source)
    return repeats


def _preference(window: Window) -> tuple[int, str]:
    """A copy's name is usually the original's with something added."""
    return len(window.source), window.source
