"""Says what a file is when it is not a trace that we read, and what to give instead."""

import re
import shlex
from pathlib import Path

from tracelamp.common.errors import InputError, NotATraceError
from tracelamp.readers.streams import Stream

RPD = (
    "it is an .rpd file from rocmProfileData, whose tables tracelamp does not read. Record with "
    "rocprofv3 --runtime-trace or torch.profiler, and give that file."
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
    (
        rb'\s*\{.*("\$schema"\s*:\s*"[^"]*speedscope|"shared"\s*:\s*\{\s*"frames"|"type"\s*:\s*"(sampled|evented)")',
        "it is a speedscope profile, which has stacks and no operators or kernels. Open it in speedscope. "
        "For lines with their kernels, record with tracelamp run.",
    ),
    (
        rb'\s*\[\s*\{\s*"(children|frame|metrics)"\s*:',
        "it is a call tree from Triton's Proton, with totals and no timeline. Read it with proton-viewer, or record "
        'with proton.start(data="trace") or tracelamp run.',
    ),
    (
        rb'"?(Kind|Domain)"?,[^\n]*Start_Timestamp',
        "it is a CSV file from rocprofv3. Record with --output-format json or rocpd, and give that file.",
    ),
    (
        rb'\s*(```|//|/\*|#)[^\n]*\n\s*(\{\s*"|\[\s*\{)',
        "it is JSON after a comment or a code fence. Remove all that is around the JSON.",
    ),
    (
        rb"PK\x03\x04|.{257}ustar",
        "it is an archive. Give its own path if it is a zip or tar file, or unpack it and give the folder.",
    ),
    (rb"BZh\d|\xfd7zXZ", "it is compressed with bzip2 or xz. Unpack it, or use gzip or zstd."),
    (rb"\s*<(!doctype|html|\?xml|svg)", "it is a web page or an image, not a trace. Give the trace itself."),
)
_CHROME = re.compile(rb'\s*\{.{0,256}"traceEvents"', re.DOTALL)
_NSIGHT_REPORT = re.compile(rb"NVIDIA [\w ]*(Profiler|Nsight)[\w ]* Report")
# An empty file with such a name is a trace that was never written, which is a loss.
_TRACE_NAME = re.compile(
    r"(trace|rank|worker).*\.json|\.json\.(gz|zst)$|\.(sqlite|pftrace)$|_results\.(db|json)$|\.xplane\.pb"
)
# A pointer's content says nothing of the file that it stands for.
_MAY_BE_A_TRACE = re.compile(
    rf"{_TRACE_NAME.pattern}|(?<!tokenizer)(?<!vocab)(?<!index)\.json$|\.(perfetto-trace|rocpd|nsys-rep)$|trace.*\.(gz|zst|zip|tgz)$|"
    r"snapshot.*\.(pickle|pkl)$"
)
_POINTERS = (
    (b"version https://git-lfs", "it is a Git LFS pointer. Fetch the real file with git lfs pull."),
    (b"/annex/objects/", "it is a git-annex pointer. Fetch the real file with git annex get."),
)


def is_named_as_a_trace(path: Path) -> bool:
    return bool(_TRACE_NAME.search(path.name))


def refuse_by_name(stream: Stream) -> None:
    """For empty files, and formats whose first bytes say little."""
    path, head = stream.path, stream.head
    if not head:
        kind = InputError if stream.damage or is_named_as_a_trace(path) else NotATraceError
        raise kind(
            f"{stream.damage or 'it is empty'}. The job may have died before writing it: record again."
        )
    if pointer := next((said for start, said in _POINTERS if head.startswith(start)), None):
        raise (InputError if _MAY_BE_A_TRACE.search(path.name) else NotATraceError)(pointer)
    is_sqlite = head.startswith(b"SQLite")
    if _NSIGHT_REPORT.match(head) or (path.suffix in (".nsys-rep", ".qdrep") and not is_sqlite):
        raise NotATraceError(
            "it is an Nsight Systems report, in a closed format. Convert it with: "
            f"nsys export --type sqlite {shlex.quote(str(path))}"
        )
    if head.startswith(b"NVR\0") or path.suffix in (".ncu-rep", ".ncu-repz"):
        raise NotATraceError(
            "it is an Nsight Compute report, with counters for single kernels and no timeline. Open it with ncu-ui. "
            "To find which kernels matter, record with tracelamp run or nsys profile."
        )
    if path.name.endswith(".xplane.riegeli"):
        raise NotATraceError("it is an XSpace in a Riegeli container. Have XLA write an .xplane.pb instead.")
    if path.suffix == ".rpd" and not is_sqlite:
        raise NotATraceError(RPD)


def refuse_by_content(head: bytes) -> None:
    for pattern, explanation in () if _CHROME.match(head) else _OTHER_FILES:
        if re.match(pattern, head, re.DOTALL | re.IGNORECASE):
            raise NotATraceError(explanation)
