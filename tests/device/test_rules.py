"""Advice for a busy device: each rule on a job with its fault, and on the twin without."""

import pytest
from busy_jobs import BF16, FP32, H100, HEALTHY, Call, copy, events, mm, pointwise, run
from support import cli, load, times

import tracelamp
from tracelamp.common import roles

SCORES, HEADS, ROWS = [64, 2048, 2048], [64, 2048, 64], [8192, 8192]
SCALE = pointwise("div", 400, SCORES)
ATTENTION = [
    Call("aten::bmm", "gemm", 300, [HEADS, [64, 64, 2048]]),
    SCALE,
    Call("aten::_softmax", "softmax_warp_forward", 500, [SCORES]),
    Call("aten::bmm", "gemm", 300, [SCORES, HEADS]),
]
FLASH = Call("aten::_scaled_dot_product_flash_attention", "flash_fwd_kernel", 150, [[1, *HEADS]] * 3)
CHAIN = [pointwise("mul", 130, ROWS, ROWS), pointwise("tanh", 90, ROWS), pointwise("add", 90, ROWS)]
FUSED = Call("triton_poi_fused_add_mul_tanh_0", "triton_poi_fused_add_mul_tanh_0", 130)
UP, DOWN = (pointwise("copy_", 130, ROWS, ROWS, types=types) for types in ([FP32, BF16], [BF16, FP32]))
LAST, FIRST = [4096 * 64, 1, 64 * 64, 64], [4096 * 64, 4096, 64, 1]
TO_LAST, TO_FIRST = (
    pointwise("copy_", 130, *[[256, 64, 64, 64]] * 2, op_args={"Input Strides": strides})
    for strides in ([LAST, FIRST], [FIRST, LAST])
)
CONVOLUTION = Call("aten::cudnn_convolution", "sm90_xmma_fprop_implicit_gemm", 500)
TRANSPOSE = CONVOLUTION._replace(kernel="void cudnn::ops::nchwToNhwcKernel<half>(Params)", time=200)
PINNED_IN, PINNED_OUT = (
    copy("HtoD (Pinned -> Device)", 800, 4 * 10**7),
    copy("DtoH (Device -> Pinned)", 800, 4 * 10**7),
)


def tiled(blocks, time, **more):
    return mm(128 * blocks, 16_384, 256, time, kernel_args={"grid": [blocks, 1, 1]}, **more)


def custom(blocks, time, **more):
    return Call("my_op", "my_kernel", time, kernel_args={"grid": [blocks, 1, 1]}, **more)


def without_shapes(calls):
    return [call._replace(dims=()) for call in calls]


def in_backward(calls):
    return [call._replace(is_backward=True) for call in calls]


