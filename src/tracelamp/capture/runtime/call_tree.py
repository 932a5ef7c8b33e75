"""The samples of a whole run, summed by stack in bounded memory, and written as they come."""

import json
import threading
from collections.abc import Iterable
from pathlib import Path

from tracelamp.common import roles
from tracelamp.common.runfolder import BLOCK, CUT, SampledFrame, appearing_whole

# The last third is kept for lines that can own time, so that those of a late stage still find room.
MOST_NODES = 15_000
_DEEPEST = 300
_LEAST_TO_COMPACT = 1 << 20
_PATIENCE_SECONDS = 2.0
_ROOT = -1
_LAST, _STEPS, _VISITS = 1, 2, 3


class CallTree:
    """The file is lines of JSON, each with what has changed. It is written anew whenever it has tripled."""

    def __init__(self) -> None:
        self.model_trains = False  # It is in train() mode as it is updated, so eval() mode means something.
        self._frames: dict[SampledFrame, int] = {}
        self._nodes: dict[tuple[int, SampledFrame], int] = {}
        self._rows: list[tuple[int, int]] = []
        # By node: the first and last step that it was in, how many steps, and how many unbroken runs of samples.
        self._seen: list[list[int]] = []
        self._on_the_stack: set[int] = set()
        self._sums: dict[tuple[int, int], list[int]] = {}  # By node and flags: time and samples.
        self._changed_sums: set[tuple[int, int]] = set()
        self._changed_nodes: set[int] = set()
        self._frames_written = self._rows_written = self._size = self._compact_size = 0
        self._lock, self._writing = threading.Lock(), threading.Lock()

    def add(self, stack: Iterable[SampledFrame], flags: int, step: int, time_ns: int) -> None:
        frames, node, nodes, seen = list(stack), _ROOT, self._nodes, self._seen
        with self._lock:
            before, self._on_the_stack = self._on_the_stack, set()
            for depth, frame in enumerate(frames):
                child = nodes.get((node, frame))
                if child is None and (depth >= _DEEPEST or (child := self._grow(node, frame, step)) is None):
                    flags |= CUT
                    continue
                node = child
                self._on_the_stack.add(node)
                if seen[node][_LAST] != step or node not in before:
                    seen[node][_STEPS] += seen[node][_LAST] != step
                    seen[node][_VISITS] += node not in before
                    seen[node][_LAST] = step
                    self._changed_nodes.add(node)
            sums = self._sums.setdefault((node, flags), [0, 0])
            sums[0] += time_ns
            sums[1] += 1
            self._changed_sums.add((node, flags))

    def restart_steps(self) -> None:
        """The steps so far were no steps after all, so all that has run was before the end of the first."""
        with self._lock:
            for seen in self._seen:
                seen[:] = 0, 0, 1, 1
            self._changed_nodes.update(range(len(self._seen)))

    def flush(self, path: Path) -> None:
        if not self._changed_sums or not self._writing.acquire(timeout=_PATIENCE_SECONDS):
            return
        try:
            size, self._size = self._size, 0  # After a failure, the next flush writes everything.
            if 0 < size < max(_LEAST_TO_COMPACT, 3 * self._compact_size) and path.exists():
                with path.open("ab") as file:
                    size += file.write(self._line(everything=False))
            else:
                with appearing_whole(path) as partial:
                    size = self._compact_size = partial.write_bytes(self._line(everything=True))
            self._size = size
        finally:
            self._writing.release()

    def _grow(self, parent: int, frame: SampledFrame, step: int) -> int | None:
        is_plumbing = frame.role != BLOCK and roles.is_framework_code(frame.role)
        if len(self._rows) >= (MOST_NODES * 2 // 3 if is_plumbing else MOST_NODES):
            return None
        node = self._nodes[parent, frame] = len(self._rows)
        self._rows.append((parent, self._frames.setdefault(frame, len(self._frames))))
        self._seen.append([step, step, 1, 0])
        self._changed_nodes.add(node)
        return node

    def _line(self, *, everything: bool) -> bytes:
        with self._lock:
            nodes = range(len(self._rows)) if everything else self._changed_nodes
            record = {
                "frames": list(self._frames)[0 if everything else self._frames_written :],
                "nodes": self._rows[0 if everything else self._rows_written :],
                "seen": [(node, *self._seen[node]) for node in nodes],
                "sums": [
                    (*key, *self._sums[key]) for key in (self._sums if everything else self._changed_sums)
                ],
                "model_trains": self.model_trains,
            }
            self._frames_written, self._rows_written = len(self._frames), len(self._rows)
            self._changed_nodes, self._changed_sums = set(), set()
        return json.dumps(record, separators=(",", ":")).encode() + b"\n"
