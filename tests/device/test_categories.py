"""Which category each kernel is, by its name and its operator."""

import json

import pytest
from busy_jobs import BF16, FP32, HEALTHY, Call, mm, pointwise, run
from support import cli, cli_json, event, kernel, launch, load, op, step, times

import tracelamp
from tracelamp.readers import dialects

NAMES = {
    "matmul": [
        "ampere_bf16_s16816gemm_bf16_128x256_ldg8_f2f_stages_64x3_tn",
        "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_TNT",
        "void cutlass::Kernel2<cutlass_80_wmma_tensorop_bf16_s161616gemm_bf16_32x32_128x2_tn_align8>(Params)",
        "void cublasLt::splitKreduce_kernel<32, 16, int, float>(cublasSplitKParams<float>)",
        "Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT256x192x64",
        "_ZN2ck27kernel_gemm_xdl_cshuffle_v3INS_28GridwiseGemm",
        "void deep_gemm::sm90_fp8_gemm_1d2d_impl<0u, 7168u>(float*)",
        "triton_tem_fused_addmm_relu_3",
        "gemm_fusion_dot_12",
    ],
    "attention": [
        "void flash::flash_bwd_dq_dk_dv_loop_seqk_parallel_kernel<Flash_bwd_kernel_traits<64>>(Flash_bwd_params)",
        "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<Mainloop>>>(Params)",
        "fmha_cutlassF_bf16_aligned_64x64_rf_sm80(AttentionKernel<bfloat16_t>::Params)",
        "void flashinfer::BatchDecodeWithPagedKVCacheKernel<1u, 8u>(Params)",
        "cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7",
        "aiter::fmha_fwd_hd128_bf16_causal",
        "triton_tem_fused_flex_attention_0",
    ],
    "convolution": [
        "sm90_xmma_fprop_implicit_gemm_bf16bf16_bf16f32_f32_nhwckrsc",
        "igemm_wrw_gtcx3_nhwc_bf16",
    ],
    "norm": [
        "void flashinfer::norm::FusedAddRMSNormKernel<8u, __nv_bfloat16>(__nv_bfloat16*)",
        "gemma_rmsnorm_kernel",
        "triton_red_fused__to_copy_add_addmm_mean_mul_pow_rsqrt_2",
        "void layer_norm_kernel<float, BlockAllReduce<Sum>>(float*)",
    ],
    "elementwise": [
        "triton_poi_fused_convolution_relu_1",
        "triton_poi_fused_all_gather_into_tensor_0",
        "triton_poi_fused__scaled_dot_product_flash_attention_clone_4",
        "void at::native::vectorized_gather_kernel<16, long>(char*, long*)",
        "void my_silu_kernel<half>(GemmParams, half*)",
        "loop_add_fusion.3",
    ],
    "reduction": ["void at::native::reduce_kernel<512, 1, NormTwoOps<float>>(Op)", "input_reduce_fusion_2"],
    "embedding": ["void split_embedding_backward_codegen_rowwise_adagrad_kernel<float>(Table)"],
    "moe": [
        "fused_moe_kernel",
        "void marlin_moe_wna16::Marlin<half>(int4*)",
        "_ZN2ck15kernel_moe_gemmINS_15Gridwise",
    ],
    "optimizer": ["void multi_tensor_apply_kernel<TensorListMetadata<4>, AdamFunctor<float>>(int)"],
    "communication": [
        "ncclDevKernel_Generic_4(ncclDevKernelArgsStorage<4096ul>)",
        "rccl_main_kernel(ncclDevComm*, unsigned long, ncclWork*)",
        "void deep_ep::internode_ll::combine<false, 7168>(void*)",
        "void vllm::cross_device_reduce_2stage<__nv_bfloat16, 8>(vllm::RankData*)",
        "void (anonymous namespace)::one_shot_all_reduce_kernel<c10::BFloat16, 16, 8>(c10::BFloat16**)",
        "all-gather-done.4",
    ],
    "": ["my_kernel", "void fbgemm_gpu::some_kernel<int>(int)"],
}


@pytest.mark.parametrize("category", NAMES)
def test_kernels_by_name(category):
    assert {name: dialects.category_of(name, True) for name in NAMES[category]} == dict.fromkeys(
        NAMES[category], category
    )


def test_the_operator_says_what_a_kernel_is_for(tmp_path):
    events = [
        op("aten::convolution", 0, 9), launch(1, 1), kernel("volta_sgemm_64x64_nn", 1, 10, 1),
        op("vllm::moe_forward", 20, 9), op("aten::sum", 21, 5), launch(2, 22), kernel("reduce_kernel", 2, 30, 2),
        event("user_annotation", "Optimizer.step#Muon.step", 40, 9), op("aten::mm", 41, 5), launch(3, 42),
        kernel("gemm", 3, 50, 4),
        op("aten::gelu", 60, 9), launch(4, 61), kernel("my_kernel", 4, 70, 8),
        event("user_annotation", "mylib::attention", 80, 9), launch(5, 81), kernel("my_kernel", 5, 90, 16),
    ]  # fmt: skip
    expected = {"convolution": 1000, "moe": 2000, "optimizer": 4000, "elementwise": 8000, "other": 16000}
    assert times(load(tmp_path, events), "category") == expected


