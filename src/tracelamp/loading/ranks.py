"""What is a rank: which processes and traces are ranks, and what their numbers are."""

from enum import IntEnum
from itertools import count
from pathlib import Path

from tracelamp.common.findings import Finding, some_of
from tracelamp.common.text import encodable, natural
from tracelamp.loading.own import OwnProcess
from tracelamp.loading.windows import Window
from tracelamp.measures.contents import Contents
from tracelamp.readers import dialects


class _Evidence(IntEnum):
    """That a process of ours is a rank. Launchers and data workers are Python processes too."""

    NONE = 0
    OPERATORS = 1
    MODULE_CALLS = 2  # Taken for steps, but preprocessing workers call modules too.
    STEPS = 3


def own_ranks(
    processes: list[OwnProcess], windows: dict[Path, list[Window]]
) -> tuple[list[OwnProcess], list[Finding]]:
    """In each run of ours, the processes with the strongest evidence."""
    evidence = [_evidence(process, windows[process.folder]) for process in processes]
    best_in_run: dict[Path, _Evidence] = {}
    for process, level in zip(processes, evidence, strict=True):
        best_in_run[process.folder.parent] = max(level, best_in_run.get(process.folder.parent, level))
    ranks, findings = [], []
    for process, level in zip(processes, evidence, strict=True):
        if level == best_in_run[process.folder.parent]:
            ranks.append(process)
        elif level:
            findings.append(Finding("process-left-out", 1, encodable(process.folder.name)))
    return ranks, findings


def _evidence(process: OwnProcess, windows: list[Window]) -> _Evidence:
    manifest = process.manifest
    has_ops = any(window.measure(Contents).has_ops for window in windows)
    has_steps = manifest.steps_seen or manifest.state == "recording" or len(process.log)
    if (has_steps and manifest.step_source != "module") or (
        manifest.rank is not None and (has_ops or has_steps)
    ):
        return _Evidence.STEPS
    return _Evidence.MODULE_CALLS if has_steps else _Evidence.OPERATORS if has_ops else _Evidence.NONE


def without_companions(windows: list[Window]) -> tuple[list[Window], list[Finding]]:
    """Beside its ranks' traces, a server writes those of its graph captures and of its front end."""
    has_server = any(window.steps_are_counted for window in windows)
    has_replays = any(
        window.measure(Contents).replays_graphs and not _only_captures(window) for window in windows
    )
    has_workers = any(window.measure(Contents).runs_a_model for window in windows)
    ranks, left_out = [], []
    for window in windows:
        if (has_server or has_replays) and _only_captures(window):
            left_out.append(f"{Path(window.source).name} is a graph capture")
        elif (has_server or has_workers) and _is_front_end(window, has_server):
            left_out.append(f"{Path(window.source).name} runs no model")
        else:
            ranks.append(window)
    return ranks, [Finding("not-a-rank", len(left_out), some_of(left_out))] if left_out else []


def _only_captures(window: Window) -> bool:
    """A server runs its model before it captures a graph, and may try each graph once."""
    contents = window.measure(Contents)
    tried = 0 if window.process.is_ours else contents.captures_graphs
    return (
        bool(contents.captures_graphs) and contents.replays_graphs <= tried and not window.steps_are_counted
    )


def _is_front_end(window: Window, has_server: bool) -> bool:
    """An empty trace beside a training job's is a rank whose capture failed."""
    contents = window.measure(Contents)
    only_python = not contents.runs_a_model and (
        has_server or (contents.has_work and not window.process.is_ours)
    )
    is_named = dialects.is_front_end(Path(window.source).name) and (has_server or not contents.runs_a_model)
    return not window.steps and (is_named or (only_python and window.process.rank is None))


def of_processes(own: list[OwnProcess], windows: list[Window]) -> list[int]:
    """Beside our processes, once the windows are numbered. A process in standby has no window to go by."""
    rank_of = {str(Path(window.source).parent): window.rank for window in windows if window.process.is_ours}
    taken = {window.rank for window in windows}
    unused = (rank for rank in count(_stated_world(own)) if rank not in taken)
    claimed = (rank_of.get(encodable(str(process.folder)), process.manifest.rank) for process in own)
    return [next(unused) if rank is None else rank for rank in claimed]


