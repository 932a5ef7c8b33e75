"""The breakdown, rates, memory and device-only advice, on real traces and small built ones."""

import json

import pytest
import torch
from support import (
    cli,
    cli_json,
    event,
    findings,
    folded,
    frame,
    kernel,
    launch,
    load,
    op,
    step,
    times,
    write,
)
from torch.utils.flop_counter import FlopCounterMode

import tracelamp

A100 = {"deviceProperties": [{"id": 0, "name": "NVIDIA A100-SXM4-40GB"}]}


def advice(run):
    return [(item["code"], item["ceiling_ns"], item["line"]) for item in run.report()["advice"]]


def steps(make, length, count=3):
    return [
        made for at in range(count) for made in (step(at, at * length, length), *make(at * length, at * 1000))
    ]


def call(name, correlation, ts, dur):
    return event("cuda_runtime", name, ts, dur, correlation=correlation)


def test_the_resnet_with_no_workers_is_input_bound_and_its_twin_is_not(traces):
    starved, fed = (
        tracelamp.load(traces / f"kineto-nvidia/tb-resnet50-2021-06-workers{n}").report() for n in (0, 4)
    )
    first, breakdown = starved["advice"][0], starved["breakdown"]
    assert first["code"] == "input-bound"
    assert 0.33 <= breakdown["parts"]["idle_data"] / breakdown["step_ns"] <= 0.35
    gain = breakdown["step_ns"] - fed["breakdown"]["step_ns"]
    assert gain <= first["ceiling_ns"] <= breakdown["parts"]["idle_data"]
    assert "input-bound" not in [item["code"] for item in fed["advice"]]
    # Its host never waits for the device, so faster kernels alone would gain little.
    assert [item["code"] for item in fed["advice"]] == ["unfused-optimizer", "pageable-copy", "fp32-matmul"]
    # The reference also counts the first load, during which the device ran work from before the window.
    first_step = tracelamp.load(traces / "kineto-nvidia/tb-resnet50-2021-06-workers4", step=5)
    loading = fed["breakdown"]["parts"]["idle_data"] + times(first_step, "phase", "host")["data"] / 6
    assert loading / fed["breakdown"]["step_ns"] == pytest.approx(0.008, abs=0.001)
    # The reference counts each kernel in the step that launched it, and the last step's run on past its end.
    assert breakdown["parts"]["compute"] == pytest.approx(98_589e3, rel=0.03)
    kernels = tracelamp.load(traces / "kineto-nvidia/tb-resnet50-2021-06-workers0").sql(
        "SELECT sum(duration_ns) FROM spans WHERE kind = 'kernel'"
    )
    assert kernels.item() / breakdown["steps"] == pytest.approx(98_589e3, rel=1e-4)


def test_the_dlrm_breakdown_agrees_with_the_reference(traces):
    report = tracelamp.load(traces / "kineto-nvidia/param-dlrm-8rank", rank=0).report()
    parts = report["breakdown"]["parts"]
    assert (report["breakdown"]["step_ns"], parts["compute"]) == (14_455_000, 1_034_000)
    assert (
        sum(time for name, time in parts.items() if name.startswith("idle"))
        == (6_419 + 14_455 - 13_009) * 1000
    )
    # Its collectives wait for the other ranks' hosts. Only a rank read alone cannot show that.
    assert report["bottleneck"]["kind"] == "host"
    assert "exposed-communication" not in [item["code"] for item in report["advice"]]
    alone = tracelamp.load(next((traces / "kineto-nvidia/param-dlrm-8rank").glob("worker0_*")))
    assert "exposed-communication" in [code for code, _, _ in advice(alone)]


