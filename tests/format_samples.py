"""Small files in formats of which we have no whole real one, built from their writers' published layouts."""

import json
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

RECORDED = Path(__file__).parent / "recorded"
GEMM = "Cijk_Alik_Bljk_BBS_BH_MT128x128x64"


def database(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def rocprofv3_json():
    """The same job as `ROCPD`: a range launches a kernel of 700 ns and a copy of 50, and a sync waits."""

    def record(kind, operation, number, start, end, **more):
        times = {
            "start_timestamp": start,
            "end_timestamp": end,
            "correlation_id": {"internal": number, "external": 0},
        }
        return {"size": 56, "kind": kind, "operation": operation, "thread_id": 9, **times, **more}

    sizes = {"workgroup_size": {"x": 256, "y": 1, "z": 1}, "grid_size": {"x": 1024, "y": 2, "z": 1}}
    dispatch = {"agent_id": {"handle": 31}, "queue_id": {"handle": 2}, "kernel_id": 8, **sizes}
    gpu = {"type": 2, "logical_node_type_id": 0, "product_name": "AMD Instinct MI300X", "cu_count": 304}
    ends = {"src_agent_id": {"handle": 30}, "dst_agent_id": {"handle": 31}, "bytes": 4096}
    domains = {
        "HIP_RUNTIME_API": ["hipExtModuleLaunchKernel", "hipMemcpyAsync", "hipDeviceSynchronize"],
        "MARKER_CORE_API": ["roctxMarkA", "roctxRangePushA"],
        "MEMORY_COPY": ["MEMORY_COPY_NONE", "MEMORY_COPY_HOST_TO_DEVICE"],
        "KERNEL_DISPATCH": ["NONE", "ENQUEUE", "COMPLETE"],
    }
    process = {
        "metadata": {"node": {"hostname": "node0"}, "pid": 9, "command": ["python", "--token=secret"]},
        "agents": [{"id": {"handle": 30}, "type": 1}, {"id": {"handle": 31}, **gpu}],
        "strings": {
            "buffer_records": [{"kind": kind, "operations": names} for kind, names in domains.items()],
            "marker_api": [{"key": 1, "value": "attention é"}],
        },
        "kernel_symbols": [{"kernel_id": 8, "formatted_kernel_name": GEMM}],
        "buffer_records": {
            "hip_api": [
                record(0, 0, 2, 1010, 1020),
                record(0, 1, 3, 1030, 1040),
                record(0, 2, 4, 1200, 1900),
            ],
            "marker_api": [record(1, 1, 1, 1000, 1100)],
            "kernel_dispatch": [record(3, 2, 2, 1050, 1750, dispatch_info=dispatch, stream_id={"handle": 1})],
            "memory_copy": [record(2, 1, 3, 1760, 1810, stream_id={"handle": 1}, **ends)],
        },
    }
    return json.dumps({"rocprofiler-sdk-tool": [process]}).encode()


# The tables and views of rocpd's published schema, with the columns that join them and those that we read.
ROCPD = f"""
    CREATE TABLE rocpd_string (id INTEGER PRIMARY KEY, guid DEFAULT 'g', string);
    CREATE TABLE rocpd_info_agent_g (id INTEGER PRIMARY KEY, type, absolute_index, type_index, product_name, extdata);
    CREATE TABLE rocpd_info_kernel_symbol (id INTEGER PRIMARY KEY, display_name);
    CREATE TABLE rocpd_event (id INTEGER PRIMARY KEY, category_id, stack_id, correlation_id, extdata DEFAULT '{{}}');
    CREATE TABLE rocpd_region (guid DEFAULT 'g', pid, tid, start, "end", name_id, event_id);
    CREATE TABLE rocpd_kernel_dispatch (guid DEFAULT 'g', pid, agent_id, kernel_id, queue_id, stream_id, start, "end",
        workgroup_size_x, grid_size_x, grid_size_y, event_id);
    CREATE TABLE rocpd_memory_copy (guid DEFAULT 'g', pid, start, "end", name_id, src_agent_id, dst_agent_id, size,
        stream_id, event_id);
    CREATE VIEW rocpd_info_agent AS SELECT * FROM rocpd_info_agent_g;
    CREATE VIEW processes AS SELECT 'g' AS guid, 9 AS pid, 'node0' AS hostname;
    CREATE VIEW regions AS SELECT r.*, c.string AS category, n.string AS name, stack_id, correlation_id AS corr_id, extdata
        FROM rocpd_region r JOIN rocpd_event e ON e.id = event_id JOIN rocpd_string n ON n.id = name_id
        JOIN rocpd_string c ON c.id = category_id;
    CREATE VIEW kernels AS SELECT k.*, display_name AS name, absolute_index AS agent_abs_index, stack_id,
        correlation_id AS corr_id, grid_size_x AS grid_x, grid_size_y AS grid_y, 1 AS grid_z,
        workgroup_size_x AS workgroup_x, 1 AS workgroup_y, 1 AS workgroup_z, 0 AS lds_size
        FROM rocpd_kernel_dispatch k JOIN rocpd_event e ON e.id = event_id JOIN rocpd_info_agent a ON a.id = agent_id
        JOIN rocpd_info_kernel_symbol s ON s.id = kernel_id;
    CREATE VIEW memory_copies AS SELECT m.*, string AS name, stack_id, a.type AS src_agent_type,
        a.absolute_index AS src_agent_abs_index, b.absolute_index AS dst_agent_abs_index
        FROM rocpd_memory_copy m JOIN rocpd_event e ON e.id = event_id JOIN rocpd_string n ON n.id = name_id
        JOIN rocpd_info_agent a ON a.id = src_agent_id JOIN rocpd_info_agent b ON b.id = dst_agent_id;

    INSERT INTO rocpd_string (id, string) VALUES (1, 'HIP_RUNTIME_API_EXT'), (2, 'MARKER_CORE_RANGE_API'),
        (3, 'roctxThreadRangeA'), (4, 'hipExtModuleLaunchKernel'), (5, 'hipMemcpyAsync'), (6, 'hipDeviceSynchronize'),
        (7, 'MEMORY_COPY_HOST_TO_DEVICE');
    INSERT INTO rocpd_info_agent_g VALUES (0, 'CPU', 0, 0, 'EPYC', '{{}}'),
        (2, 'GPU', 2, 0, 'AMD Instinct MI300X', '{{"cu_count": 304}}');
    INSERT INTO rocpd_info_kernel_symbol VALUES (8, '{GEMM}');
    INSERT INTO rocpd_event VALUES (1, 2, 1, 0, '{{"message": "attention é"}}'), (2, 1, 2, 0, '{{}}'), (3, 1, 3, 0, '{{}}'),
        (4, 1, 4, 0, '{{}}'), (5, NULL, 2, 0, '{{}}'), (6, NULL, 3, 0, '{{}}');
    INSERT INTO rocpd_region VALUES ('g', 9, 9, 1000, 1100, 3, 1), ('g', 9, 9, 1010, 1020, 4, 2),
        ('g', 9, 9, 1030, 1040, 5, 3), ('g', 9, 9, 1200, 1900, 6, 4);
    INSERT INTO rocpd_kernel_dispatch VALUES ('g', 9, 2, 8, 2, 1, 1050, 1750, 256, 1024, 2, 5);
    INSERT INTO rocpd_memory_copy VALUES ('g', 9, 1760, 1810, 7, 0, 2, 4096, 1, 6);
"""


def tensorflow_timeline(*, single_streams=True):
    """One run on a GPU: 300 µs of a matmul, 500 of its gradient, and a copy of 20."""
    task = "/job:localhost/replica:0/task:0"
    work = [("MatMul", "dense/MatMul", 100, 300), ("MatMul", "gradients/dense/MatMul_grad/MatMul", 400, 500)]
    copy = [("MEMCPYHtoD", "edge_5_x", 70, 20)]
    rows = {
        "Allocators": [],
        f"{task}/device:CPU:0 Compute": [("NoOp", "_SOURCE", 0, 5)],
        f"{task}/device:CPU:0 Tensors": [],
        f"{task}/device:GPU:0 Compute": [
            ("MatMul", node, 10 + 30 * at, 25) for at, (_, node, *_) in enumerate(work)
        ],
        "/device:GPU:0/stream:all Compute": copy + work,
        "/device:GPU:0/memcpy Compute": copy,
        "/host:CPU Compute": [("unknown", "cuLaunchKernel", 12, 9)],
    }
    if single_streams:
        rows |= {"/device:GPU:0/stream:14 Compute": work, "/device:GPU:0/stream:15 Compute": copy}
    events = []
    for pid, (name, spans) in enumerate(rows.items()):
        events.append({"name": "process_name", "ph": "M", "pid": pid, "args": {"name": name}})
        events += [
            {
                "ph": "X",
                "cat": "Op",
                "name": op,
                "pid": pid,
                "tid": 0,
                "ts": 1700000000000000 + ts,
                "dur": dur,
            }
            | {"args": {"name": node, "op": op}}
            for op, node, ts, dur in spans
        ]
    return json.dumps({"traceEvents": events}).encode()


def perfetto_by_its_library(*, compressed=False):
    """As its C++ SDK writes: interned names, a default track and a clock of differences, here in microseconds."""
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
    from perfetto.trace_builder.proto_builder import TraceProtoBuilder

    builder = TraceProtoBuilder()

    def packet(**fields):
        added = builder.add_packet()
        added.MergeFrom(type(added)(trusted_packet_sequence_id=1, **fields))

    own_clock = {"clock_id": 64, "timestamp": 5, "is_incremental": True, "unit_multiplier_ns": 1000}
    packet(
        sequence_flags=1,
        trace_packet_defaults={"timestamp_clock_id": 64, "track_event_defaults": {"track_uuid": 2}},
        clock_snapshot={"clocks": [{"clock_id": 6, "timestamp": 9_000_000}, own_clock]},
    )
    packet(track_descriptor={"uuid": 1, "process": {"pid": 40, "process_name": "python"}})
    packet(track_descriptor={"uuid": 2, "thread": {"pid": 40, "tid": 41, "thread_name": "main"}})
    packet(track_descriptor={"uuid": 3, "name": "COMPUTE AGENT [2] QUEUE [0]"})
    begin, end = {"type": TrackEvent.TYPE_SLICE_BEGIN}, {"type": TrackEvent.TYPE_SLICE_END}
    linked = {"debug_annotations": [{"name": "corr_id", "uint_value": 7}]}
    names = {"event_names": [{"iid": 1, "name": "forward"}]}
    packet(timestamp=10, track_event={**begin, "name_iid": 1}, interned_data=names)
    packet(timestamp=5, track_event={**begin, "name": "hipLaunchKernel", "categories": ["hip_api"], **linked})
    packet(timestamp=2, track_event=end)
    packet(timestamp=13, track_event=end)
    on_gpu = {"track_uuid": 3, "name": GEMM, "categories": ["kernel_dispatch"], **linked}
    packet(timestamp=9_020_000, timestamp_clock_id=6, track_event={**begin, **on_gpu})
    packet(timestamp=9_090_000, timestamp_clock_id=6, track_event={**end, "track_uuid": 3})
    packet(timestamp=1, track_event={"type": TrackEvent.TYPE_COUNTER, "track_uuid": 4, "counter_value": 3})
    data = builder.serialize()
    return (
        Trace(packet=[{"compressed_packets": zlib.compress(data)}]).SerializeToString()
        if compressed
        else data
    )
