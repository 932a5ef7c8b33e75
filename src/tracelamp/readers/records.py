"""Reads the JSON records of our own run folders."""

from pathlib import Path
from typing import TypeVar

import msgspec

from tracelamp.common.catalogue import CATALOGUE
from tracelamp.common.errors import InputError
from tracelamp.common.findings import Finding
from tracelamp.common.runfolder import Note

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
