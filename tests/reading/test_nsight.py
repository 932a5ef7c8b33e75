import gzip

import pytest
from format_samples import database
from support import cli, findings, times

import tracelamp

FIRST, SECOND = (1 << 48 | pid << 24 for pid in (70, 71))
EXPORT = f"""
    CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value);
    INSERT INTO StringIds VALUES (1, 'gemm'), (2, 'cudaLaunchKernel_v7000'), (3, 'attention');
    CREATE TABLE NVTX_EVENTS (start, "end", eventType, text, textId, globalTid);
    INSERT INTO NVTX_EVENTS VALUES
        (0, 50, 59, 'aten::mm, seq = 4, op_id = 9, sizes = [[2, 3], []], input_op_ids = []', NULL, {FIRST + 5}),
        (0, NULL, 59, NULL, 3, {SECOND + 5}), (1, NULL, 34, 'a mark', NULL, {FIRST + 5});
    CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, "end", globalTid, correlationId, nameId);
    INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (10, 20, {FIRST + 5}, 1, 2), (10, 20, {SECOND + 5}, 1, 2);
    CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, "end", deviceId, streamId, correlationId, globalPid, shortName);
    INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (30, 37, 0, 7, 1, {FIRST}, 1), (30, 41, 1, 7, 1, {SECOND}, 1);
"""


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_nvtx_ranges_own_kernels_per_process(tmp_path, compress):
    path = database(tmp_path / "a?b#.bin", EXPORT)
    path.write_bytes(compress(path.read_bytes()))
    run = tracelamp.load(path)
    assert times(run, "rank,op,shape") == {
        ("0", "aten::mm", "[[2, 3], []]"): 7,
        ("1", "attention", "[no shape]"): 11,
    }
    assert findings(run) == {"unfinished-spans": 1}
    assert list(tmp_path.iterdir()) == [path]


def test_what_an_export_holds_beyond_cuda_and_nvtx_is_named(tmp_path):
    more = "CREATE TABLE OSRT_API (start); INSERT INTO OSRT_API VALUES (1), (2); CREATE TABLE GPU_METRICS (value);"
    run = tracelamp.load(database(tmp_path / "a", EXPORT + more))
    (found,) = (at for at in run.findings if at["code"] == "events-not-read")
    assert found["message"].endswith("(2 system calls)")


def test_other_and_damaged_databases(tmp_path):
    assert (
        "not one from nsys" in cli("report", database(tmp_path / "a", "CREATE TABLE t (x)"), status=2).stderr
    )
    cut = database(tmp_path / "b", EXPORT)
    cut.write_bytes(cut.read_bytes()[:9000])
    assert "cut off or damaged" in cli("report", cut, status=2).stderr


def test_nsights_own_doubts_are_passed_on(tmp_path):
    doubt = "CREATE TABLE DIAGNOSTIC_EVENT (text); INSERT INTO DIAGNOSTIC_EVENT VALUES ('Not all NVTX events collected');"
    assert findings(tracelamp.load(database(tmp_path / "a", EXPORT + doubt)))["events-may-be-lost"] == 1


def test_start_and_end_ranges_take_no_kernel_from_a_pushed_one(tmp_path):
    def with_ranges(name, *edges):
        rows = ", ".join(f"({start}, {end}, 60, 'request', NULL, {FIRST + 5})" for start, end in edges)
        return tracelamp.load(
            database(tmp_path / name, f"{EXPORT} INSERT INTO NVTX_EVENTS VALUES {rows};"), rank=0
        )

    assert times(with_ranges("nested", (5, 30)), "op,range") == {("aten::mm", "request"): 7}
    overlapping = with_ranges("overlapping", (5, 30), (8, 90))
    assert times(overlapping, "op,range") == {("aten::mm", "[no range]"): 7}
    assert findings(overlapping, "info")["ranges-not-nested"] == 2


def test_a_range_around_backward_owns_the_launches_of_the_thread_that_it_waits_for(tmp_path):
    more = f"""
        INSERT INTO NVTX_EVENTS VALUES (100, 200, 59, 'backward', NULL, {FIRST + 5});
        INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (110, 115, {FIRST + 6}, 2, 2), (120, 125, {FIRST + 6}, 3, 2);
        INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (130, 140, 0, 7, 2, {FIRST}, 1), (140, 150, 0, 7, 3, {FIRST}, 1);
    """
    run = tracelamp.load(database(tmp_path / "a", EXPORT + more), rank=0)
    assert times(run, "op") == {"backward": 20, "aten::mm": 7}