def test_every_real_breakdown_adds_up_and_every_summary_fits_a_screen(traces):
    for folder in [
        "kineto-nvidia/hta-nccl-metadata",
        "kineto-nvidia/hta-sampled-2rank",
        "kineto-rocm/tracelens-mi300-ddp-resnet18",
        "kineto-cpu/hta-no-distributed-info",
        "serving/vllm-nvidia-native",
        "xplane/torch-xla-tpu-torchprime",
        "nsys/nsys-ai-mfu-2gpu-before",
    ]:
        report = tracelamp.load(traces / folder).report()
        assert sum(report["breakdown"]["parts"].values()) == report["breakdown"]["step_ns"]
        for known in (known for rank in report["ranks"] for known in rank["steps"]):
            assert sum(known["breakdown"].values()) == known["period_ns"]
            assert min(known["breakdown"].values()) >= 0
        assert all(0 < (rate["peak_flops_share"] or 1) <= 1 for rate in report["rates"])
        lines = cli("report", traces / folder).stdout.splitlines()
        assert lines[0].startswith("Verdict") and len(lines) <= 40 and max(map(len, lines)) <= 80, folder


def test_xla_states_its_own_flops_and_peak(traces):
    rates = tracelamp.load(traces / "xplane/torch-xla-tpu-torchprime").report()["rates"]
    assert rates[0]["flops_per_second"] / rates[0]["peak_flops_share"] == pytest.approx(946.7e12, rel=0.05)


def test_each_part_of_a_built_step_averaged_over_two_devices(tmp_path):
    events = [
        step(0, 0, 1000),
        event("user_annotation", "enumerate(DataLoader)#next", 0, 100),
        op("aten::mm", 100, 50),
        launch(1, 110),
        kernel("gemm", 1, 200, 200),
        kernel("ncclDevKernel_AllReduce", -1, 300, 200, stream=8),
        event("gpu_memcpy", "Memcpy DtoD", 450, 100, 0, 9),
        call("cudaStreamSynchronize", 2, 500, 100),
        event("user_annotation", "_compile.compile_inner (dynamo_timed)", 700, 200),
        kernel("gemm", -1, 0, 1000, device=1),
    ]
    breakdown = load(tmp_path, events).report()["breakdown"]
    first = {
        "communication": 100,
        "copies": 50,
        "idle_data": 100,
        "idle_launching": 12,
        "idle_queued": 88,
        "idle_sync": 50,
        "idle_compiling": 200,
        "idle_python": 200,
    }
    expected = {name: time * 500 for name, time in {**first, "compute": 1200}.items()}
    assert {name: time for name, time in breakdown["parts"].items() if time} == expected
    assert breakdown["launch_delay_ns"] == 88_000


def test_a_busy_device_is_healthy(tmp_path):
    run = load(
        tmp_path,
        steps(
            lambda at, n: [
                op("aten::mm", at, 9),
                launch(n, at + 1),
                kernel("ampere_bf16_gemm", n, at + 10, 985),
            ],
            1000,
        ),
    )
    assert (advice(run), run.report()["healthy"]) == ([], True)
    assert cli("report", tmp_path).stdout.startswith("Verdict   Healthy")


def test_an_incomplete_capture_is_never_called_healthy(tmp_path):
    report = load(tmp_path, steps(lambda at, n: [op("aten::mm", at, 9), launch(n, at + 1)], 1000)).report()
    assert not report["healthy"] and "incomplete" in report["verdict"]


def test_host_sync(tmp_path):
    def make(at, n):
        work = [op("aten::mm", at + 300, 9), launch(n, at + 301), kernel("gemm", n, at + 310, 690)]
        return [
            *work,
            frame("train.py(9): log", at + 320, 679),
            op("aten::item", at + 321, 677),
            call("cudaStreamSynchronize", n + 1, at + 322, 675),
        ]

    ((code, ceiling, line),) = advice(load(tmp_path, steps(make, 1000, 10)))
    assert (code, line) == ("host-sync", "train.py:9")
    # Less the profiler's cost, of 4 µs an operator or so.
    assert ceiling == pytest.approx((310_000 - 5_000) * 9 / 10, rel=0.01)


def test_launch_bound_unless_it_is_the_profilers_own_cost(tmp_path):
    def make(each):
        def one(at, n):
            for number in range(100):
                began = at + number * each
                yield from (
                    op("aten::add", began, each - 1),
                    launch(n + number, began),
                    kernel("add", n + number, began + 2, 1),
                )

        return steps(one, 100 * each)

    ((code, ceiling, _),) = advice(load(tmp_path, make(20)))
    assert (code, ceiling) == ("launch-bound", pytest.approx(100 * (19_000 - 4_000), rel=0.02))
    assert advice(load(tmp_path, make(5))) == []