def _stated_world(own: list[OwnProcess]) -> int:
    """How many ranks were asked to record."""
    return max((at.manifest.world_size or 0 for at in own if at.with_its_run), default=0)


def number(windows: list[Window], own: list[OwnProcess]) -> list[Finding]:
    """Sets each window's rank and number, and sorts them."""
    stated_world = _stated_world(own)
    processes = _by_process(windows)
    taken: set[int] = set()
    unnumbered, duplicates = [], []
    for of_process in processes:
        claimed = of_process[0].process.rank
        if claimed is None or claimed in taken:
            unnumbered.append(of_process)
            duplicates += [] if claimed is None else [f"rank {claimed}"]
        else:
            taken.add(claimed)
            _assign(of_process, claimed)
    world = max([stated_world, *(window.process.world_size or 0 for window in windows)])
    # A number below the world size would pass for a rank that is in fact missing.
    unused = (rank for rank in count(world) if rank not in taken)
    for of_process in unnumbered:
        _assign(of_process, next(unused))
    windows.sort(key=lambda window: (window.rank, window.number))

    findings = [Finding("rank-duplicate", len(duplicates), some_of(duplicates))] if duplicates else []
    taken |= {at.manifest.rank for at in own if at.is_in_standby and at.manifest.rank is not None}
    missing = world - sum(rank < world for rank in taken)
    if missing:
        code = "rank-lost" if any(rank not in taken for rank in range(stated_world)) else "rank-missing"
        findings.append(Finding(code, missing, f"missing: rank {_gaps(sorted(taken), world)} of {world}"))
    return findings


def _by_process(windows: list[Window]) -> list[list[Window]]:
    """In host and pid order. Containers reuse pids, so traces that overlap in time are not one process."""
    by_identity: dict[tuple[str, str, int | None], list[list[Window]]] = {}
    for window in sorted(windows, key=lambda window: (window.origin_ns, window.source)):
        process = window.process
        # One rank of ours can be several processes in turn: a restart, or spawned for fit and then for test.
        pid = (
            str(Path(window.source).parent.parent)
            if process.is_ours and process.rank is not None
            else process.pid
        )
        candidates = by_identity.setdefault((process.host, pid, process.rank), [])
        of_process = next((known for known in candidates if _follows(window, known[-1])), None)
        if of_process is None:
            candidates.append([window])
        else:
            of_process.append(window)
    order = sorted(by_identity, key=lambda identity: (identity[0], natural(identity[1])))
    return [of_process for identity in order for of_process in by_identity[identity]]


def _follows(later: Window, earlier: Window) -> bool:
    same_folder = Path(later.source).parent == Path(earlier.source).parent
    if earlier.process.is_ours and (same_folder or earlier.process.rank is None):
        return same_folder
    if earlier.steps_are_counted and later.steps_are_counted and earlier.process.rank is not None:
        return _step_starts(later).isdisjoint(_step_starts(earlier))  # One stage each of the same stretch.
    return later.origin_ns > earlier.origin_ns + earlier.measure(Contents).last_start


def _step_starts(window: Window) -> set[int]:
    return {window.origin_ns + step.start for step in window.steps}


def _assign(of_process: list[Window], rank: int) -> None:
    counted = 0
    for position, window in enumerate(of_process):
        window.rank, window.number = rank, position
        if window.steps_are_counted:
            window.steps = [step._replace(number=counted + at) for at, step in enumerate(window.steps)]
            counted += len(window.steps)


def _gaps(present: list[int], world: int) -> str:
    edges = [-1, *(rank for rank in present if rank < world), world]
    gaps = [
        (edges[at] + 1, edges[at + 1] - 1) for at in range(len(edges) - 1) if edges[at + 1] - edges[at] > 1
    ]
    return some_of(str(first) if first == last else f"{first}-{last}" for first, last in gaps)
