"""The rocpd database, which rocprofv3 writes by default. Its views stay alike while its tables change."""

import json
from contextlib import suppress
from typing import Any

from tracelamp.common.memo import memoized
from tracelamp.model.arrays import NONE
from tracelamp.model.devices import Device
from tracelamp.model.trace import Process
from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.rocprof import records
from tracelamp.readers.sqlite import Database

# `stack_id` joins a launch to its work. `corr_id` is only an id that the job may give.
_EVERY = ("guid", "pid", "start", "end", "stack_id")
_LAUNCH = ("grid_x", "grid_y", "grid_z", "workgroup_x", "workgroup_y", "workgroup_z", "lds_size")
_UNREAD_VIEWS = {"pmc_events": "counter value", "memory_allocations": "allocation", "samples": "sample"}


def recognises(database: Database) -> bool:
    has_views = not database.tables.isdisjoint(("kernels", "regions"))
    return has_views and "rocpd_api" not in database.tables


def read(database: Database, source: str) -> list[TraceBuilder]:
    hosts = {(guid, pid): host for guid, pid, host in database.select("processes", "guid", "pid", "hostname")}
    processes: dict[tuple[Any, Any], records.Records] = {}
    numbers, devices = _agents(database)

    def of(guid: Any, pid: Any) -> records.Records:
        if (guid, pid) not in processes:
            process = Process(str(hosts.get((guid, pid)) or ""), str(pid or ""))
            processes[guid, pid] = records.Records(source, process)
        return processes[guid, pid]

    for guid, pid, start, end, id, domain, name, more, thread in database.select(
        "regions", *_EVERY, "category", "name", "extdata", "tid"
    ):
        message = _message(more) if str(domain).startswith("MARKER") else ""
        of(guid, pid).region(str(domain), str(name), message, thread, start, end, id or NONE)
    for guid, pid, start, end, id, name, agent, stream, queue, *launch in database.select(
        "kernels", *_EVERY, "name", "agent_abs_index", "stream_id", "queue_id", *_LAUNCH
    ):
        x, y, z, width, height, depth, local_bytes = (int(size or 0) for size in launch)
        where = records.track(numbers.get(agent, agent or 0), stream, queue)
        sizes = ((x, y, z), (width, height, depth), local_bytes)
        of(guid, pid).kernel(str(name or ""), sizes, where, start, end, id or NONE)
    for guid, pid, start, end, id, name, size, stream, *ends in database.select(
        "memory_copies", *_EVERY, "name", "size", "stream_id",
        "src_agent_type", "src_agent_abs_index", "dst_agent_abs_index",
    ):  # fmt: skip
        agent = ends[1] if ends[0] == "GPU" or ends[1] in numbers else ends[2]
        where = records.track(numbers.get(agent, agent or 0), stream)
        of(guid, pid).copy(str(name), int(size or 0), where, start, end, id or NONE)
    every = list(processes.values()) or [of("", "")]
    every[0].unread.update(
        {what: database.count(at) for at, what in _UNREAD_VIEWS.items() if at in database.tables}
    )
    return [process.finish(devices) for process in every]


def _agents(database: Database) -> tuple[dict[Any, Any], dict[str, Device]]:
    """Each GPU's number among the GPUs, by its index among all agents, and what it is, by that number."""
    numbers, devices = {}, {}
    for kind, index, number, name, more in database.select(
        "rocpd_info_agent", "type", "absolute_index", "type_index", "product_name", "extdata"
    ):
        if kind == "GPU":
            numbers[index], facts = index if number is None else number, _decoded(more)
            memory = None
            with suppress(TypeError, LookupError):
                memory = sum(bank["size_in_bytes"] for bank in facts["mem_banks"])
            target = facts.get("gfx_target_version")
            devices[str(numbers[index])] = records.device(name, facts.get("cu_count"), memory, target)
    return numbers, devices


@memoized
def _message(more: Any) -> str:
    return str(_decoded(more).get("message", ""))


def _decoded(text: Any) -> dict[str, Any]:
    with suppress(TypeError, ValueError, RecursionError):
        if isinstance(facts := json.loads(text), dict):
            return facts
    return {}
