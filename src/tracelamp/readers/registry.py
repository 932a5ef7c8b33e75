"""Chooses a reader by a file's content, and says what a file is when it is not a trace."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tracelamp.common.errors import InputError, NotATraceError
from tracelamp.readers import memory_snapshot, nsight
from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.chrome import reader as chrome
from tracelamp.readers.streams import Progress, Stream


class Reader(NamedTuple):
    recognises: Callable[[bytes], bool]
    read: Callable[[Stream], list[TraceBuilder]]


def _read_xspace(stream: Stream) -> list[TraceBuilder]:
    from tracelamp.readers.xla import reader  # Protobuf is slow to import.

    return reader.read(stream)


# A first plane, perhaps with an id, whose name is one of XLA's.
_XSPACE = re.compile(
    rb"\n[\x80-\xff]{0,9}[\0-\x7f](?:\x08[\x80-\xff]{0,9}[\0-\x7f])?\x12.(?:/host:|/device:|Task Env|Host)",
    re.DOTALL,
)

READERS = (
    Reader(lambda head: bool(_XSPACE.match(head)), _read_xspace),
    Reader(memory_snapshot.recognises, memory_snapshot.read),
    Reader(nsight.recognises, nsight.read),
    Reader(chrome.recognises, chrome.read),
)

_GIVE_THE_TRACE = "Give the trace from export_chrome_trace() instead, or record one with tracelamp run."
_OTHER_FILES = (
    (
        rb'\s*\{\s*"schema"\s*:.*"nodes"\s*:',
        f"it is a PyTorch execution trace, an operator graph with no timings. {_GIVE_THE_TRACE}",
    ),
    (
        rb"\s*\[\s*\[\s*-?\d",
        f"it looks like a memory timeline from export_memory_timeline(), with no operators. {_GIVE_THE_TRACE}",
    ),
    (
        rb"\s*-{10}.*Self CPU",
        f"it is a text table printed by torch's key_averages(), not a trace. {_GIVE_THE_TRACE}",
    ),
    (
        rb"\x80[\x02-\x05]",
        f"it is a pickle, but no memory snapshot, and is never loaded. {_GIVE_THE_TRACE}",
    ),
    (rb"PK\x03\x04|.{257}ustar", "it is an archive. Unpack it and give the folder."),
    (rb"BZh\d|\xfd7zXZ", "it is compressed with bzip2 or xz. Unpack it, or use gzip or zstd."),
    (rb"version https://git-lfs", "it is a Git LFS pointer. Fetch the real file with git lfs pull."),
    (rb"\s*<(!doctype|html|\?xml|svg)", "it is a web page or an image, not a trace. Give the trace itself."),
)
_NSIGHT_REPORT = re.compile(rb"NVIDIA [\w ]*(Profiler|Nsight)[\w ]* Report")
# An empty file with such a name is a trace that was never written, which is a loss.
_TRACE_NAME = re.compile(r"(trace|rank|worker).*\.json|\.json\.(gz|zst)$|\.sqlite$|\.xplane\.pb")


def read_file(path: Path, progress: Progress | None = None, working_folder: str = "") -> list[TraceBuilder]:
    """Errors complete the sentence "Cannot read PATH: …"."""
    try:
        with path.open("rb") as file:
            stream = Stream(path, file, progress, working_folder)
            _refuse_known_others(stream)
            for reader in READERS:
                if reader.recognises(stream.head):
                    return reader.read(stream)
    except OSError as error:
        raise InputError(f"{error.strerror or error}. Check the path and its permissions.") from error
    if path.name.endswith((".xplane.pb", ".xplane.pb.gz")):
        raise InputError("it does not begin as an XSpace does, so it is cut off or damaged. Copy it again.")
    raise NotATraceError(
        "it is not in a known format. tracelamp reads its own run folders, Chrome-style JSON traces, XSpace files, "
        "Nsight Systems SQLite exports and torch's memory snapshots, plain or compressed with gzip or zstd."
    )


def _refuse_known_others(stream: Stream) -> None:
    path, head = stream.path, stream.head
    if not head:
        kind = InputError if stream.damage or _TRACE_NAME.search(path.name) else NotATraceError
        raise kind(
            f"{stream.damage or 'it is empty'}. The job may have died before writing it: record again."
        )
    if _NSIGHT_REPORT.match(head) or (path.suffix in (".nsys-rep", ".qdrep") and not nsight.recognises(head)):
        raise NotATraceError(
            "it is an Nsight Systems report, in a closed format. Convert it with: "
            f"nsys export --type sqlite {shlex.quote(str(path))}"
        )
    if path.name.endswith(".xplane.riegeli"):
        raise NotATraceError("it is an XSpace in a Riegeli container. Have XLA write an .xplane.pb instead.")
    for pattern, explanation in (
        () if _XSPACE.match(head) or memory_snapshot.recognises(head) else _OTHER_FILES
    ):
        if re.match(pattern, head, re.DOTALL | re.IGNORECASE) and b'"traceEvents"' not in head[:256]:
            raise NotATraceError(explanation)
