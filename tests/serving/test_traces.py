"""Stages and graph replays in servers' own traces."""

import gzip
import json
import shutil

import pytest
from servers import labels, stage_counts
from support import event, findings, frame, kernel, launch, load, op, times, write

import tracelamp


def mark(name, ts, dur=50, **where):
    return event("user_annotation", name, ts, dur, **where)


@pytest.mark.parametrize(
    ("folder", "label"),
    [
        ("sglang-qwen3-8b-decode", ("decode", 32, 32)),
        ("sglang-qwen3-8b-prefilldecode", ("prefill", 15, 15360)),
        ("vllm-decode-full-graph", ("decode", 32, 32)),
        ("vllm-prefilldecode-piecewise", ("mixed", 46, 8192)),
    ],
)
def test_real_stages_come_from_annotations_not_names(traces, folder, label):
    run = tracelamp.load(traces / "serving" / folder)
    assert labels(run) == [label]
    assert len(run.report()["ranks"]) == 1


def test_the_table_of_a_real_vllm_trace(traces):
    run = tracelamp.load(traces / "serving/vllm-nvidia-native")
    assert stage_counts(run) == {"prefill": 1, "mixed": 1, "decode": 15}
    report = run.report()
    rows = {(row["stage"], row["batch_size"]): row for row in report["stages"]}
    assert sum(row["time_ns"] for row in rows.values()) == report["total_ns"]
    assert ("[no step]", None) not in rows, "sampling is in its step"
    assert rows["decode", 4]["tokens_per_second"] == pytest.approx(
        4e9 / rows["decode", 4]["p50_ns"], rel=0.05
    )
    assert findings(run)["graph-capture-missing"] == 65


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("step[EXTEND toks=8 forward_id=3 bs=2]", ("prefill", 2, 8)),
        ("step[MIXED bs=3]", ("mixed", 3, None)),
        ("step[TARGET_VERIFY bs=2]", ("decode", 2, None)),
        ("step[VERIFY bs=2 g_sq=8]", ("decode", 2, None)),
        ("step[DRAFT bs=2]", ("draft", 2, None)),
        ("step[DRAFT_EXTEND_V2 bs=2]", ("draft", 2, None)),
        ("step[IDLE bs=0]", ("idle", 0, None)),
        ("execute_new_1_cached_1", ("mixed", 2, None)),
        ("execute_context_2(30)_generation_0(0)", ("prefill", 2, 30)),
        ("execute_context_0(0)_generation_3(12)", ("decode", 3, 12)),
    ],
)
def test_spellings(tmp_path, name, label):
    assert labels(load(tmp_path, [mark(name, 0), op("aten::mm", 1, 5)])) == [label]


def test_the_table_follows_a_device_that_lags_the_host(tmp_path):
    events = []
    for number in range(3):  # Launched every 20 µs. Each kernel takes 80 µs of every 100.
        at = 20 * number
        events += [
            mark("step[DECODE bs=4]", at, 20),
            op("aten::mm", at + 1, 9),
            launch(number, at + 2),
            kernel("gemm", number, 20 + 100 * number, 80),
        ]
    (row,) = load(tmp_path, events).report()["stages"]
    assert (row["steps"], row["p50_ns"], row["p99_ns"], row["host_gap_ns"]) == (3, 100_000, 100_000, 20_000)
    assert (row["tokens_per_second"], row["device_busy_share"]) == (pytest.approx(40_000), 0.8)


def test_merged_files_and_front_ends_are_not_ranks(tmp_path):
    everything = []
    for rank in range(2):
        for suffix, at in (("EXTEND", 0), ("DECODE", 1000)):
            # The file's name is wrong about the first of its steps.
            events = [
                mark("step[DECODE bs=1]", at, pid=rank),
                mark(f"step[{suffix} bs=1]", at + 60, pid=rank),
                op("aten::mm", at + 1, 5, rank),
            ]
            write(
                tmp_path,
                events,
                f"7-TP-{rank}-{suffix}.trace.json.gz",
                distributedInfo={"rank": rank, "world_size": 2},
            )
            everything += events
    write(tmp_path, everything, "merged-7.trace.json.gz")
    write(
        tmp_path,
        [frame("api.py(3): serve", 0, 900, pid=9), op("aten::empty", 5, 1, 9)],
        "host_9.async_llm.1.pt.trace.json",
    )
    run = tracelamp.load(tmp_path)
    ranks = run.report()["ranks"]
    assert [[(step["step"], step["stage"]) for step in rank["steps"]] for rank in ranks] == [
        list(enumerate(["decode", "prefill", "decode", "decode"]))
    ] * 2
    assert times(run, "op")["aten::mm"] == 20_000
    assert {"not-a-rank": 1, "file-skipped": 1}.items() <= findings(run, "info").items()


