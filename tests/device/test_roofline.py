"""Cost models, peaks, and how near a step comes to them."""

import random

import pytest
import torch
from busy_jobs import BF16, FP32, H100, HEALTHY, Call, events, pointwise, run
from support import cli, cli_json, findings, kernel, launch, load, op
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import tracelamp
from tracelamp.model.devices import Device
from tracelamp.readers import hardware

FP8, LONG, SCALAR = "c10::Float8_e4m3fn", "long int", "Scalar"
ADAM = (
    "void at::native::(anonymous namespace)::multi_tensor_apply_kernel<at::native::(anonymous namespace)::"
    "FusedOptimizerTensorListMetadata<4>, at::native::(anonymous namespace)::FusedAdamMathFunctor<{}, 4>>(int)"
)


def values(*stated):
    return {"Concrete Inputs": list(stated)}


@pytest.mark.parametrize(
    ("call", "flops", "moved"),
    [
        (Call("aten::mul", "k", 9, [[8, 100], [100]], [BF16, FP32]), 800, 1600 + 400 + 3200),
        (Call("aten::mul", "k", 9, [[800], []], [BF16, "double"]), 800, 1600 + 8 + 1600),
        (
            Call("aten::add_", "k", 9, [[8, 100], [8, 100]], op_args={"Input Strides": [[100, 1], [0, 1]]}),
            800,
            3400,
        ),
        (Call("aten::gt", "k", 9, [[800], []], [FP32, SCALAR]), 800, 3200 + 800),
        (Call("aten::copy_", "k", 9, [[800], [800]], [FP32, BF16]), 0, 4800),
        (
            Call("aten::cat", "CatArrayBatchedCopy<OpaqueType<2u>>", 9, [[[300], [500]]], ["TensorList"]),
            0,
            3200,
        ),
        (
            Call("aten::sum", "k", 9, [[8, 100], []], [BF16, "ScalarList"], op_args=values("", "[-1]")),
            800,
            1616,
        ),
        (
            Call(
                "aten::_softmax",
                "k",
                9,
                [[8, 100], [], []],
                [BF16, SCALAR, SCALAR],
                op_args=values("", "-1", "True"),
            ),
            4000,
            4800,
        ),
        (Call("aten::native_layer_norm_backward", "k", 9, [[8, 100], [8, 100], [100]]), 8000, 4800),
        (Call("aiter::add_rmsnorm", "k", 9, [[8, 100]] * 4 + [[100]]), 4000, 6600),
        (Call("sgl_kernel::silu_and_mul", "k", 9, [[8, 100], [8, 200]]), 4000, 4800),
        (Call("aten::embedding", "k", 9, [[50_000, 100], [2, 4]], [BF16, LONG]), 0, 3200 + 64),
        (
            Call("aten::_fused_adamw_", "k", 9, [[[8, 100], [200]]] * 4 + [[], [[], []]], ["TensorList"] * 6),
            10_000,
            28_000,
        ),
        (
            Call("aten::_fused_adamw_", ADAM.format("c10::BFloat16"), 900, kernel_args={"grid": [320, 1, 1]}),
            320 * 65_536,
            320 * 65_536 * 14,
        ),
        (Call("aten::_scaled_mm", "k", 9, [[16, 32], [32, 64]], [FP8, FP8]), 65_536, 512 + 2048 + 2048),
        (
            Call("aten::_grouped_mm", "k", 9, [[16, 32], [4, 32, 64], [4]], [BF16, BF16, "int"]),
            65_536,
            1024 + 16_384 + 2048,
        ),
        (
            Call("aten::_grouped_mm", "k", 9, [[16, 32], [32, 64], [4]], [BF16, BF16, "int"]),
            65_536,
            1024 + 4096 + 8192,
        ),
        # One token meets 2 of 8 experts.
        (
            Call("vllm::inplace_fused_experts", "k", 9, [[1, 16], [8, 64, 16], [8, 16, 32], [1, 2]]),
            6144,
            64 + 6144,
        ),
        (
            Call("flash_attn::_flash_attn_forward", "k", 9, [[1, 16, 4, 8], [1, 16, 2, 8], [1, 16, 2, 8]]),
            32_768,
            3072,
        ),
        # It reads 800 elements of the table.
        (
            Call(
                "triton_poi_fused_embedding_0",
                "k",
                9,
                [[50_000, 100], [8, 100], []],
                [BF16, BF16, SCALAR],
                op_args=values("", "", "800"),
            ),
            800,
            3200,
        ),
        (
            Call(
                "triton_red_fused_sum_1",
                "k",
                9,
                [[8, 100], [8], [], []],
                [BF16, FP32, SCALAR, SCALAR],
                op_args=values("", "", "8", "100"),
            ),
            800,
            1632,
        ),
    ],
    ids=lambda value: value.op if isinstance(value, Call) else "",
)
def test_cost_models(tmp_path, call, flops, moved):
    (row,) = run(tmp_path, [call]).report()["roofline"]
    assert (row["flops"], row["bytes"], row["count"]) == (flops, moved, 3)


