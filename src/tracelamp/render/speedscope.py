"""speedscope's JSON."""

from typing import Any, BinaryIO

import msgspec

from tracelamp._version import __version__
from tracelamp.analysis.flame import Flame
from tracelamp.common.text import metric_name
from tracelamp.render.names import frame_label


def write(out: BinaryIO, flame: Flame) -> None:
    samples, weights = [], []
    for node, frames in flame.stacks():
        samples.append(list(frames))
        weights.append(flame.self_ns[node])
    described: list[dict[str, Any]] = [
        {"name": frame_label(frame), **({"file": frame.path, "line": frame.line} if frame.path else {})}
        for frame in flame.frames
    ]
    profile = {
        "type": "sampled",
        "name": metric_name(flame.metric),
        "unit": "bytes" if flame.metric == "memory" else "nanoseconds",
        "startValue": 0,
        "endValue": flame.total_ns,
        "samples": samples,
        "weights": weights,
    }
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": f"tracelamp@{__version__}",
        "shared": {"frames": described},
        "profiles": [profile],
    }
    out.write(msgspec.json.encode(document))
