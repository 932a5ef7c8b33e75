"""Reads the records of our own run folders."""

from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from tracelamp.common.catalogue import CATALOGUE
from tracelamp.common.errors import InputError
from tracelamp.common.findings import Finding
from tracelamp.common.runfolder import STEP_FIELDS, STEP_LOG, Note
from tracelamp.model.arrays import Array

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


def read_step_log(folder: Path) -> Array:
    """Its whole records. A job that was killed may have written half of the last."""
    kind = np.dtype([(name, "<i8") for name in STEP_FIELDS])
    try:
        data = (folder / STEP_LOG).read_bytes()
    except OSError:
        data = b""
    log = np.frombuffer(data, kind, len(data) // kind.itemsize)
    log = log[log["count"] > 0]
    return log[np.argsort(log["step"], kind="stable")]
