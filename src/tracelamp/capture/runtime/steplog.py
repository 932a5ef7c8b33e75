"""The time of every step of the job, kept in bounded memory and written as it goes."""

import os
import threading
from pathlib import Path

from tracelamp.capture.policy.orders import LogStep
from tracelamp.capture.policy.steps import MOST_STAGES
from tracelamp.common.runfolder import STEP_RECORD

# After each this many records, one sums twice as many steps. A week of 10 ms steps takes about 20 MB.
RECORDS_A_LEVEL = 32_768
_MOST_UNWRITTEN = 8 * RECORDS_A_LEVEL * STEP_RECORD.size
_NO_STAGE = -1
_COUNT, _TIME, _LONGEST, _WAIT, _RECORDED = 1, 2, 3, 4, 6  # In runfolder.STEP_FIELDS.


def append_after(path: Path, written: int, data: bytes) -> None:
    with path.open("ab") as file:
        if os.fstat(file.fileno()).st_size != written:  # A restart, or half a write.
            file.truncate(min(written, os.fstat(file.fileno()).st_size))
        file.write(data)


class StepLog:
    """`add` and `restart` need the guard. `flush` must not have it: a disk can be slow."""

    def __init__(self, stages: list[str]) -> None:
        self.stages = stages
        self._numbers: dict[str | None, int] = {None: _NO_STAGE}
        self.data_wait_ns = 0  # Since the last step ended.
        self._sums: dict[int, list[int]] = {}
        self._made = self._written = 0
        self._unwritten = bytearray()
        self._flushing = threading.Lock()

    def restart(self) -> None:
        with self._flushing:
            self._sums.clear()
            self._unwritten.clear()
            self._made = self._written = 0

    def add(self, step: LogStep) -> None:
        time_ns, recorded, wait_ns, self.data_wait_ns = step.duration_ns, step.recorded, self.data_wait_ns, 0
        stage = self._numbers.get(step.stage)
        if stage is None:
            stage = self._add_stage(step.stage or "")
        level = self._made // RECORDS_A_LEVEL
        sums = self._sums.get(stage)
        if sums is not None and sums[_RECORDED] != recorded:
            self._emit(self._sums.pop(stage))
            sums = None
        if sums is None and not level:
            # The first level sums nothing, and all of it fits in what may stay unwritten.
            self._made += 1
            self._unwritten += STEP_RECORD.pack(step.number, 1, time_ns, time_ns, wait_ns, stage, recorded)
            return
        if sums is None:
            sums = self._sums[stage] = [step.number, 1, time_ns, time_ns, wait_ns, stage, recorded]
        else:
            sums[_COUNT] += 1
            sums[_TIME] += time_ns
            sums[_WAIT] += wait_ns
            sums[_LONGEST] = max(sums[_LONGEST], time_ns)
        if sums[_COUNT] >> level:
            self._emit(self._sums.pop(stage))

    def finish(self) -> None:
        for stage in list(self._sums):
            self._emit(self._sums.pop(stage))

    @property
    def has_unwritten(self) -> bool:
        return bool(self._unwritten)

    def flush(self, path: Path) -> None:
        """What cannot be written now is kept for the next time."""
        with self._flushing:
            data = bytes(self._unwritten)
            append_after(path, self._written, data)
            self._written += len(data)
            del self._unwritten[: len(data)]

    def _emit(self, sums: list[int]) -> None:
        self._made += 1
        if len(self._unwritten) < _MOST_UNWRITTEN:
            self._unwritten.extend(STEP_RECORD.pack(*sums))

    def _add_stage(self, stage: str) -> int:
        if len(self.stages) >= MOST_STAGES:
            return _NO_STAGE
        self._numbers[stage] = len(self.stages)
        self.stages.append(stage)
        return self._numbers[stage]
