"""A built GPU XSpace, for what the recorded ones lack: a memset, a command buffer and an unsigned id."""

from support import findings, times, write

import tracelamp
from tracelamp.model.protos import messages
from tracelamp.readers.xla.protos import hlo

PROGRAM_ID = 2**63 + 5
built = messages(
    "built",
    Space="1 planes:Plane*",
    Plane="2 name:string, 3 lines:Line*, 4 kinds:Entry*, 5 stat_names:Entry*, 6 stats:Stat*",
    Entry="1 key:int64, 2 value:Kind",
    Kind="2 name:string, 5 stats:Stat*",
    Line="2 name:string, 4 events:Event*",
    Event="1 kind:int64, 2 offset_ps:int64, 3 duration_ps:int64, 4 stats:Stat*",
    Stat="1 key:int64, 3 unsigned:uint64, 5 text:string, 6 data:bytes",
)


def instruction(number, name, opcode, line=0, **more):
    metadata = {"op_name": f"jit(f)/{opcode}".encode(), "file": b"net.py", "line": line} if line else {}
    described = {"name": name.encode(), "opcode": opcode.encode(), "shape": {"dimensions": [64]}}
    return {"id": number, **described, "metadata": metadata, **more}


def gpu_run(tmp_path, thunks, dropped=0):
    fused = [instruction(1, "e", "exponential", 7), instruction(2, "r", "reduce", 8, operands=[1])]
    entry = [
        instruction(3, "zeros", "broadcast"),
        instruction(4, "reduce_fusion.1", "fusion", 8, operands=[3], called=[1]),
        instruction(5, "copy.2", "copy", operands=[4]),
    ]
    program = hlo.Proto(
        module={"computations": [{"id": 1, "instructions": fused}, {"id": 2, "instructions": entry}]}
    )
    stored = {"name": f"jit_f({PROGRAM_ID})", "stats": [{"key": 1, "data": program.SerializeToString()}]}
    events = [
        {
            "kind": at + 1,
            "offset_ps": at * 10**7,
            "duration_ps": (at + 1) * 10**6,
            "stats": [{"key": 1, "text": hlo_op}, {"key": 2, "unsigned": PROGRAM_ID}],
        }
        for at, (_, hlo_op) in enumerate(thunks)
    ]

    def entries(*names):
        return [{"key": key, "value": {"name": name}} for key, name in enumerate(names, 1)]

    planes = [
        {
            "name": "/host:metadata",
            "kinds": [{"key": 1, "value": stored}],
            "stat_names": entries("Hlo Proto"),
        },
        {
            "name": "/device:GPU:0",
            "lines": [{"name": "Stream #1", "events": events}, {"name": "XLA Ops", "events": events}],
            "kinds": entries(*(name for name, _ in thunks)),
            "stat_names": entries("hlo_op", "program_id", "dropped_traces"),
            "stats": [{"key": 3, "unsigned": dropped}],
        },
    ]
    return tracelamp.load(write(tmp_path, built.Space(planes=planes).SerializeToString()))


def test_an_initialiser_and_a_copy_get_the_owner_of_the_fusion_that_they_serve(tmp_path):
    run = gpu_run(
        tmp_path, [("Memset 0", "zeros"), ("reduce_fusion_1", "reduce_fusion.1"), ("MemcpyD2D", "copy.2")]
    )
    assert times(run, "program,kernel,line,op,link") == {
        ("jit_f", "Memset 0", "net.py:7", "exponential", "inferred"): 1000,
        ("jit_f", "reduce_fusion_1", "net.py:7", "exponential", "direct"): 2000,
        ("jit_f", "MemcpyD2D", "net.py:7", "exponential", "inferred"): 3000,
    }
    assert run.sql("SELECT op, line FROM fusions").rows() == [
        ("exponential", "net.py:7"),
        ("reduce", "net.py:8"),
    ]


def test_inside_a_command_buffer_only_fusions_can_be_recognised(tmp_path):
    run = gpu_run(tmp_path, [("gemm", "command_buffer"), ("reduce_fusion_1", "command_buffer")])
    assert times(run, "kernel,line") == {("gemm", "[no line]"): 1000, ("reduce_fusion_1", "net.py:7"): 2000}
    assert findings(run) == {"command-buffers": 1}


def test_inferred_owners_and_programs_without_lines_are_findings(tmp_path):
    assert "owners-inferred" in findings(gpu_run(tmp_path, [("Memset 0", "zeros")]), "info")
    assert "owners-inferred" not in findings(
        gpu_run(tmp_path, [("reduce_fusion_1", "reduce_fusion.1")]), "info"
    )
    assert findings(gpu_run(tmp_path, [("other_fusion", "other_fusion")]))["no-hlo-metadata"] == 1


def test_dropped_traces_are_an_error(tmp_path):
    assert findings(gpu_run(tmp_path, [("k", "copy.2")], dropped=3), "error") == {"event-cap": 1}
