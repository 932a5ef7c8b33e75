"""pprof's gzipped protobuf."""

import gzip
from typing import BinaryIO

from tracelamp.analysis.flame import Flame
from tracelamp.common.findings import Finding
from tracelamp.common.text import printable
from tracelamp.model.arrays import Interner
from tracelamp.model.protos import messages
from tracelamp.render.names import frame_label

_pprof = messages(
    "pprof",
    Profile="1 sample_type:ValueType*, 2 sample:Sample*, 4 location:Location*, 5 function:Function*, "
    "6 string_table:string*, 13 comment:int64**",
    ValueType="1 type:int64, 2 unit:int64",
    Sample="1 location_id:uint64**, 2 value:int64**",
    Location="1 id:uint64, 4 line:Line*",
    Line="1 function_id:uint64, 2 line:int64",
    Function="1 id:uint64, 2 name:int64, 4 filename:int64",
)


def write(out: BinaryIO, flame: Flame, findings: list[Finding]) -> None:
    strings: Interner[str] = Interner({"": 0})
    profile = _pprof.Profile(comment=[strings[printable(str(finding))] for finding in findings])
    profile.sample_type.add(type=strings["calls"], unit=strings["count"])
    profile.sample_type.add(
        type=strings[flame.metric], unit=strings["bytes" if flame.metric == "memory" else "nanoseconds"]
    )
    functions: Interner[tuple[str, str]] = Interner()
    for number, frame in enumerate(flame.frames, 1):
        # pprof merges functions by name alone, and every model's are called `forward`.
        name = f"{frame.name} ({frame.path})" if frame.path else frame_label(frame)
        profile.location.add(id=number).line.add(function_id=functions[name, frame.path] + 1, line=frame.line)
    for number, (name, path) in enumerate(functions, 1):
        profile.function.add(id=number, name=strings[printable(name)], filename=strings[printable(path)])
    for node, frames in flame.stacks():
        leaf_first = [frame + 1 for frame in reversed(frames)]
        profile.sample.add(location_id=leaf_first, value=[flame.count[node], flame.self_ns[node]])
    profile.string_table.extend(strings)
    out.write(gzip.compress(profile.SerializeToString(), 6, mtime=0))
