"""Reads an XSpace (`.xplane.pb`) from JAX, torch_xla or TensorFlow."""

import re
from collections import Counter

import numpy as np

from tracelamp.common.errors import InputError
from tracelamp.common.findings import Finding, some_of
from tracelamp.model.arrays import Array
from tracelamp.model.trace import Kind, Process, Step, Track
from tracelamp.readers.draft import COLUMNS, Draft
from tracelamp.readers.streams import Stream
from tracelamp.readers.xla import host, planes, runs, thunks
from tracelamp.readers.xla.planes import Plane, Space

_DROPPED = re.compile(r"dropped|discard|too many|limit|exceed", re.IGNORECASE)


def read(stream: Stream) -> list[Draft]:
    space = planes.parse(b"".join(stream.blocks))
    space.damage = stream.damage or space.damage
    if space.damage and not any(map(len, space.planes)):
        raise InputError(f"{space.damage}, before any event can be named. Copy it again, or record again.")
    return [to_draft(space, str(stream.path), stream.name, stream.working_folder)]


def to_draft(space: Space, source: str, file_name: str, working_folder: str = "") -> Draft:
    draft = Draft(source, Process(host=space.host))
    on_host = host.Host()
    for plane in space.planes:
        if thunks.is_device(plane):
            model = plane.stats.get("device_type_string") or plane.stats.get("gpu_device_name")
            draft.device_names |= (
                {plane.name.removeprefix("/device:"): model} if isinstance(model, str) else {}
            )
            draft.stated_peak = draft.stated_peak or _peak(plane)
        elif plane.name.startswith(("/host:", "Host")):
            host.read(plane, np.flatnonzero(~thunks.cpu_thunks(space, plane)), draft, on_host)
        if isinstance(began := plane.stats.get("profile_start_time"), int) and 0 < began < 2**62:
            draft.epoch_ns = began

    work = thunks.read(space, draft, working_folder)
    found = runs.find(work, draft)
    if draft.steps or working_folder:  # Our own windows bring their steps with them.
        runs.link_to_calls(found, on_host.calls, on_host.last_execution, work, draft)
    elif work.columns:
        track = int(work.columns["track"][0])
        draft.steps = _marked_on_device(space, track) or runs.as_steps(found, _module_starts(space), track)
    if work.columns:
        draft.add(**{name: column for name, column in work.columns.items() if name in COLUMNS})
    _add_modules(space, draft)
    draft.device_expected = on_host.ran_programs
    times_compiled = Counter(made.function for made in draft.compilations)
    if not working_folder and (
        again := [name for name, times in times_compiled.items() if times > 1 and draft.steps]
    ):
        draft.findings.append(
            Finding("recompiled", sum(times_compiled[name] - 1 for name in again), some_of(again))
        )

    if space.damage:
        draft.findings.append(Finding("truncated", 1, f"{file_name}: {space.damage}"))
    for code, wanted in (("event-cap", True), ("events-may-be-lost", False)):
        said = [text[:200] for text in space.complaints if bool(_DROPPED.search(text)) == wanted]
        draft.findings += [Finding(code, 1, some_of(said, "; "))] if said else []
    return draft


def _peak(plane: Plane) -> tuple[float, float] | None:
    rate, bandwidth = (
        plane.stats.get(key) for key in ("peak_teraflops_per_second", "peak_hbm_bw_gigabytes_per_second")
    )
    is_stated = isinstance(rate, int | float) and isinstance(bandwidth, int | float) and rate > 0 < bandwidth
    return (rate * 1e12, bandwidth * 1e9) if is_stated else None  # type: ignore[operator]


def _marked_on_device(space: Space, track: int) -> list[Step]:
    """A step on several devices lasts from its first start to its last end."""
    edges: dict[int, tuple[int, int]] = {}
    for plane in filter(thunks.is_device, space.planes):
        for row in np.flatnonzero(plane.on_lines("Steps")).tolist():
            number = re.search(r"\d{1,18}$", plane.kinds[plane.columns["kind"][row]].name)
            start = int(plane.columns["start"][row])
            end = start + int(plane.columns["duration"][row])
            if number:
                first, last = edges.get(int(number[0]), (start, end))
                edges[int(number[0])] = min(first, start), max(last, end)
    return [Step(number, start, end - start, track) for number, (start, end) in edges.items()]


def _module_starts(space: Space) -> dict[str, list[Array]]:
    """Where a device records its programs' runs, they need not be worked out from thunks."""
    starts: dict[str, list[Array]] = {}
    for plane in filter(thunks.is_device, space.planes):
        rows = np.flatnonzero(plane.on_lines("XLA Modules"))
        kind = plane.columns["kind"][rows]
        for number in np.unique(kind).tolist():
            starts.setdefault(plane.kinds[number].name, []).append(
                np.sort(plane.columns["start"][rows[kind == number]])
            )
    return starts


def _add_modules(space: Space, draft: Draft) -> None:
    for plane in filter(thunks.is_device, space.planes):
        rows = np.flatnonzero(plane.on_lines("XLA Modules"))
        if len(rows):
            draft.add(
                track=draft.tracks[Track(plane.name.removeprefix("/device:"), "modules", "XLA Modules")],
                start=plane.columns["start"][rows],
                duration=plane.columns["duration"][rows],
                kind=Kind.DEVICE_MARK,
                name=draft.names.numbers(
                    plane.kinds[kind].name for kind in plane.columns["kind"][rows].tolist()
                ),
            )
