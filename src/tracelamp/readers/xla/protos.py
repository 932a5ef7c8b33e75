"""The fields of XSpace and HLO that we read. Names are bytes, since they are not always valid UTF-8."""

from tracelamp.model.protos import messages

xspace = messages(
    "xspace",
    Line="1 id:int64, 2 name:bytes, 3 timestamp_ns:int64, 4 events:bytes*",
    Stat="1 key:int64, 2 real:double, 3 unsigned:uint64, 4 signed:int64, 5 text:bytes, 6 data:bytes, 7 reference:uint64",
    EventKind="2 name:bytes, 4 display_name:bytes, 5 stats:Stat*",
    EventKindEntry="1 key:int64, 2 value:EventKind",
    StatKind="2 name:bytes",
    StatKindEntry="1 key:int64, 2 value:StatKind",
)

hlo = messages(
    "hlo",
    Proto="1 module:Module",
    Module="1 name:bytes, 3 computations:Computation*, 17 frames:FrameIndex",
    Computation="2 instructions:Instruction*, 5 id:int64, 6 root:int64",
    Instruction="1 name:bytes, 2 opcode:bytes, 3 shape:Shape, 7 metadata:Metadata, 35 id:int64, "
    "36 operands:int64**, 38 called:int64**",
    Shape="2 element_type:int32, 3 dimensions:int64**, 4 parts:Shape*",
    Metadata="1 op_type:bytes, 2 op_name:bytes, 3 file:bytes, 4 line:int32, 15 frame:int32",
    FrameIndex="1 files:bytes*, 2 functions:bytes*, 3 locations:Location*, 4 frames:Frame*",
    Location="1 file:int32, 2 function:int32, 3 line:int32",
    Frame="1 location:int32, 2 parent:int32",
)


def text(data: bytes | memoryview) -> str:
    return str(data, errors="replace")
