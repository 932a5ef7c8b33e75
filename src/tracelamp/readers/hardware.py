"""Finds each device that a trace used among those that it lists, and its peak among the data sheets."""

import re
from collections.abc import Iterable, Mapping

from tracelamp.common.memo import memoized
from tracelamp.model.devices import Device
from tracelamp.readers.dialects import DATA_SHEETS
from tracelamp.readers.dialects.base import DataSheet

_SAME_MEMORY = 0.1  # Drivers keep some of it.
_WHOLE_DEVICE = 0.8
# MIG and AMD's partitions divide memory, and its bandwidth with it, into eighths.
_MEMORY_SLICES = 8
_MIG = re.compile(r"MIG (?:\d+c\.)?(\d)g\.(\d{1,3})gb")
_MIG_COMPUTE_SLICES = 7
# Names that some releases of ROCm give every device.
_GENERIC = ("", "AMD Radeon Graphics")


def described(name: object, processors: object, memory: object, major: object, minor: object) -> Device:
    """From whatever a file has in those places."""
    counts = [at if type(at) is int and 0 < at < 2**56 else 0 for at in (processors, memory)]
    architecture = f"{major}.{minor or 0}" if type(major) is int else ""
    return Device(name if isinstance(name, str) else "", counts[0], counts[1], architecture)


def used(listed: Mapping[str, Device], ids: Iterable[str]) -> dict[str, Device]:
    """ROCm numbers a trace's devices after the CPUs, but lists them from 0. That matters only if they differ."""
    models = {
        _identified(device._replace(memory_bytes=device.memory_bytes >> 30 << 30))
        for device in listed.values()
    }
    any_listed = _identified(next(iter(listed.values()))) if len(models) == 1 else Device()
    on_accelerators = (at for at in ids if not at.startswith("CPU"))
    return {at: _identified(listed[at]) if at in listed else any_listed for at in on_accelerators}


@memoized
def _identified(device: Device) -> Device:
    sheet = _data_sheet(device)
    if sheet is None or device.peak:
        return device
    compute, memory = _shares(device, sheet)
    return device._replace(
        name=f"{sheet.model}, going by its size" if device.name in _GENERIC else device.name,
        processors=device.processors or int(sheet.processors * compute),
        peak=sheet.peak.scaled(compute, memory),
    )


def _data_sheet(device: Device) -> DataSheet | None:
    def has_its_memory(sheet: DataSheet) -> bool:
        return not sheet.memory_gib or abs(device.memory_bytes / 2**30 / sheet.memory_gib - 1) < _SAME_MEMORY

    if device.name in _GENERIC:
        size = (device.architecture, device.processors)
        alike = (at for at in DATA_SHEETS if at.architecture and (at.architecture, at.processors) == size)
        return next(filter(has_its_memory, alike), None)
    named = [sheet for sheet in DATA_SHEETS if re.search(sheet.pattern, device.name[:200], re.IGNORECASE)]
    whole = [] if _MIG.search(device.name) else list(filter(has_its_memory, named))
    return next(iter(whole or named), None)


def _shares(device: Device, sheet: DataSheet) -> tuple[float, float]:
    """How much of the data sheet's arithmetic and of its bandwidth a slice of the device has."""
    mig = _MIG.search(device.name)
    gib = device.memory_bytes / 2**30 or (int(mig[2]) if mig else 0)
    memory = (
        max(round(_MEMORY_SLICES * gib / sheet.memory_gib), 1) / _MEMORY_SLICES
        if gib and sheet.memory_gib
        else 1
    )
    if device.processors and sheet.processors:
        compute = device.processors / sheet.processors
    else:
        compute = int(mig[1]) / _MIG_COMPUTE_SLICES if mig else memory
    return (min(compute, 1), min(memory, 1)) if mig or compute < _WHOLE_DEVICE else (1, 1)
