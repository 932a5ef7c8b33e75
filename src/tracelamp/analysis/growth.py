"""Finds a leak in the memory that was read as each step ended, however late it began."""

from dataclasses import dataclass

import numpy as np

from tracelamp.model.arrays import Array
from tracelamp.model.history import History

_PARTS = 4
_STARTS_TRIED = 64
_LEAST_EVENNESS = 0.25
# Readings, bytes and a share of all: for a job that lives, and for one that ran out of memory.
_LEAST = {False: (12, 64 << 20, 0.1), True: (_PARTS, 4 << 20, 0.0)}


@dataclass
class Growth:
    rank: int
    memory: str  # "device" or "host".
    first_step: int
    last_step: int
    step_bytes: int
    total_bytes: int


def growth(history: History, *, ran_out: bool = False) -> Growth | None:
    """Growth that goes on to the last reading."""
    for memory, column in (
        (("device", "allocated_bytes"), ("host", "host_bytes")) if len(history.memory) else ()
    ):
        log = history.memory[history.memory[column] >= 0]
        # A window takes host memory of its own, and gives it back as it is saved.
        is_clean = (log["recorded"][1:] == 0) & (log["recorded"][:-1] == 0) | (memory == "device")
        is_clean &= log["step"][:-1] > 0
        rise, began, ended = (
            at[is_clean] for at in (np.diff(log[column]), log["step"][:-1], log["step"][1:])
        )
        readings, least_bytes, share = _LEAST[ran_out]
        if (start := _start(rise, readings)) is not None:
            total, lengths = int(rise[start:].sum()), (ended - began)[start:]
            lengths[0] = _steps_of_first_rise(rise[start:], lengths)
            if total >= max(least_bytes, share * log[column][-1]):
                first, last = int(ended[start] - lengths[0]) + 1, int(ended[-1])
                each = total // max(int(lengths.sum()), 1)
                return Growth(history.rank, memory, first, last, each, each * (last - first + 1))
    return None


def _steps_of_first_rise(rise: Array, lengths: Array) -> int:
    """Readings can be far apart, and the growth began somewhere between two. The later rate says where."""
    later = int(rise[1:].sum())
    steps = round(int(rise[0]) * int(lengths[1:].sum()) / later) if later > 0 else int(lengths[0])
    return min(max(steps, 1), int(lengths[0]))


def _start(rise: Array, least: int) -> int | None:
    """The earliest reading from which every quarter of the rest has its share of the growth."""
    if len(rise) < least:
        return None
    for length in np.unique(np.geomspace(least, len(rise), _STARTS_TRIED).round().astype(int))[::-1].tolist():
        tail = rise[-length:]
        if (
            tail.mean() > 0
            and min(at.mean() for at in np.array_split(tail, _PARTS)) >= _LEAST_EVENNESS * tail.mean()
        ):
            return len(rise) - int(length) + int(np.argmax(tail >= _LEAST_EVENNESS * tail.mean()))
    return None
