"""Collectives and copies from one rank's trace."""

import pytest
from busy_jobs import HEALTHY, Call, copy, run
from support import cli, event, kernel, launch, load, op, step

import tracelamp


def collective(name, time, stream=7, kernel="ncclDevKernel_Generic"):
    stated = {"Collective name": name, "In msg nelems": 10**7, "Out msg nelems": 10**6, "dtype": "BFloat16"}
    return Call(
        "record_param_comms",
        kernel,
        time,
        op_args={**stated, "Group size": 8, "Process Group Name": "tp"},
        stream=stream,
    )


@pytest.mark.parametrize(
    ("name", "ours", "passes"),
    [
        ("allreduce", "all_reduce", 1.75),
        ("_reduce_scatter_base", "reduce_scatter", 0.875),
        ("all_to_allv", "all_to_all", 0.875),
        ("broadcast", "broadcast", 1),
        ("send", "send", 1),
    ],
)
def test_algorithm_and_bus_bandwidth(tmp_path, name, ours, passes):
    job = run(tmp_path, [HEALTHY, collective(name, 2000, 8, "ncclDevKernel_SendRecv")])
    expected = {
        "op": ours,
        "group": "tp",
        "ranks": 8,
        "bytes": 2 * 10**7,
        "line": "model.py:9",
        "count": 3,
        "time_ns": 6_000_000,
        "exposed_ns": 1_200_000,
        "hidden_ns": 4_800_000,
        "algorithm_bytes_per_second": 1e10,
        "bus_bytes_per_second": 1e10 * passes,
    }
    assert job.report()["collectives"] == job.sql("SELECT * FROM collectives").to_dicts() == [expected]


def test_a_kernel_that_sends_and_receives_is_no_all_to_all(tmp_path):
    (row,) = run(tmp_path, [Call("ncclGroupEnd", "ncclDevKernel_SendRecv", 50)]).report()["collectives"]
    assert (row["op"], row["bytes"], row["bus_bytes_per_second"]) == ("send_recv", None, None)


def test_copies_by_direction(tmp_path):
    calls = [
        HEALTHY,
        copy("HtoD (Pinned -> Device)", 400, 10**7, stream=8),
        copy("DtoD (Device -> Device)", 200, 10**8),
    ]
    job = run(tmp_path, [*calls, copy("PtoP (Device -> Device)", 100, 10**7)])
    rows = [
        (row["direction"], row["memory"], row["bytes_per_second"], row["exposed_ns"])
        for row in job.report()["copies"]
    ]
    assert rows == [
        ("to_device", "pinned", 25e9, 0),
        ("on_device", None, 500e9, 600_000),
        ("between_devices", None, 100e9, 300_000),
    ]
    assert "most on the device at 500.0 GB/s, 100% exposed" in cli("report", tmp_path).stdout


@pytest.mark.parametrize(
    ("call", "held", "is_pageable"),
    [("hipMemcpyAsync", 210, True), ("hipMemcpyWithStream", 210, True), ("hipMemcpyAsync", 3, False)],
)
def test_on_rocm_a_copy_that_holds_its_call_is_taken_for_pageable(tmp_path, call, held, is_pageable):
    events = [
        made
        for number, at in enumerate((0, 1020, 2040))
        for made in (
            step(number, at, 1020),
            op("aten::copy_", at, held + 1),
            event("cuda_runtime", call, at, held, correlation=2 * number),
            event(
                "gpu_memcpy",
                "Memcpy HtoD (Host -> Device)",
                at + 5,
                200,
                2,
                0,
                correlation=2 * number,
                bytes=2 * 10**6,
            ),
            launch(2 * number + 1, at + held + 2, "hipLaunchKernel"),
            kernel("Cijk_Alik_Bljk_BBS", 2 * number + 1, at + 215, 800, 2, 0),
        )
    ]
    report = load(tmp_path, events).report()
    (row,) = report["copies"]
    assert (row["memory"], row["inferred"], row["bytes_per_second"]) == (
        "pageable" if is_pageable else None,
        is_pageable,
        1e10,
    )
    assert ("pageable-copy" in [advice["code"] for advice in report["advice"]]) == is_pageable


def test_one_real_ranks_collectives_add_up_to_its_breakdown(traces):
    report = tracelamp.load(traces / "kineto-nvidia/hta-nccl-metadata").report()
    rows = report["collectives"]
    assert sum(row["exposed_ns"] for row in rows) == pytest.approx(
        3 * report["breakdown"]["parts"]["communication"], abs=3
    )
    largest = next(row for row in rows if row["bytes"] == 4 * 6_637_568)
    assert (largest["op"], largest["ranks"], largest["count"]) == ("all_reduce", 2, 3)
    assert largest["bus_bytes_per_second"] == largest["algorithm_bytes_per_second"] > 0