def test_arguments_of_any_form_give_a_cost_or_none(tmp_path):
    chance = random.Random(0)
    junk = [
        [],
        [0],
        [3, 4],
        [4, 3, 2, 5],
        [[3], [4]],
        [-1],
        [2**70],
        [1.5],
        "x",
        None,
        7,
        {},
        [None],
        "[1, 2]",
        "True",
        "0",
    ]
    names = "mm addmm _grouped_mm convolution convolution_backward _flash_attention_forward mul copy_ cat sum max _softmax "
    names += "max_pool2d_with_indices native_layer_norm embedding index_select _foreach_add_ fill_"
    ops = [f"aten::{name}" for name in names.split()] + [
        "triton_poi_x",
        "aiter::fused_moe_",
        "aiter::rmsnorm",
        "_C::rotary_embedding",
    ]

    def some(choices):
        return (
            chance.choices(choices, k=chance.randrange(7)) if chance.random() < 0.9 else chance.choice(junk)
        )

    def call():
        args = {
            "Input Dims": some(junk[:5] * 4 + junk),
            "Input type": some([BF16, FP32, "TensorList"] * 9 + junk),
        }
        args |= {"Concrete Inputs": some(junk), "Input Strides": some(junk)}
        return Call(chance.choice(ops), "k", 20, op_args=args, kernel_args={"grid": chance.choice(junk)})

    rows = load(tmp_path, events([call() for _ in range(3000)], count=1), deviceProperties=[H100]).report()[
        "roofline"
    ]
    assert len(rows) > 50 and all(row["flops"] >= 0 and row["bytes"] >= 0 for row in rows)


def test_rows_are_ranked_by_what_they_would_save_at_whichever_limit_binds(tmp_path):
    slow_add = pointwise("add", 1000, [167_500_000], [167_500_000])
    job = run(tmp_path, [HEALTHY, slow_add, Call("my_op", "my_kernel", 1400)])
    add, matmul = (report := job.report())["roofline"]
    least = 2 * 8448 * 8192 * 9728 / 989e3
    assert (add["bound"], add["limit_share"], add["saving_ns"]) == ("memory", pytest.approx(0.3), 3 * 700_000)
    assert (matmul["bound"], matmul["saving_ns"]) == (
        "compute",
        pytest.approx(3 * (1_600_000 - least), abs=1),
    )
    assert report["rates"] == [matmul] and job.sql("SELECT * FROM roofline").to_dicts() == [add, matmul]
    use, period = report["utilisation"], report["breakdown"]["step_ns"]
    assert (use["mfu"], use["modelled_share"]) == pytest.approx((least / period, 0.65))
    assert use["bandwidth_share"] == pytest.approx((add["bytes"] + matmul["bytes"]) / 3350 / period)
    shown = " ".join(cli("report", tmp_path).stdout.split())
    assert "MFU 34% as executed" in shown and "65% of device time has a model" in shown
    assert "The most to gain is in aten::add" in report["verdict"]


def test_a_share_over_the_peak_is_a_finding_and_no_figure(tmp_path):
    job = run(tmp_path, [HEALTHY._replace(time=1000)])
    (row,) = (report := job.report())["roofline"]
    assert [row["limit_share"], row["peak_flops_share"], row["saving_ns"], report["utilisation"]["mfu"]] == [
        None
    ] * 4
    assert findings(job, "info")["above-peak"] == 1
    given = cli_json("report", tmp_path, "--peak-tflops", 2000)
    assert given["roofline"][0]["limit_share"] == pytest.approx(0.673, abs=0.001)
    assert "above-peak" not in [finding["code"] for finding in given["findings"]]


def test_kernels_of_one_call_count_its_cost_once(tmp_path):
    shapes = {"Input Dims": [[1000, 1000]] * 2, "Input type": [BF16] * 2}
    made = [
        op("aten::mm", 0, 9, **shapes),
        launch(1, 1),
        launch(2, 4),
        kernel("gemm", 1, 10, 30),
        kernel("splitKreduce", 2, 40, 10),
    ]
    (row,) = load(tmp_path, made).report()["roofline"]
    assert (row["count"], row["time_ns"], row["kernel"], row["bound"]) == (1, 40_000, "gemm", None)


def test_each_device_has_its_own_peak(tmp_path):
    shapes = {"Input Dims": [[1000, 1000]] * 2, "Input type": [BF16] * 2}
    listed = [{"id": 0, "name": "Tesla T4"}, {"id": 3, "name": "NVIDIA B200"}, {"id": 5, "name": "NVIDIA L4"}]
    made = [
        part
        for at in (3, 5, 6)
        for part in (
            op("aten::mm", 10 * at, 9, **shapes),
            launch(at, 10 * at + 1),
            kernel("gemm", at, 100, 100, at),
        )
    ]
    rows = load(tmp_path, made, deviceProperties=listed).report()["roofline"]
    assert [row["peak_flops_share"] for row in rows] == [
        pytest.approx(20 / 2250),
        pytest.approx(20 / 121),
        None,
    ]


