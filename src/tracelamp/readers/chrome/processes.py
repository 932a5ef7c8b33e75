"""Splits a file's spans among the processes that it holds."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from tracelamp.common.text import natural
from tracelamp.model.arrays import NONE, Array, Interner, find
from tracelamp.model.intervals import Intervals
from tracelamp.model.trace import Kind, Track
from tracelamp.readers import dialects
from tracelamp.readers.chrome.chunks import SPAN_PHASES
from tracelamp.readers.chrome.tables import Tables
from tracelamp.readers.dialects import ascend, kineto, pytorch
from tracelamp.readers.dialects.base import Bookkeeping, ChromeEvent

_NOWHERE = ("0", "0")
_THREADS_TRIED = 8
_WORD = re.compile(r"[^\W_]+")


@dataclass
class Layout:
    """Columns beside `Tables.event_types`."""

    pids: list[str]
    kind: Array
    process: Array  # Indexes `pids`.
    tracks: list[Track | None]
    # A span on a device that no dialect knows, which may only repeat the device's real work.
    is_unknown: Array
    is_own_cost: Array


def lay_out(tables: Tables) -> Layout:
    labels = {(label.what, label.pid, label.tid): label.text for label in sorted(tables.labels)}
    of_process = {(what, pid): text for (what, pid, _), text in labels.items()}
    places = [
        (str(event_type.pid), str(event_type.tid).removeprefix("stream "))
        for event_type in tables.event_types
    ]
    kinds: list[Kind | None] = [None] * len(places)
    is_unknown, is_own_cost = np.zeros((2, len(places)), np.bool_)
    for at, (event_type, (pid, _)) in enumerate(zip(tables.event_types, places, strict=True)):
        if event_type.ph not in SPAN_PHASES or event_type.ph == "E":
            continue
        process_name, label = (of_process.get((what, pid), "") for what in ("process_name", "process_labels"))
        stated = dialects.kind_of(ChromeEvent(event_type.cat.lower(), event_type.name, pid, process_name))
        if stated is None and label.startswith(kineto.DEVICE_LABELS):
            is_unknown[at] = True
        elif stated is None or stated is Kind.OP:
            kinds[at] = Kind.ANNOTATION if pytorch.is_annotation(event_type.name) else Kind.OP
        elif isinstance(stated, Kind):
            kinds[at] = stated
        is_own_cost[at] = stated is Bookkeeping.OWN_COST
    places = _with_strays_placed(tables, places, kinds)
    kinds_in: dict[str, set[Kind]] = {}
    for (pid, _), kind in zip(places, kinds, strict=True):
        kinds_in.setdefault(pid, set()).update([] if kind is None else [kind])
    if any(Kind.OP in present for present in kinds_in.values()):
        # MTIA puts some runtime calls on the device's own tracks.
        devices = {
            pid for pid, present in kinds_in.items() if Kind.KERNEL in present and Kind.OP not in present
        }
        for pid in devices:
            kinds_in[pid].discard(Kind.RUNTIME)
        kinds = [
            Kind.DEVICE_MARK if kind is Kind.RUNTIME and pid in devices else kind
            for (pid, _), kind in zip(places, kinds, strict=True)
        ]
    spans_at = [
        (place, kind >= Kind.KERNEL) for place, kind in zip(places, kinds, strict=True) if kind is not None
    ]
    on_host = {place for place, is_device in spans_at if not is_device}
    on_device = {place for place, is_device in spans_at if is_device}

    # Annotations alone do not make a process, nor does the one that Ascend files runtime calls under.
    working = {
        pid
        for pid, present in kinds_in.items()
        if present & {Kind.OP, Kind.PYTHON, Kind.RUNTIME}
        and of_process.get(("process_name", pid)) != ascend.RUNTIME_PROCESS
    }
    # torch files the frames that were open as it started, and some others, under process 0. No process has that id.
    working = (
        working - {"0"}
        if working - {"0"} and kinds_in.get("0", set()).isdisjoint({Kind.OP, Kind.RUNTIME})
        else working
    )
    pids = sorted(working or {pid for pid, _ in on_host}, key=natural) or [""]
    number_of_pid = {pid: number for number, pid in enumerate(pids)}
    owner_of_thread = {tid: number_of_pid[pid] for pid, tid in sorted(on_host) if pid in number_of_pid}

    process, tracks = np.full(len(places), NONE, np.int32), []
    for at, ((pid, tid), kind) in enumerate(zip(places, kinds, strict=True)):
        # A flow has no kind, and belongs wherever spans with its pid and tid are.
        is_device = kind >= Kind.KERNEL if kind is not None else (pid, tid) not in on_host
        track = None
        if is_device and (kind is not None or (pid, tid) in on_device):
            track, process[at] = Track(pid, tid, f"stream {tid}"), 0
        elif not is_device:
            process[at] = number_of_pid.get(pid, owner_of_thread.get(tid, 0))
            name = labels.get(("thread_name", pids[process[at]], tid)) or f"thread {tid}"
            track = Track(None, tid, name, python=kind is Kind.PYTHON)
        tracks.append(track)
    return Layout(
        pids,
        np.array([NONE if kind is None else kind for kind in kinds], np.int8),
        process,
        tracks,
        is_unknown,
        is_own_cost,
    )


def _with_strays_placed(
    tables: Tables, places: list[tuple[str, str]], kinds: list[Kind | None]
) -> list[tuple[str, str]]:
    """Kineto files spans whose thread it does not know under process 0 and thread 0.

    They go to the busiest thread that runs no operator meanwhile, or else become a thread of the busiest process.
    """
    on_host = [kind is not None and Kind.PYTHON < kind < Kind.KERNEL for kind in kinds]
    threads = Interner[tuple[str, str]]()
    thread = np.where(on_host, threads.numbers(places), NONE)
    is_stray = thread == threads.get(_NOWHERE, NONE - 1)
    others = {place for place, is_host in zip(places, on_host, strict=True) if is_host and place[0] != "0"}
    # Tools that merge traces number processes and threads from 0.
    if not is_stray.any() or not others or any(tid == "0" for _, tid in others):
        return places
    event_type, start = tables.spans["event_type"], tables.spans["start"]
    end, is_op = start + tables.spans["duration"], np.array([kind is Kind.OP for kind in kinds])[event_type]
    counts = np.bincount(thread[event_type] + 1, minlength=len(threads) + 1)[1:]
    busiest_first = sorted(others, key=lambda place: (-counts[threads[place]], place))[:_THREADS_TRIED]
    strays = is_stray[event_type] & is_op
    running = Intervals.of(start[strays], end[strays])

    def is_free(place: tuple[str, str]) -> bool:
        own = is_op & (thread[event_type] == threads[place])
        return not running.meets(start[own], end[own]).any()

    home = next(filter(is_free, busiest_first), (busiest_first[0][0], "0"))
    return [home if stray else place for place, stray in zip(places, is_stray.tolist(), strict=True)]


def process_of_spans(tables: Tables, layout: Layout) -> Array:
    """Each span's process. Device events name none, so each goes to the process that launched it."""
    event_type, start, correlation = (tables.spans[name] for name in ("event_type", "start", "correlation"))
    process: Array = layout.process[event_type]
    kind = layout.kind[event_type]
    on_device = np.flatnonzero(kind >= Kind.KERNEL)
    # Correlation ids collide between processes; the launch shortly before the event is the true one.
    never = np.iinfo(np.int64).max
    best_delay, best = np.full(len(on_device), never), np.full(len(on_device), NONE, np.int32)
    matches = np.zeros(len(on_device), np.int32)
    for number in range(len(layout.pids)):
        calls = np.flatnonzero((kind == Kind.RUNTIME) & (process == number) & (correlation >= 0))
        if not len(calls):
            continue
        at = find(correlation[calls], correlation[on_device])
        delay = start[on_device] - start[calls[at]]
        delay = np.where(at < 0, never, np.where(delay < 0, never // 2 - delay, delay))
        matches += at >= 0
        best[delay < best_delay] = number
        best_delay = np.minimum(delay, best_delay)
    # Where the ids do not settle it, the device does: it belongs to the process with most of its events.
    devices = [track.device if track else None for track in layout.tracks]
    taken: Counter[int] = Counter()
    for device in sorted(set(filter(None, devices)), key=natural):
        mine = np.array([known == device for known in devices], np.bool_)[event_type[on_device]]
        if (named := _named_alike(device, layout.pids)) is not None:
            best[mine] = named
            continue
        certain = mine & (matches == 1)
        votes = np.bincount(
            best[certain if certain.any() else mine & (best >= 0)], minlength=len(layout.pids)
        )
        # Ranks in lockstep have the same ids at the same times. Then devices go to processes in order.
        lockstep = bool(
            mine.any() and (matches[mine] == len(layout.pids)).all() and taken[int(votes.argmax())]
        )
        usual = min(range(len(votes)), key=taken.__getitem__) if lockstep else int(votes.argmax())
        taken[usual] += 1
        shared = (best[certain] != usual).any()
        best[mine & ((best < 0) | ((matches > 1) & ~shared))] = usual
    process[on_device] = np.maximum(best, 0)
    return process


def _named_alike(device: str, pids: list[str]) -> int | None:
    """A tool that merges ranks puts each one's label into its pids, as in `[TP00-PP01] 7`."""
    words = _WORD.findall(device)
    shared = [sum(map(str.__eq__, words, _WORD.findall(pid))) for pid in pids]
    return shared.index(max(shared)) if len(words) > 1 and shared.count(max(shared)) == 1 else None
