"""Reads an XSpace (`.xplane.pb`) from JAX, torch_xla or TensorFlow."""

import re
from collections import Counter

import numpy as np

from tracelamp.common.errors import InputError
from tracelamp.common.findings import Finding, some_of
from tracelamp.common.text import plural
from tracelamp.model.arrays import Array
from tracelamp.model.devices import Device, Peak
from tracelamp.model.trace import Kind, Process, Step, Track
from tracelamp.readers import hardware
from tracelamp.readers.builder import COLUMNS, TraceBuilder
from tracelamp.readers.streams import Stream
from tracelamp.readers.xla import host, planes, runs, thunks
from tracelamp.readers.xla.planes import Plane, Space

_DROPPED = re.compile(r"dropped|discard|too many|limit|exceed", re.IGNORECASE)


def read(stream: Stream) -> list[TraceBuilder]:
    space = planes.parse(b"".join(stream.blocks))
    space.damage = stream.damage or space.damage
    if space.damage and not any(map(len, space.planes)):
        raise InputError(f"{space.damage}, before any event can be named. Copy it again, or record again.")
    return [to_builder(space, str(stream.path), stream.name, stream.working_folder)]


def to_builder(space: Space, source: str, file_name: str, working_folder: str = "") -> TraceBuilder:
    builder = TraceBuilder(source, Process(host=space.host))
    on_host = host.Host()
    for plane in space.planes:
        if thunks.is_device(plane):
            builder.devices[plane.name.removeprefix("/device:")] = _device(plane)
        elif plane.name.startswith(("/host:", "Host")):
            host.read(plane, np.flatnonzero(~thunks.cpu_thunks(space, plane)), builder, on_host)
        if isinstance(began := plane.stats.get("profile_start_time"), int) and 0 < began < 2**62:
            builder.epoch_ns = began

    work = thunks.read(space, builder, working_folder)
    found = runs.find(work, builder)
    if builder.steps or working_folder:  # Our own windows bring their steps with them.
        runs.link_to_calls(found, on_host.calls, on_host.last_execution, work, builder)
    elif work.columns:
        track = int(work.columns["track"][0])
        builder.steps = _marked_on_device(space, track) or runs.as_steps(found, _module_starts(space), track)
    if work.columns:
        builder.add(**{name: column for name, column in work.columns.items() if name in COLUMNS})
    _add_modules(space, builder)
    builder.device_expected = on_host.ran_programs
    times_compiled = Counter(made.function for made in builder.compilations)
    if not working_folder and (
        again := [name for name, times in times_compiled.items() if times > 1 and builder.steps]
    ):
        builder.findings.append(
            Finding("recompiled", sum(times_compiled[name] - 1 for name in again), some_of(again))
        )

    if space.damage:
        builder.findings.append(Finding("truncated", 1, f"{file_name}: {space.damage}"))
    if dropped := sum(_dropped(plane) for plane in space.planes):
        builder.findings.append(Finding("event-cap", 1, f"XLA dropped {plural(dropped, 'trace buffer')}"))
    for code, wanted in (("event-cap", True), ("events-may-be-lost", False)):
        said = [text[:200] for text in space.complaints if bool(_DROPPED.search(text)) == wanted]
        builder.findings += [Finding(code, 1, some_of(said, "; "))] if said else []
    return builder


def _dropped(plane: Plane) -> int:
    """The count is a stat of the plane, or of an event that marks the loss."""
    stated = [stats.get("dropped_traces") for stats in (plane.stats, *(kind.stats for kind in plane.kinds))]
    of_events = plane.stat("dropped_traces")
    return sum(at for at in stated if isinstance(at, int) and at > 0) + int(of_events[of_events > 0].sum())


def _device(plane: Plane) -> Device:
    model = plane.stats.get("device_type_string") or plane.stats.get("gpu_device_name")
    sizes = map(plane.stats.get, ("core_count", "memory_size", "compute_cap_major", "compute_cap_minor"))
    return hardware.described(model, *sizes)._replace(peak=_peak(plane))


def _peak(plane: Plane) -> Peak | None:
    rate, bandwidth = (
        plane.stats.get(key) for key in ("peak_teraflops_per_second", "peak_hbm_bw_gigabytes_per_second")
    )
    if isinstance(rate, int | float) and isinstance(bandwidth, int | float) and rate > 0 < bandwidth:
        return Peak(rate, rate, rate, rate, bandwidth)
    return None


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


def _add_modules(space: Space, builder: TraceBuilder) -> None:
    for plane in filter(thunks.is_device, space.planes):
        rows = np.flatnonzero(plane.on_lines("XLA Modules"))
        if len(rows):
            builder.add(
                track=builder.tracks[Track(plane.name.removeprefix("/device:"), "modules", "XLA Modules")],
                start=plane.columns["start"][rows],
                duration=plane.columns["duration"][rows],
                kind=Kind.DEVICE_MARK,
                name=builder.names.numbers(
                    plane.kinds[kind].name for kind in plane.columns["kind"][rows].tolist()
                ),
            )