@pytest.mark.parametrize(
    ("device", "tflops", "gbps"),
    [
        (Device("NVIDIA A100-PG509-210", 108, 85 * 10**9), 312, 2039),
        (Device("NVIDIA A100-PG509-200", 108, 42 * 10**9), 312, 1555),
        (Device("NVIDIA A100-SXM4-40GB MIG 3g.20gb", 42, 21 * 10**9), 312 * 42 / 108, 1555 / 2),
        (Device("NVIDIA A100-SXM4-80GB MIG 3g.40gb", 42, 42 * 10**9), 312 * 42 / 108, 2039 / 2),
        (Device("NVIDIA H100 80GB HBM3 MIG 1g.10gb"), 989 / 7, 3350 / 8),
        (Device("NVIDIA H100 NVL"), 835, 3900),
        (Device("NVIDIA GH200 480GB"), 989, 4000),
        (Device("NVIDIA GB200"), 2500, 8000),
        (Device("AMD Instinct MI355X"), 2516.6, 8000),
        (Device("AMD Instinct MI300X", 38, 24 * 2**30), 1307.4 / 8, 5300 / 8),
        (Device("", 304, 256 * 2**30, "9.4"), 1307.4, 6000),
        (Device("Intel(R) Data Center GPU Max 1550", 0, 64 * 2**30), 839 / 2, 3277 / 2),
        (Device("TPU v5 Lite"), 197, 819),
        (Device("NVIDIA GeForce RTX 4090 Laptop GPU"), None, None),
        (Device("NVIDIA RTX A1000"), None, None),
    ],
)
def test_peaks(device, tflops, gbps):
    peak = hardware.used({"0": device}, ["2"])["2"].peak
    assert ((peak.float16, peak.bandwidth) if peak else (None, None)) == pytest.approx((tflops, gbps))


def transformer():
    layer = torch.nn.TransformerEncoderLayer(64, 4, 160, batch_first=True)
    model = torch.nn.Sequential(
        torch.nn.Embedding(99, 64), torch.nn.TransformerEncoder(layer, 2), torch.nn.Linear(64, 99)
    )
    return model, torch.randint(99, (3, 20))


def cnn():
    nn = torch.nn
    blocks = [
        nn.Conv2d(3, 16, 7, 2, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(16, 24, 3, padding=1),
    ]
    return nn.Sequential(
        *blocks, nn.Conv2d(24, 8, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10)
    ), torch.ones(4, 3, 45, 37)


@pytest.mark.parametrize("make", [transformer, cnn])
def test_a_models_flops_agree_with_torchs_own_counter(tmp_path, make):
    """The counter does not see the CPU's fused attention."""
    model, batch = make()
    with sdpa_kernel(SDPBackend.MATH):
        with FlopCounterMode(display=False) as counter:
            model(batch).sum().backward()
        with tracelamp.profile(tmp_path):
            model(batch).sum().backward()
    report = tracelamp.load(tmp_path).report()
    assert sum(row["flops"] * row["count"] for row in report["rates"]) == pytest.approx(
        counter.get_total_flops(), rel=1e-9
    )
    assert {"norm", "elementwise", "reduction"} <= {row["family"] for row in report["roofline"]}


def test_real_decode_is_bound_by_memory_through_its_graphs_capture(traces):
    report = tracelamp.load(traces / "serving/sglang-qwen3-8b-decode").report()
    (row,) = (row for row in report["rates"] if row["shape"] == "[32,4096] \u00d7 [4096,24576]")
    assert (row["flops_per_second"], row["bytes_per_second"]) == pytest.approx((96e12, 3.03e12), rel=0.01)
    assert (row["bound"], row["count"]) == ("memory", 36)
    assert report["advice"][0]["code"] == "memory-bound-decode"
    assert "/models/qwen2.py:" in report["advice"][0]["line"] == report["bottleneck"]["line"]


def test_real_prefill_reaches_about_a_third_of_the_peak(traces):
    report = tracelamp.load(traces / "serving/sglang-qwen3-8b-prefilldecode").report()
    first = report["categories"][0]
    assert (first["category"], first["bound"]) == ("matmul", "compute") and 0.3 < first[
        "peak_flops_share"
    ] < 0.4
    assert report["utilisation"]["mfu"] == pytest.approx(1 / 3, abs=0.01)
    assert "aten::mm [15360,4096] \u00d7 [4096,24576] at qwen2.py" in report["verdict"]


def test_every_real_triton_kernel_has_a_model(traces):
    report = tracelamp.load(traces / "kineto-rocm/tracelens-torch-compile-triton").report()
    assert (
        sum(row["op"].startswith("triton_") and row["bound"] == "memory" for row in report["roofline"]) == 4
    )
    assert report["utilisation"]["modelled_share"] > 0.99
