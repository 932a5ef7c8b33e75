"""Reads the records of our own run folders."""

from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from tracelamp.common.catalogue import CATALOGUE
from tracelamp.common.errors import InputError
from tracelamp.common.findings import Finding
from tracelamp.common.runfolder import MEMORY_FIELDS, MEMORY_LOG, STEP_FIELDS, STEP_LOG, Note
from tracelamp.model.arrays import Array, group, sum_by

_LEAST_RECORDS = 100
_Record = TypeVar("_Record")


def findings_from(notes: list[Note]) -> list[Finding]:
    return [
        Finding(note.code, note.count, note.detail)
        if note.code in CATALOGUE
        else Finding("profiler-fault", note.count, f"a later release noted {note.code}")
        for note in notes
    ]


def read_record(path: Path, kind: type[_Record]) -> _Record:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except OSError as error:
        raise InputError(f"{path.name}: {error.strerror}. Copy the whole run folder again.") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path.name} is damaged ({error}). Copy the run folder again.") from error


def read_step_log(folder: Path, most_records: int = 2**62) -> Array:
    log = _records(folder / STEP_LOG, STEP_FIELDS)
    log = log[log["count"] > 0]
    log = log[np.argsort(log["step"], kind="stable")]
    most = max(most_records, _LEAST_RECORDS)
    return _thinned(log, most) if len(log) > most else log


def read_memory_log(folder: Path, most_records: int) -> Array:
    log = _records(folder / MEMORY_LOG, MEMORY_FIELDS)
    stride = 1 + len(log) // max(most_records, _LEAST_RECORDS)
    thin: Array = log[(np.arange(len(log))[::-1] % stride == 0) | (log["recorded"] == 1)]
    return thin


def read_if_there(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _records(path: Path, fields: tuple[str, ...]) -> Array:
    """Its whole records. A job that was killed may have written half of the last."""
    kind, data = np.dtype([(name, "<i8") for name in fields]), read_if_there(path)
    return np.frombuffer(data, kind, len(data) // kind.itemsize)


def _thinned(log: Array, most: int) -> Array:
    """Sums neighbours of one stage, as the log itself does in a long run. Recorded steps stay apart from the rest."""
    changes = np.cumsum(np.append(0, np.diff(log["recorded"]) != 0))
    stretch = changes * most + np.arange(len(log)) * most // len(log)
    groups, samples = group(stretch, log["stage"])
    thin = log[samples].copy()
    for name in ("count", "time_ns", "data_wait_ns"):
        thin[name] = sum_by(groups, log[name], len(samples))
    np.maximum.at(thin["longest_ns"], groups, log["longest_ns"])
    np.minimum.at(thin["step"], groups, log["step"])
    return thin[np.argsort(thin["step"], kind="stable")]
