"""Tiny traces, and who must own their time."""

from support import event, findings, folded, frame, gpu_steps, kernel, launch, load, op, step, steps_of, times


def test_a_kernel_belongs_to_the_innermost_operator_and_the_step_that_launched_it(tmp_path):
    run = load(
        tmp_path,
        [
            step(4, 0, 50),
            step(5, 50, 50),
            op("aten::linear", 10, 30, **{"External id": 2}),
            op("aten::addmm", 12, 20, **{"External id": 9, "Input Dims": [[2, 3], []]}),
            event("user_annotation", "inner", 13, 10),
            launch(1, 14),
            kernel("gemm", 1, 60, 9),
            launch(2, 70),
            kernel("bare", 2, 75, 4),
            kernel("early", 0, 1, 2),
        ],
    )
    assert times(run, "kernel,op,step,shape") == {
        ("gemm", "aten::addmm", "4", "[[2, 3], []]"): 9000,
        ("bare", "[no op]", "5", "[no shape]"): 4000,
        ("early", "[no launch]", "[no step]", "[no shape]"): 2000,
    }
    assert run.report()["coverage"]["op"] == 9 / 15


def test_host_time_is_self_time_on_working_threads(tmp_path):
    helper = event("user_annotation", "gloo:all_reduce", 1000, 5000, tid=9)
    run = load(tmp_path, [*gpu_steps(1), helper])
    assert times(run, "op,line", "host") == {
        ("[python]", "net.py:5"): 40_000,
        ("[python]", "[no line]"): 40_000,
        ("aten::mm", "net.py:5"): 10_000,
        ("aten::add", "net.py:5"): 10_000,
    }
    assert run.top("op", metric="host")["count"].to_list() == [0, 1, 1]


def test_the_line_is_the_users_or_a_models_before_any_other(tmp_path):
    stacks = {
        "mine": ["train.py(1): main", "transformers/trainer.py(2): train", "torch/nn/x.py(3): forward"],
        "model": [
            "train.py(1): main",
            "transformers/models/a.py(4): forward",
            "transformers/utils.py(5): wrap",
        ],
        "library": ["threading.py(6): run", "/env/site-packages/pkg/a.py(7): go", "torch/x.py(8): f"],
        "framework": ["torch/x.py(8): f", "<built-in function g>"],
    }
    events = []
    for at, (name, frames) in enumerate(stacks.items()):
        events += [frame(text, 100 * at + depth, 50 - 2 * depth) for depth, text in enumerate(frames)]
        events.append(op(name, 100 * at + 10, 5))
    assert {key for key in times(load(tmp_path, events), "op,line") if key[0] != "[python]"} == {
        ("mine", "train.py:1"),
        ("model", "transformers/models/a.py:4"),
        ("library", "pkg/a.py:7"),
        ("framework", "torch/x.py:8"),
    }


def _forward_and_backward(sequence, *more):
    numbered = {"Sequence number": sequence}
    return [
        frame("net.py(1): main", 0, 200),
        frame("nn.Module: Net_0", 5, 40),
        frame("net.py(7): other", 6, 5),
        op("aten::view", 7, 2, **numbered),
        frame("net.py(9): forward", 15, 20),
        op("aten::mm", 20, 10, **numbered),
        frame("torch/autograd/__init__.py(3): backward", 90, 100),
        op("autograd::engine::evaluate_function: MmBackward0", 100, 30, tid=2, **numbered),
        op("MmBackward0", 101, 20, tid=2, **numbered),
        op("aten::mm", 102, 10, tid=2),
        launch(1, 104, tid=2),
        kernel("gemm", 1, 110, 5),
        op("torch::autograd::AccumulateGrad", 140, 10, tid=2),
        launch(2, 142, tid=2),
        kernel("add", 2, 150, 3),
        *more,
    ]


def test_backward_on_its_own_thread_gets_the_forward_line(tmp_path):
    run = load(tmp_path, _forward_and_backward(7))
    assert folded(run, tmp_path) == {
        "main (net.py:1);Net_0 (module);forward (net.py:9);[backward];MmBackward0;aten::mm;gemm": 5000,
        "main (net.py:1);[backward];torch::autograd::AccumulateGrad;add": 3000,
    }
    assert times(run, "line,module,phase") == {
        ("net.py:9", "Net_0", "backward"): 5000,
        ("net.py:1", "[no module]", "backward"): 3000,
    }


