"""Folded stacks, as flamegraph.pl and speedscope read them. Counts are nanoseconds."""

import re
from typing import BinaryIO

from tracelamp.analysis.flame import Flame
from tracelamp.common.text import printable
from tracelamp.render.names import frame_label

# flamegraph.pl takes a name's trailing number for the "before" count of a differential graph.
_TRAILING_NUMBER = re.compile(r"\s(?=\d+\.?\d*$)")


def write(out: BinaryIO, flame: Flame) -> None:
    names = [_safe(frame_label(frame)).encode() for frame in flame.frames]
    for node, frames in flame.stacks():
        out.write(b"%b %d\n" % (b";".join(map(names.__getitem__, frames)), flame.self_ns[node]))


def _safe(name: str) -> str:
    """The format has no escaping."""
    return _TRAILING_NUMBER.sub("_", printable(name).replace(";", ":").strip()) or "(unnamed)"