@pytest.mark.parametrize(
    ("memory", "expected"),
    [("Pageable", [("pageable-copy", pytest.approx(185_000, rel=0.01), None)]), ("Pinned", [])],
)
def test_pageable_copy(tmp_path, memory, expected):
    """With the copy hidden, the kernel starts at its launch, 20 µs in, and not at 205."""

    def make(at, n):
        copy = event("gpu_memcpy", f"Memcpy HtoD ({memory} -> Device)", at + 5, 200, 0, 7, correlation=n)
        return [
            op("aten::copy_", at, 9),
            call("cudaMemcpyAsync", n, at, 5),
            copy,
            launch(n + 1, at + 20),
            kernel("gemm", n + 1, at + 205, 795),
        ]

    assert advice(load(tmp_path, steps(make, 1000))) == expected


@pytest.mark.parametrize(
    ("begins", "expected"),
    [(600, [("exposed-communication", pytest.approx(296_000, rel=0.01), None)]), (100, [])],
)
def test_exposed_communication(tmp_path, begins, expected):
    def make(at, n):
        collective = kernel("ncclDevKernel_AllReduce_Sum", n + 1, at + begins, 400, stream=8)
        return [
            op("aten::mm", at, 9),
            launch(n, at),
            kernel("gemm", n, at, 700),
            launch(n + 1, at + 4),
            collective,
        ]

    assert advice(load(tmp_path, steps(make, 1000))) == expected


@pytest.mark.parametrize(
    ("name", "expected"), [("aten::mul_", ["unfused-optimizer"]), ("aten::_foreach_mul_", [])]
)
def test_unfused_optimizer(tmp_path, name, expected):
    def make(at, n):
        yield from (op("aten::mm", at, 9), launch(n, at), kernel("gemm", n, at, 7000))
        yield event("user_annotation", "Optimizer.step#Adam.step", at + 7000, 3000)
        for number in range(1, 100):
            began = at + 7000 + 30 * number
            yield from (
                op(name, began, 20),
                launch(n + number, began),
                kernel("mul", n + number, began + 5, 5),
            )

    assert [code for code, _, _ in advice(load(tmp_path, steps(make, 10_000)))] == expected


@pytest.mark.parametrize(
    ("name", "dtype", "peak", "expected"),
    [
        ("ampere_sgemm_128x64_nn", "float32", 19.5, [("fp32-matmul", 937_500, None)]),
        ("cutlass_80_tensorop_s1688gemm_tf32", "tf32", 156, []),
    ],
)
def test_fp32_matmul_and_its_rate(tmp_path, name, dtype, peak, expected):
    shapes = {"Input Dims": [[1000, 2000], [2000, 3000]], "Input type": ["float", "float"]}
    run = load(
        tmp_path,
        steps(
            lambda at, n: [op("aten::mm", at, 9, **shapes), launch(n, at), kernel(name, n, at, 1000)], 1000
        ),
        **A100,
    )
    assert advice(run) == expected
    (rate,) = run.report()["rates"]
    assert (rate["dtype"], rate["flops_per_second"], rate["bytes_per_second"]) == (
        dtype,
        pytest.approx(12e12),
        pytest.approx(44e9),
    )
    assert rate["peak_flops_share"] == pytest.approx(12 / peak)
    (given,) = cli_json("report", tmp_path, "--peak-tflops", 24, "--peak-gbps", 440)["rates"]
    assert (given["peak_flops_share"], given["peak_bandwidth_share"]) == pytest.approx((0.5, 0.1))


