"""Numbers ranks and windows."""

from itertools import count
from pathlib import Path

from tracelamp.common.findings import Finding, some_of
from tracelamp.common.text import natural
from tracelamp.model.owned import Owned


def number(parts: list[Owned], promised_world: int, in_standby: set[int]) -> list[Finding]:
    """Sets each part's rank and window, and sorts them. `promised_world` is from our manifests."""
    processes = _by_process(parts)
    taken: set[int] = set()
    unnumbered, duplicates = [], []
    for windows in processes:
        claimed = windows[0].trace.process.rank
        if claimed is None or claimed in taken:
            unnumbered.append(windows)
            duplicates += [] if claimed is None else [f"rank {claimed}"]
        else:
            taken.add(claimed)
            _assign(windows, claimed)
    world = max([promised_world, *(part.trace.process.world_size or 0 for part in parts)])
    # A number below the world size would pass for a rank that is in fact missing.
    unused = (rank for rank in count(world) if rank not in taken)
    for windows in unnumbered:
        _assign(windows, next(unused))
    parts.sort(key=lambda part: (part.rank, part.window))

    findings = [Finding("rank-duplicate", len(duplicates), some_of(duplicates))] if duplicates else []
    taken |= in_standby
    missing = world - sum(rank < world for rank in taken)
    if missing:
        code = "rank-lost" if any(rank not in taken for rank in range(promised_world)) else "rank-missing"
        findings.append(Finding(code, missing, f"missing: rank {_gaps(sorted(taken), world)} of {world}"))
    return findings


def _by_process(parts: list[Owned]) -> list[list[Owned]]:
    """In host and pid order. Containers reuse pids, so traces that overlap in time are not one process."""
    by_identity: dict[tuple[str, str, int | None], list[list[Owned]]] = {}
    for part in sorted(parts, key=lambda part: (part.trace.origin_ns, part.trace.source)):
        process = part.trace.process
        # One rank of ours can be several processes in turn: a restart, or spawned for fit and then for test.
        pid = (
            str(Path(part.trace.source).parent.parent)
            if process.promised and process.rank is not None
            else process.pid
        )
        candidates = by_identity.setdefault((process.host, pid, process.rank), [])
        windows = next((known for known in candidates if _follows(part, known[-1])), None)
        if windows is None:
            candidates.append([part])
        else:
            windows.append(part)
    order = sorted(by_identity, key=lambda identity: (identity[0], natural(identity[1])))
    return [windows for identity in order for windows in by_identity[identity]]


def _follows(later: Owned, earlier: Owned) -> bool:
    trace = earlier.trace
    same_folder = Path(later.trace.source).parent == Path(trace.source).parent
    if trace.process.promised and (same_folder or trace.process.rank is None):
        return same_folder
    if trace.steps_are_counted and later.trace.steps_are_counted and trace.process.rank is not None:
        return _step_starts(later).isdisjoint(_step_starts(earlier))  # One stage each of the same stretch.
    return later.trace.origin_ns > trace.origin_ns + earlier.digest.last_start


def _step_starts(part: Owned) -> set[int]:
    return {part.trace.origin_ns + step.start for step in part.trace.steps}


def _assign(windows: list[Owned], rank: int) -> None:
    counted = 0
    for window, part in enumerate(windows):
        part.rank, part.window = rank, window
        if part.trace.steps_are_counted:
            part.trace.steps = [
                step._replace(number=counted + at) for at, step in enumerate(part.trace.steps)
            ]
            counted += len(part.trace.steps)


def _gaps(present: list[int], world: int) -> str:
    edges = [-1, *(rank for rank in present if rank < world), world]
    gaps = [
        (edges[at] + 1, edges[at + 1] - 1) for at in range(len(edges) - 1) if edges[at + 1] - edges[at] > 1
    ]
    return some_of(str(first) if first == last else f"{first}-{last}" for first, last in gaps)