@pytest.mark.parametrize("folder", ["sglang-qwen3-8b-decode", "vllm-decode-full-graph"])
def test_real_replays_get_ops_modules_and_lines(traces, folder):
    run = tracelamp.load(traces / "serving" / folder)
    replayed = run.sql(
        "SELECT k.op, k.module, k.line, k.duration_ns AS ns FROM spans k JOIN spans l ON k.parent = l.id "
        "WHERE l.name LIKE '%GraphLaunch' AND k.kind = 'kernel'"
    )
    for key in ("op", "module", "line"):
        assert replayed.filter(~replayed[key].str.starts_with("["))["ns"].sum() >= 0.99 * replayed["ns"].sum()
    alone = tracelamp.load(next((traces / "serving" / folder).glob("*.gz")))
    assert run.report()["total_ns"] == alone.report()["total_ns"]
    assert findings(run) == {}
    assert findings(alone)["graph-capture-missing"] == 1
    gemms = {op for (op, name) in times(run, "op,kernel") if name.startswith("Cijk")}
    assert gemms <= {"aten::mm", "aten::addmm"}


def test_a_real_capture_that_does_not_match_is_refused(traces, tmp_path):
    folder = traces / "serving/sglang-qwen3-8b-decode"
    other = tracelamp.load(
        folder / "sglang_Qwen3-8B_decode.json.gz", traces / "serving/vllm-decode-full-graph/capture_traces"
    )
    content = json.loads(gzip.decompress((folder / "sglang_Qwen3-8B_decode.json.gz").read_bytes()))
    [at for at in content["traceEvents"] if at.get("cat") == "kernel"][100]["name"] = "another_kernel"
    write(tmp_path, json.dumps(content).encode())
    shutil.copytree(folder / "capture_traces", tmp_path / "capture_traces")
    for run in (other, tracelamp.load(tmp_path)):
        assert findings(run)["graph-capture-mismatch"] == 1
        assert run.report()["coverage"]["op"] < 0.1


def test_cuda_captures_name_no_kernels_and_are_chosen_by_batch_size(tmp_path):
    captures = []
    for at, size in ((0, 8), (100, 4), (200, 2)):
        calls = ["cudaStreamBeginCapture", "cudaLaunchKernel", "cudaMemsetAsync", "cudaStreamEndCapture"]
        captures += [launch(at + number, at + 10 * number + 12, name) for number, name in enumerate(calls)]
        captures += [
            mark(f"capture_{size}_DECODE", at, 90),
            op("aten::mm", at + 20, 8, **{"Input Dims": [[size, 64]]}),
            op("aten::zero_", at + 30, 8),
        ]
    write(tmp_path, captures, "captures.json")
    replay = [
        mark("step[DECODE bs=3]", 5000),
        launch(1, 5001, "cudaGraphLaunch"),
        kernel("gemm", 1, 5010, 7),
        event("gpu_memset", "Memset", 5020, 2, 0, 7, correlation=1),
    ]
    write(tmp_path, replay)
    run = tracelamp.load(tmp_path)
    assert times(run, "op,shape") == {("aten::mm", "[[4, 64]]"): 7000, ("aten::zero_", "[no shape]"): 2000}
    assert findings(run, "info")["graph-matched-by-position"] == 1


def test_the_chrome_export_reads_back_the_same(traces, tmp_path):
    run = tracelamp.load(traces / "serving/vllm-nvidia-native", stage="decode")
    again = tracelamp.load(run.export(tmp_path / "decode.trace.json.gz"))
    assert labels(again) == labels(run)
    assert times(again, "op,module,kernel") == times(run, "op,module,kernel")
