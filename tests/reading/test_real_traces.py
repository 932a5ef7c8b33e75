"""Traces that other people recorded on real hardware, against figures from other tools."""

import json
import re

import pytest
from support import cli, cli_json, findings, folded, times

import tracelamp


def close(value):
    return pytest.approx(value, rel=1e-4)


def test_expected_figures(traces):
    expected = json.loads((traces / "expected.json").read_text())
    assert len(expected) > 30
    for name, figures in expected.items():
        run = tracelamp.load(traces / name)
        (rank,) = run.report()["ranks"]
        if not figures["device_events"]:
            assert rank["device"] is None, name
            continue
        assert rank["device"] == {key: figures[f"device_{key}"] for key in rank["device"]}, name
        rows = {op: (time, count) for op, time, count in run.top("op").iter_rows()}
        assert rows.get("[no launch]", (0, 0))[1] == figures["without_launch"], name
        largest = [time for op, (time, _) in rows.items() if not op.startswith("[")][:3]
        assert largest == list(figures["top_ops_device_ns"].values()), name
        assert all(rows[op][0] == time for op, time in figures["top_ops_device_ns"].items()), name


def test_healthy_traces_pass_the_audit(traces):
    folders = ("kineto-*", "serving", "lightning", "nsys")
    files = [
        path
        for folder in folders
        for path in traces.glob(f"{folder}/**/*")
        if path.suffix in (".gz", ".json", ".sqlite")
    ]
    assert len(files) > 40
    for path in files:
        if not path.name.endswith("_et.json.gz"):
            run = tracelamp.load(path)
            assert findings(run, "error") == {}, path
            assert len(run.report()["ranks"]) == (2 if path.suffix == ".sqlite" else 1), path


@pytest.mark.slow
def test_odd_traces(traces):
    folder = traces.parent / "odd-traces"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        report = cli_json("report", folder / name)
        (rank,) = report["ranks"]
        device = rank["device"] or {}
        assert (device.get("sum_ns"), device.get("busy_ns")) == (expected["sum_ns"], expected["busy_ns"]), (
            name
        )
        assert expected["steps"] in (None, len(rank["steps"])), name
        assert any(found["severity"] != "info" for found in report["findings"]) == expected["warns"], name
        cli("check", folder / name, status=expected["check_exit"])


