"""Fuzzes the JSON repair path with atheris: python scripts/fuzz_repair.py -max_total_time=300

Any input must give a report or one of our errors, and the same spans whatever the chunk size.
"""

import io
import json
import sys
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tracelamp.readers.chrome"]):
    from tracelamp import measures, model
    from tracelamp.analysis.report import report
    from tracelamp.analysis.view import View
    from tracelamp.attribution.attribute import attribute
    from tracelamp.common.errors import TracelampError
    from tracelamp.loading.windows import Recording, Window
    from tracelamp.readers.chrome import document, reader
    from tracelamp.readers.streams import Stream

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import support

EXTRAS = [
    {
        "ph": "B",
        "name": "b",
        "ts": "1.5",
        "pid": 2,
        "tid": 1,
        "args": {"Call stack": "a.py(1): f", "x": [{}, {}]},
    },
    {"ph": "E", "ts": 9, "pid": 2, "tid": 1},
    {"ph": "s", "cat": "fwdbwd", "id": 1, "ts": 1005, "pid": 1, "tid": 1},
    {"ph": "f", "cat": "fwdbwd", "id": 1, "ts": 1040, "pid": 1, "tid": 1},
    {"ph": "M", "name": "thread_name", "pid": 1, "tid": 1, "args": {"name": "main"}},
]
HEALTHY = support.document(support.gpu_steps(1) + EXTRAS, distributedInfo={"rank": 1})


def read(data, chunk_bytes):
    document.CHUNK_BYTES = chunk_bytes
    try:
        builders = reader.read(Stream(Path(__file__), io.BytesIO(data)))
    except TracelampError:
        return None
    traces = [attribute(builder.finish()) for builder in builders]
    for attributed in traces:
        model.validate(attributed)
    windows = [Window(**vars(measures.summary(at, measures.measured(at))), read_spans=None) for at in traces]
    summary = report(View(Recording(windows, [])))
    return summary.total_ns, [len(at.trace.spans) for at in traces], {at.code for at in summary.findings}


def one_input(data):
    """The input is a list of edits to a healthy trace, so that most of it stays readable."""
    edits, text = atheris.FuzzedDataProvider(data), HEALTHY
    while edits.remaining_bytes():
        at, removed = edits.ConsumeIntInRange(0, len(text)), edits.ConsumeIntInRange(0, 12)
        text = text[:at] + edits.ConsumeBytes(edits.ConsumeIntInRange(0, 12)) + text[at + removed :]
    whole, chunked = read(text, 1 << 20), read(text, 150)
    try:
        json.loads(text)
    except ValueError:
        # Damage may be mended differently near a chunk's edge, but never silently in one case only.
        lossy = [result is None or result[2] & {"truncated", "events-dropped"} for result in (whole, chunked)]
        assert whole == chunked or all(lossy), (text, whole, chunked)
    else:
        assert whole == chunked, (text, whole, chunked)


warnings.simplefilter("error")
atheris.Setup(sys.argv, one_input)
atheris.Fuzz()
