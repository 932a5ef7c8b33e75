"""Fuzzes one reader with atheris: python scripts/fuzz_readers.py FORMAT -max_total_time=300

Any input must give a report or one of our errors. The formats are rocprofv3, rocpd, perfetto and tensorflow.
"""

import os
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tracelamp.readers"]):
    import tracelamp.readers.perfetto.reader
    import tracelamp.readers.registry

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import format_samples as samples
import support

os.environ.update(TRACELAMP_CACHE="off", TRACELAMP_DEBUG="")
FOLDER = Path(tempfile.mkdtemp())
HEALTHY = {
    "rocprofv3": lambda: [samples.rocprofv3_json()],
    "rocpd": lambda: [
        samples.database(FOLDER / "db", f"PRAGMA page_size = 512; {samples.ROCPD}").read_bytes()
    ],
    "tensorflow": lambda: [samples.tensorflow_timeline()],
    "perfetto": lambda: [
        samples.perfetto_by_its_library(),
        support.load(FOLDER, support.gpu_steps()).export(FOLDER / "a.pftrace").read_bytes(),
    ],
}[sys.argv.pop(1)]()


def one_input(data):
    """The input is a list of edits to a healthy file. Most keep its length, so that its parts stay in place."""
    edits = atheris.FuzzedDataProvider(data)
    text = edits.PickValueInList(HEALTHY)
    while edits.remaining_bytes():
        at, size = edits.ConsumeIntInRange(0, len(text)), edits.ConsumeIntInRange(1, 8)
        removed = size if edits.ConsumeIntInRange(0, 3) else edits.ConsumeIntInRange(0, 12)
        added = edits.ConsumeBytes(size)
        if edits.ConsumeBool():
            added = bytes(b"0123456789-"[byte % 11] for byte in added)
        text = text[:at] + added + text[at + removed :]
    try:
        run = tracelamp.load(support.write(FOLDER, text, "input"))
        for window in run._view.windows:
            tracelamp.model.validate(window.open())
        run.report()
    except tracelamp.TracelampError:
        pass


warnings.simplefilter("error")
atheris.Setup(sys.argv, one_input)
atheris.Fuzz()