# The code, the job with the fault, its twins, and the ceiling in µs.
CASES = {
    # Two products of 34.4 GFLOP each remain, at 989 TFLOP/s.
    "attention": (
        "manual-attention",
        ATTENTION,
        [[FLASH], [mm(8192, 4096, 4096, 300), ATTENTION[2], ATTENTION[3]]],
        1430.5,
    ),
    "attention without shapes": (
        "manual-attention",
        without_shapes(ATTENTION),
        [without_shapes([FLASH])],
        900,
    ),
    "attention's backward": (
        "manual-attention",
        in_backward(
            [
                ATTENTION[3],
                ATTENTION[0],
                Call("aten::_softmax_backward_data", "softmax_warp_backward", 500, [SCORES] * 2),
                ATTENTION[3],
                ATTENTION[3],
            ]
        ),
        [],
        1561,
    ),
    # Two inputs and one result remain, of 134 MB each, at 3,350 GB/s.
    "a chain": (
        "unfused-elementwise",
        [*CHAIN, Call("my_op", "my_kernel", 1), *CHAIN],
        [[FUSED, FUSED]],
        379.5,
    ),
    "types": (
        "repeated-conversion",
        [UP, Call("my_op", "my_kernel", 9), DOWN],
        [[UP, HEALTHY, *in_backward([DOWN])]],
        260,
    ),
    "layouts": (
        "repeated-conversion",
        [TO_LAST, CONVOLUTION, TO_FIRST],
        [[TO_LAST, CONVOLUTION, TO_LAST]],
        260,
    ),
    "a library's layouts": ("repeated-conversion", [TRANSPOSE, CONVOLUTION, TRANSPOSE], [[CONVOLUTION]], 400),
    "a vocabulary": (
        "misaligned-matmul",
        [mm(8192, 768, 50_257, 3000)],
        [[mm(8192, 768, 50_304, 3000)], [mm(8191, 768, 50_304, 3000)]],
        2360.6,
    ),
    "a kernel for odd sizes": (
        "misaligned-matmul",
        [
            Call(
                "aten::mm",
                "void cutlass::Kernel2<cutlass_75_tensorop_bf16_s1688gemm_bf16_256x128_tn_align1>(Params)",
                900,
            )
        ],
        [
            [
                Call(
                    "aten::mm",
                    "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_256x64_16x4_nn_align4>(Params)",
                    900,
                )
            ]
        ],
        890,
    ),
    "a wave": (
        "partial-wave",
        [tiled(133, 700)._replace(dims=[[4096, 4096]] * 2)],
        [[tiled(blocks, 700)._replace(dims=[[4096, 4096]] * 2)] for blocks in (132, 260, 2641)],
        347.3,
    ),
    "few blocks": (
        "small-grid",
        [custom(12, 1100)],
        [[custom(264, 1100)], [custom(12, 1100, stream=8)], [custom(12, 8)] * 99],
        1000,
    ),
    "offload": (
        "host-offload",
        [PINNED_IN, PINNED_OUT],
        [[PINNED_IN], [PINNED_IN._replace(stream=8), PINNED_OUT._replace(stream=9)]],
        1600,
    ),
    "streamed weights": ("host-offload", [copy("HtoD (Pinned -> Device)", 100, 5 * 10**6)] * 8, [], 800),
}


def advice(job):
    return [(item["code"], item["ceiling_ns"], item["line"]) for item in job.report()["advice"]]


@pytest.mark.parametrize("case", CASES)
def test_a_rule_fires_on_its_fault_and_not_on_the_twins(tmp_path, case):
    code, faulty, twins, gain = CASES[case]
    assert advice(run(tmp_path / "faulty", [HEALTHY, *faulty])) == [
        (code, pytest.approx(gain * 1000, rel=0.01), "model.py:9")
    ]
    for at, twin in enumerate(twins):
        assert advice(run(tmp_path / f"twin-{at}", [HEALTHY, *twin])) == []


def test_a_chain_says_the_traffic_saved_and_is_found_without_shapes_too(tmp_path):
    (found,) = run(tmp_path / "a", CHAIN).report()["advice"]
    assert "would move 536.9 MB less" in found["message"]
    assert advice(run(tmp_path / "b", without_shapes([*CHAIN, mm(1, 1, 1, 90)]))) == [
        ("unfused-elementwise", pytest.approx(180_000, rel=0.03), "model.py:9")
    ]
    unrelated = [
        pointwise("mul", 130, ROWS, ROWS),
        pointwise("tanh", 90, [8191, 8192]),
        pointwise("add", 90, [8190, 8192]),
    ]
    assert advice(run(tmp_path / "c", unrelated)) == []


def test_attention_that_fell_back_is_not_told_to_call_what_it_called(tmp_path):
    made = events(ATTENTION, count=1)
    made.append(
        {
            **made[1],
            "name": "aten::_scaled_dot_product_attention_math",
            "ts": 1000.05,
            "dur": 11.9,
            "args": {},
        }
    )
    (found,) = load(tmp_path, made, deviceProperties=[H100]).report()["advice"]
    assert found["code"] == "manual-attention" and found["remedy"].startswith(
        "No fused kernel took these inputs"
    )


