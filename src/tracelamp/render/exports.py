"""The export formats, and writing any result to a file whole or not at all."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tracelamp.analysis.flame import Flame, flame
from tracelamp.analysis.report import Report
from tracelamp.analysis.view import View
from tracelamp.common.errors import NothingToShowError, OutputError, UsageError
from tracelamp.common.findings import Finding
from tracelamp.common.runfolder import appearing_whole
from tracelamp.model.work import Metric


@dataclass
class _Job:
    view: View
    metric: Metric
    all_frames: bool
    findings: list[Finding] = field(default_factory=list)

    def flame(self, *, spelled_out: bool = True) -> Flame:
        tree = flame(self.view, self.metric, all_frames=self.all_frames)
        if not tree.total_ns:
            raise NothingToShowError(
                f"All {self.metric} events have zero length, so there is nothing to draw."
            )
        if spelled_out:
            tree, cut_at = tree.within_size()
            self.findings += [Finding("stacks-cut", 1, f"at {cut_at:,} frames")] if cut_at else []
        return tree


# Each imports its own writer: some take longer to import than a cached report takes to run.
def _svg(out: BinaryIO, job: _Job) -> None:
    from tracelamp.render.svg import svg

    out.write(svg(job.flame(spelled_out=False), job.findings).encode())


def _folded(out: BinaryIO, job: _Job) -> None:
    from tracelamp.render import folded

    folded.write(out, job.flame())


def _speedscope(out: BinaryIO, job: _Job) -> None:
    from tracelamp.render import speedscope

    speedscope.write(out, job.flame())


def _pprof(out: BinaryIO, job: _Job) -> None:
    from tracelamp.render import pprof

    pprof.write(out, job.flame(), job.findings)


def _perfetto(out: BinaryIO, job: _Job) -> None:
    from tracelamp.render import perfetto

    perfetto.write(out, job.view, with_path=job.metric == "critical")


def _chrome(out: BinaryIO, job: _Job) -> None:
    from isal.igzip import IGzipFile

    from tracelamp.render import chrome

    with IGzipFile("", "wb", 2, out) as packed, io.BufferedWriter(packed) as buffered:  # type: ignore
        chrome.write(buffered, job.view)


def _parquet(out: BinaryIO, job: _Job) -> None:
    from tracelamp.analysis import tables

    tables.spans(job.view).write_parquet(out)


class Format(NamedTuple):
    suffix: str
    write: Callable[[BinaryIO, _Job], None]


FORMATS = {
    "svg": Format(".svg", _svg),
    "folded": Format(".folded", _folded),
    "speedscope": Format(".speedscope.json", _speedscope),
    "pprof": Format(".pb.gz", _pprof),
    "perfetto": Format(".pftrace", _perfetto),
    "chrome": Format(".trace.json.gz", _chrome),
    "parquet": Format(".parquet", _parquet),
}


def choose_format(path: Path, asked: str | None) -> str:
    wanted = path.name.lower() if asked is None else f".{asked.lower().lstrip('.')}"
    for name, known in FORMATS.items():
        if wanted.endswith(known.suffix) or (asked is not None and wanted == f".{name}"):
            return name
    choices = ", ".join(f"{name} ({known.suffix})" for name, known in FORMATS.items())
    problem = (
        f"Cannot tell the format from the name {path.name!r}"
        if asked is None
        else f"There is no format {asked!r}"
    )
    raise UsageError(f"{problem}. Use a suffix or --format from: {choices}.")


def export(
    view: View, path: Path, format_name: str, metric: str | None, *, all_frames: bool
) -> list[Finding]:
    """Returns the findings that go with the file."""
    job = _Job(view, view.metric(metric), all_frames, list(view.findings))
    if job.metric == "wall" and format_name in ("perfetto", "chrome", "parquet"):
        raise UsageError("Wall time has stacks and no spans. Export it as svg, folded, speedscope or pprof.")
    with writing(path, view) as out:
        FORMATS[format_name].write(out, job)
    return job.findings


def write_page(view: View, path: Path, summary: Report) -> None:
    from tracelamp.render.page.document import page

    view.require_something()
    with writing(path, view) as out:
        out.write(page(view, summary).encode())


@contextmanager
def writing(path: Path, *inputs: View) -> Iterator[BinaryIO]:
    try:
        if path.is_dir():
            raise OutputError(f"{path} is a folder. Give a file name.")
        if path.exists() and not path.is_file():  # Such as /dev/stdout, which a rename would replace.
            with path.open("wb") as out:
                yield out
            return
        path = path.resolve()
        for window in (window for view in inputs for window in view.recording.windows):
            if Path(window.source).resolve() == (path.parent if window.process.is_ours else path):
                raise OutputError(f"{path} is part of the input. Give another file name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with appearing_whole(path) as partial, partial.open("xb") as out:
            yield out
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from error