@pytest.mark.parametrize("name", ["all_gather_features", "psum", "ncclKernel", "cross_device_reduce"])
def test_a_name_never_makes_an_annotation_a_collective(tmp_path, name):
    events = [step(0, 0, 9000), event("user_annotation", name, 0, 9000), op("aten::mm", 10, 8000)]
    report = load(tmp_path, events).report()
    assert (report["collectives"], report["bottleneck"]["kind"]) == ([], "compute")
    assert [row["category"] for row in report["categories"]] == ["matmul", "other"]


def test_the_key_dtype(tmp_path):
    scaled = Call(
        "aten::_scaled_mm", "gemm", 8, [[64, 64], [64, 64], []], ["c10::Float8_e4m3fn"] * 2 + [FP32]
    )
    masked = pointwise("where", 2, [64], [64], [64], types=["bool", FP32, FP32])
    job = run(
        tmp_path,
        [mm(64, 64, 64, 1), masked, mm(64, 64, 64, 4, types=[FP32, FP32]), scaled, Call("x", "y", 16)],
    )
    assert times(job, "dtype") == {
        "bfloat16": 3000,
        "float32": 18_000,
        "float8": 24_000,
        "[no dtype]": 48_000,
    }
    assert times(job, "shape")["[[64, 64], [64, 64]]"] == 15_000
    assert cli_json("top", tmp_path, "--where", "dtype=bf*")["total_ns"] == 3000
    query = "SELECT sum(self_ns) FROM spans WHERE kind = 'kernel' AND dtype = 'float8'"
    assert job.sql(query).item() == 24_000 and BF16 not in times(job, "dtype")


def test_a_kernel_is_shown_with_its_launch(tmp_path):
    sizes = {"grid": [16, 8, 1], "block": [256, 1, 1], "registers per thread": 168, "shared memory": 49_152}
    calls = [
        HEALTHY._replace(kernel_args={**sizes, "est. achieved occupancy %": 13}),
        HEALTHY._replace(time=5),
    ]
    report = run(tmp_path, calls).report()
    assert (
        "grid 16\u00d78, block 256, 168 regs, 49.2 kB shared, occupancy 13%"
        in cli("top", tmp_path, "--by", "kernel").stdout
    )
    stated = {
        "grid": "[16, 8, 1]",
        "block": "[256, 1, 1]",
        "registers": 168,
        "shared_memory": 49_152,
        "occupancy": 13,
    }
    assert (
        report["launches"]
        == cli_json("top", tmp_path, "--by", "kernel")["launches"]
        == [{"kernel": HEALTHY.kernel, **stated}]
    )


def test_real_category_totals(traces):
    stated = {
        name: at["category_ms"]
        for name, at in json.loads((traces / "periods.json").read_text()).items()
        if "category_ms" in at
    }
    assert len(stated) == 3
    for name, expected in stated.items():
        found = times(tracelamp.load(traces / name), "category")
        assert {category: found[category] / 1e6 for category in expected} == pytest.approx(expected, rel=0.03)


@pytest.mark.slow
def test_little_of_any_real_trace_is_other(traces):
    shares = {}
    for group in ("kineto-nvidia", "kineto-rocm", "kineto-other", "models", "nsys", "serving", "xplane"):
        for folder in (traces / group).iterdir():
            report = tracelamp.load(
                folder / "control.json.gz" if "trace-diff" in folder.name else folder
            ).report()
            assert sum(row["time_ns"] for row in report["categories"]) == report["total_ns"]
            limits = [
                row[key]
                for row in report["roofline"] + report["categories"]
                for key in row
                if key.endswith("share")
            ]
            assert all(share is None or 0 <= share <= 1 for share in limits)
            if report["metric"] == "device":
                shares[folder.name] = sum(
                    row["share"] for row in report["categories"] if row["category"] == "other"
                )
    # One is a kernel that sleeps. MTIA's kernels are called merge, remote and pe_exe, and have no operators.
    assert {name for name, share in shares.items() if share >= 0.05} == {
        "hta-event-sync",
        "hta-mtia-inference",
    }
    assert len(shares) > 30


@pytest.mark.parametrize("name", ["deep-ep", "flashinfer", "symmetric-memory", "rocm"])
def test_communication_is_more_than_nccl(traces, name):
    folder = traces.parent / "misread-traces"
    expected = json.loads((folder / "expected.json").read_text())[f"comm-{name}.json"]
    job = tracelamp.load(folder / f"comm-{name}.json")
    assert times(job, "category")["communication"] == expected["communication_ns"]
    assert [advice["code"] for advice in job.report()["advice"]] == ["exposed-communication"]