def test_flops_agree_with_torchs_own_counter(tmp_path):
    image, query = torch.ones(2, 4, 17, 15, requires_grad=True), torch.ones(2, 3, 16, 8, requires_grad=True)
    layers = [
        torch.nn.Conv2d(4, 6, 3, stride=2, padding=1, dilation=2),
        torch.nn.ConvTranspose2d(6, 2, (3, 2), stride=2),
    ]

    def work():
        (layers[1](layers[0](image)).sum() + (query @ query.mT).sum()).backward()

    with FlopCounterMode(display=False) as counter:
        work()
    with tracelamp.profile(tmp_path):
        work()
        torch.nn.functional.scaled_dot_product_attention(query, query, query, is_causal=True).sum().backward()
    flops = dict.fromkeys(["matmul", "convolution", "attention"], 0)
    for rate in tracelamp.load(tmp_path).report()["rates"]:
        flops[rate["family"]] += rate["flops_per_second"] * rate["time_ns"] / 1e9
    assert flops["matmul"] + flops["convolution"] == pytest.approx(counter.get_total_flops())
    assert flops["attention"] == pytest.approx(4 * 6 * 16 * 16 * 8 / 2 * 3.5)


def memory(ts, size, address, total):
    args = {"Bytes": size, "Addr": address, "Total Allocated": total, "Device Type": 1, "Device Id": 0}
    return {
        "ph": "i",
        "cat": "cpu_instant_event",
        "name": "[memory]",
        "pid": 1,
        "tid": 1,
        "ts": ts,
        "args": args,
    }


def test_unmatched_frees_and_reused_addresses_are_normal(tmp_path):
    events = [
        frame("a.py(1): f", 0, 30),
        op("aten::mm", 1, 20),
        frame("a.py(7): g", 40, 30),
        op("aten::add", 41, 20),
    ]
    events += [
        memory(2, -50, 9, 950),
        memory(3, 100, 1, 1050),
        memory(4, -100, 1, 950),
        memory(5, 70, 1, 1020),
    ]
    events += [memory(42, 300, 2, 1320), memory(43, -70, 1, 1250), memory(44, 10, 2, 960)]
    run = load(tmp_path, events)
    (use,) = run.report()["memory"]
    assert (use["device"], use["peak_bytes"], use["unmatched_frees"]) == ("device 0", 1320, 1)
    assert [tuple(held.values()) for held in use["by_line"]] == [
        ("[before the window]", 950),
        ("a.py:7", 300),
        ("a.py:1", 70),
    ]
    assert findings(run) == {}
    table = cli_json("top", tmp_path, "--metric", "memory")
    assert table["total_bytes"] == 480 == sum(folded(run, tmp_path, metric="memory").values())
    assert table["rows"] == [
        {"op": "aten::add", "bytes": 310, "freed_bytes": 70, "count": 2},
        {"op": "aten::mm", "bytes": 170, "freed_bytes": 150, "count": 2},
    ]
    assert run.sql("SELECT sum(bytes) FROM memory").item() == 260
    assert (
        json.loads(run.export(tmp_path / "m.speedscope.json", metric="memory").read_text())["profiles"][0][
            "unit"
        ]
        == "bytes"
    )


@pytest.mark.parametrize(
    ("changes", "leaks"),
    [((1, 1, 1, 1, 1, 1), True), ((1, 0, 1, 0, 1, 0), True), ((0, 0, 1, 0, 0, 0), False)],
)
def test_a_leak_in_every_other_step_is_growth_and_one_rise_is_not(tmp_path, changes, leaks):
    events, total = [], 0
    for number, change in enumerate(changes):
        at, total = 100 * number, total + change * 4096
        events += [step(number, at, 100), op("aten::mm", at + 1, 90)]
        events += [
            memory(at + 2, 64, 1, total - change * 4096 + 64),
            memory(at + 3, -64, 1, total - change * 4096),
        ]
        events += [memory(at + 4, 4096, 10 + number, total)] * change
    assert ("memory-growth" in [at["code"] for at in load(tmp_path, events).report()["advice"]]) == leaks


def test_memory_that_was_not_recorded_says_how_to_get_it(tmp_path):
    assert (
        "--memory"
        in cli("top", write(tmp_path, [op("aten::mm", 0, 5)]), "--metric", "memory", status=1).stderr
    )


def test_paused_allocations_are_absent(tmp_path):
    with tracelamp.profile(tmp_path, memory=True) as recorder:
        kept = [torch.ones(100)]
        recorder.pause("memory")
        kept.append(torch.ones(1000))
        recorder.resume()
        kept.append(torch.ones(10))
    assert tracelamp.load(tmp_path).top("op", metric="memory")["bytes"].sum() == 440