def test_decode_is_bound_by_memory_at_a_small_batch_only(tmp_path):
    def decode(name, batch, marker, time=180, **more):
        return advice(run(tmp_path / name, [mm(batch, 8192, 28_672, time)._replace(**more)] * 10, marker))

    found = [("memory-bound-decode", pytest.approx(10 * (180_000 - 3800), rel=0.02), "model.py:9")]
    assert decode("small", 8, "step[DECODE bs=8]") == decode("unmarked", 8, None) == found
    assert (
        decode("large", 512, "step[DECODE bs=512]", 300)
        == decode("prefill", 8, "step[EXTEND bs=1 toks=8]")
        == []
    )
    assert decode("training", 8, None, is_backward=True) == decode("far from the peak", 8, None, 900) == []
    assert [code for code, *_ in decode("no shapes", 8, "step[DECODE bs=8]", dims=())] == [
        "memory-bound-decode"
    ]
    assert decode("no shapes, large", 512, "step[DECODE bs=512]", dims=()) == []


def test_the_real_detector_is_input_bound_and_then_has_attention_by_hand(traces):
    first, second = tracelamp.load(traces / "models/tracelens-h100-owlv2").report()["advice"]
    assert (first["code"], second["code"]) == ("input-bound", "manual-attention")
    assert second["line"].endswith("modeling_owlv2.py:410") and "492.5 ms" in second["message"]


def test_the_real_qwen_leads_with_its_elementwise_kernels(traces):
    report = tracelamp.load(traces / "models/tracelens-h100-qwen").report()
    assert report["verdict"].startswith("unfused-elementwise, at modeling_qwen2.py")
    assert [row["category"] for row in report["categories"][:2]] == ["elementwise", "matmul"]


def test_the_real_tpu_job_names_its_host_offload(traces):
    report = tracelamp.load(traces / "xplane/xprof-tpu-v6e-4chip-jax").report()
    assert report["verdict"].startswith("host-offload, at host_offload_stress_test.py:29")
    rates = {row["direction"]: row["bytes_per_second"] for row in report["copies"]}
    assert rates == pytest.approx({"to_device": 26.7e9, "to_host": 26.8e9}, rel=0.02)


def test_a_replay_with_no_capture_leads_with_its_category_and_kernel(traces):
    report = tracelamp.load(traces / "serving/vllm-nvidia-native").report()
    assert "in the moe kernel marlin_moe_wna16::Marlin" in report["verdict"]
    assert report["advice"][0]["line"] is report["bottleneck"]["line"] is None
    assert "record the graph's capture" in report["advice"][0]["remedy"]
    assert "cuda_graph.py" not in cli("report", traces / "serving/vllm-nvidia-native").stdout


def test_no_real_line_is_a_dispatch_wrapper(traces):
    for name in ("sglang-qwen3-8b-prefilldecode", "vllm-decode-full-graph"):
        lines = " ".join(times(tracelamp.load(traces / "serving" / name), "line"))
        assert "/models/" in lines and not any(
            word in lines for word in ("torch_guard", "cuda_graph", "compilation/")
        )


def test_a_wait_for_xlas_threads_is_not_called_python(traces):
    verdict = tracelamp.load(traces / "xplane/jax08-mi300-conv").report()["verdict"]
    assert verdict.startswith("slow-host, in a wait for the runtime's own threads")


def test_wrappers_own_no_line_unless_it_is_exact():
    assert roles.classify_stripped("mylib/hooks.py", "wrapper")[0] == "framework"
    assert roles.classify("mylib/hooks.py", "wrapper")[0] == "user"
    assert roles.classify("/src/sglang/srt/model_executor/cuda_graph_runner.py", "replay")[0] == "framework"
    assert roles.classify(f"/scratch/my-cache/ab/c{'a2' * 25}b.py", "call")[0] == "generated"