def test_backward_with_no_link_goes_to_the_thread_that_called_it_and_not_the_busiest(tmp_path):
    busy = [frame("logger.py(3): poll", at, 2, tid=3) for at in range(0, 200, 3)]
    assert times(load(tmp_path, _forward_and_backward(7, *busy)), "line") == {
        "net.py:9": 5000,
        "net.py:1": 3000,
    }
    assert times(load(tmp_path, _forward_and_backward(-1, *busy)), "line") == {"net.py:1": 8000}


def test_backward_that_no_recorded_thread_called_has_no_line(tmp_path):
    events = [at for at in _forward_and_backward(-1) if at["cat"] != "python_function"]
    run = load(tmp_path, [*events, frame("logger.py(3): poll", 0, 200, tid=3)])
    assert times(run, "line") == {"[no line]": 8000}


def test_flows_link_backward_where_there_are_no_sequence_numbers(tmp_path):
    arrow = {"cat": "fwdbwd", "name": "fwdbwd", "id": "5", "pid": 1}
    flows = {**arrow, "ph": "s", "tid": 1, "ts": 20}, {**arrow, "ph": "f", "tid": 2, "ts": 101}
    assert times(load(tmp_path, _forward_and_backward(-1, *flows)), "line")["net.py:9"] == 5000


def test_old_spellings(tmp_path):
    stack = {
        "Call stack": "/x/site-packages/torch/a.py(3): f;net.py(12): forward;net.py(40): <module>",
        "Input dims": [[1]],
    }
    run = load(
        tmp_path,
        [
            event("Operator", "ProfilerStep#3", 0, 100, tid="1"),
            event("Operator", "aten::mm", 10, 20, tid="1", **stack),
            event("Runtime", "cudaLaunchKernel", 12, 2, correlation=1),
            event("Kernel", "gemm", 20, 5, 0, "stream 7", correlation=1),
        ],
    )
    assert times(run, "op,line,step,shape") == {("aten::mm", "net.py:12", "3", "[[1]]"): 5000}


def test_intel_xpu_spelling(tmp_path):
    events = [
        op("aten::mm", 0, 20),
        event("xpu_runtime", "urEnqueueKernelLaunch", 2, 2, correlation=1),
        event("xpu_runtime", "urEnqueueKernelLaunch", 6, 2, correlation=2),
        event("kernel", "gemm", 9, 5, 0, 64, correlation=2, **{"sycl queue": 64}),
    ]
    run = load(tmp_path, events)
    assert times(run, "op") == {"aten::mm": 5000}
    assert findings(run) == {"kernels-missing": 1}


def test_begin_and_end_pairs(tmp_path):
    edges = [
        ("E", "lost", 0),
        ("B", "outer", 1),
        ("B", "inner", 3),
        ("E", "", 5),
        ("E", "outer", 11),
        ("B", "open", 11),
    ]
    events = [{"ph": ph, "name": name, "ts": ts, "pid": 1, "tid": 1} for ph, name, ts in edges]
    for ordered in (events, events[::-1]):
        run = load(tmp_path, [*ordered, op("last", 14, 1)])
        assert times(run, "op") == {"outer": 8000, "inner": 2000, "open": 3000, "last": 1000}
        assert findings(run) == {"unfinished-spans": 2}


def test_spans_with_equal_times_nest_in_the_order_they_began(tmp_path):
    events = [
        op("aten::a_inner", 0, 5, **{"External id": 2}),
        op("aten::z_outer", 0, 5, **{"External id": 1}),
    ]
    assert folded(load(tmp_path, events), tmp_path) == {"aten::z_outer;aten::a_inner": 5000}


def test_device_marks_are_not_work_and_overlap_is_busy_once_per_device(tmp_path):
    marks = [event(cat, "mark", 0, 99, 0, 7) for cat in ("gpu_user_annotation", "cuda_sync")]
    work = [
        kernel("a", 1, 10, 10),
        kernel("b", 2, 15, 10),
        kernel("c", 3, 40, 0),
        kernel("d", 4, 10, 10, device=2),
    ]
    device = load(tmp_path, [op("x", 0, 1), *marks, *work]).report()["ranks"][0]["device"]
    assert device == {"events": 4, "sum_ns": 30_000, "busy_ns": 25_000, "span_ns": 40_000}


def test_two_processes_in_one_file_keep_their_own_correlation_ids(tmp_path):
    run = load(tmp_path, gpu_steps(2, pid=20, device=1) + gpu_steps(1, pid=3, device=0))
    assert times(run, "rank,op") == {
        ("0", "aten::mm"): 30_000,
        ("0", "aten::add"): 7000,
        ("1", "aten::mm"): 60_000,
        ("1", "aten::add"): 14_000,
    }
    assert steps_of(run, 1) == [0, 1]
    assert findings(run) == {}