def test_dlrm_agrees_with_holistic_trace_analysis(traces):
    run = tracelamp.load(traces / "kineto-nvidia/param-dlrm-8rank")
    ranks = run.report()["ranks"]
    assert [rank["rank"] for rank in ranks] == list(range(8))
    assert findings(run) == {}
    device = ranks[0]["device"]
    assert (device["span_ns"], device["span_ns"] - device["busy_ns"]) == (13_009_000, 6_419_000)
    assert [step["duration_ns"] for step in ranks[0]["steps"]] == [14_455_000]

    def microseconds(condition):
        rows = run.sql(
            f"SELECT start_ns, duration_ns FROM spans WHERE rank = 0 AND kind = 'kernel' AND {condition}"
        )
        return {
            at for start, length in rows.iter_rows() for at in range(start // 1000, (start + length) // 1000)
        }

    compute, communication = microseconds("name NOT LIKE 'nccl%'"), microseconds("name LIKE 'nccl%'")
    assert len(compute) == 1034
    assert len(compute & communication) / len(communication) == pytest.approx(0.045, abs=5e-5)


def test_vllm_agrees_with_torchs_own_table(traces):
    run = tracelamp.load(traces / "serving/vllm-nvidia-native")
    assert run.report()["total_ns"] == close(191_450_000)
    by_op = times(run, "op")
    assert by_op["aten::mm"] == close(22_572_000)
    compared = 0
    for line in (traces / "serving/vllm-nvidia-native/profiler_out_0.txt").read_text().splitlines():
        name, *cells = re.split(r"\s{2,}", line.strip())
        if name in by_op:
            number, unit = float(cells[5][:-2]), {"us": 1e3, "ms": 1e6}[cells[5][-2:]]
            assert by_op[name] == pytest.approx(number * unit, abs=unit / 1000), name
            compared += 1
    assert compared >= 10
    assert findings(run, "info")["file-skipped"] == 1


def test_tracelens_figures(traces):
    device = tracelamp.load(traces / "serving/sglang-qwen3-8b-prefilldecode").report()["ranks"][0]["device"]
    assert (device["busy_ns"], device["span_ns"]) == (close(492_807_000), close(987_289_000))
    by_op = times(tracelamp.load(traces / "kineto-rocm/tracelens-torch-compile-triton"), "op")
    assert (by_op["aten::mm"], by_op["aten::_flash_attention_forward"]) == (
        close(8_029_600),
        close(3_683_500),
    )


@pytest.mark.parametrize(("workers", "idle_share"), [(0, 0.334), (4, 0.008)])
def test_tensorboard_figures(traces, workers, idle_share):
    run = tracelamp.load(traces / f"kineto-nvidia/tb-resnet50-2021-06-workers{workers}")
    assert len(run.report()["ranks"][0]["steps"]) == 6
    if workers == 0:
        assert run.sql("SELECT sum(duration_ns) / 6 FROM spans WHERE kind = 'kernel'").item() == close(
            98_589_000
        )
    idle = run.sql("""
        WITH loads AS (SELECT start_ns a, start_ns + duration_ns b FROM spans WHERE name LIKE 'enumerate(DataLoader)%')
        SELECT (sum(b - a) - sum((SELECT coalesce(sum(least(b, start_ns + duration_ns) - greatest(a, start_ns)), 0)
                FROM spans WHERE device IS NOT NULL AND start_ns < b AND start_ns + duration_ns > a)))
            / (SELECT max(start_ns + duration_ns) - (SELECT min(start_ns) FROM steps) FROM spans) FROM loads""").item()
    assert idle == pytest.approx(idle_share, abs=0.001)


def test_old_call_stacks_give_lines_forward_and_backward(traces):
    owners = times(tracelamp.load(traces / "kineto-nvidia/tb-resnet50-2021-06-workers0"), "line,phase")
    line = next(line for line, phase in owners if phase == "backward")
    assert line.startswith("torchvision/models/resnet.py:")
    assert (line, "forward") in owners


def test_nsight_figures(traces):
    flash = {}
    for name, total in (("before", 535.20e6), ("after", 488.84e6)):
        run = tracelamp.load(traces / f"nsys/nsys-ai-mfu-2gpu-{name}")
        assert run.sql("SELECT sum(duration_ns) FROM spans WHERE kind = 'kernel'").item() == close(total)
        rows = [row for row in run.top("kernel,op").iter_rows() if "flash_fwd_kernel" in row[0]]
        assert rows[0][1] == "flash_attn::_flash_attn_forward"
        flash[name] = [sum(row[column] for row in rows) for column in (2, 3)]
    assert [calls for _, calls in flash.values()] == [68, 60]
    assert (flash["after"][0] - flash["before"][0]) / 1e6 == pytest.approx(-31.56, abs=0.005)
    assert [time / calls / 1e6 for time, calls in flash.values()] == [pytest.approx(4.01, abs=0.01)] * 2


def test_ascend_and_mtia_device_work(traces):
    ascend = tracelamp.load(traces / "kineto-other/ascend-trace-view").report()
    assert ascend["ranks"][0]["device"]["events"] in (274, 276)
    assert ascend["coverage"]["op"] > 0.99
    mtia = times(tracelamp.load(traces / "kineto-other/hta-mtia-inference"), "kernel")
    assert set(mtia) == {"dma_request", "remote", "merge", "pe_exe"}


def test_resnet_stacks_run_from_python_to_kernels(traces, tmp_path):
    run = tracelamp.load(traces / "kineto-rocm/tracelens-mi300-ddp-resnet18")
    stacks, kernels = folded(run, tmp_path), set(times(run, "kernel"))
    assert sum(stacks.values()) == run.report()["total_ns"]
    assert all(stack.startswith("<module> (train_single_gpu.py:62);") for stack in stacks)
    assert {stack.rpartition(";")[2] for stack in stacks} == kernels
    assert any(
        "Conv2d_0 (module);[backward];ConvolutionBackward0;aten::convolution_backward;" in at for at in stacks
    )
    assert not any("torch/nn/modules" in stack for stack in stacks)
    assert any(
        "_call_impl (torch/nn/modules/module.py" in stack for stack in folded(run, tmp_path, all_frames=True)
    )
    assert "def-lines-only" in findings(run, "info")


@pytest.mark.parametrize("command", [["report", "--html"], ["export", "-o"]])
def test_an_empty_capture_names_the_cause_and_writes_nothing(traces, tmp_path, command):
    path = traces / "misc/cifar10-fast-empty-stacks/chrome_trace_5.json"
    done = cli(command[0], path, command[1], tmp_path / "out.svg", status=1)
    assert "not recording while the job worked" in done.stderr
    assert "only cudaDeviceSynchronize" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("pattern", "named"),
    [
        ("**/*_et.json.gz", "execution trace"),
        ("**/memory_timeline.raw.gz", "memory timeline"),
        ("**/profiler_out_0.txt", "text table"),
    ],
)
def test_files_that_are_not_traces_are_named(traces, pattern, named):
    (path,) = traces.glob(pattern)
    assert named in cli("report", path, status=2).stderr
