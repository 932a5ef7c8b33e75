"""torch.compile does exactly the same with and without the profiler."""

import functools
import sys

import pytest
import torch
from support import TOOLS, Script, findings, steps_of, times

import tracelamp

pytestmark = pytest.mark.compile

COUNTS = """
    from torch._dynamo.utils import counters
    print(dict(counters["frames"]), dict(counters["stats"]), sum(counters["graph_break"].values()))
"""

TRAINING = """
    import torch
    from torch import nn
    torch.manual_seed(0)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 16)

        def forward(self, x):
            x = self.first(x).sin().cos()
            torch._dynamo.graph_break()
            return self.second(x).square().mean()

    net = torch.compile(Net(), backend=BACKEND)
    optimizer = torch.optim.Adam(net.parameters())
    update = torch.compile(lambda: optimizer.step(), backend="eager")
    for step in range(10):
        loss = net(torch.randn(4 if step < 5 else 6, 16))
        loss.backward()
        update()
        optimizer.zero_grad()
        print(loss.item().hex())
"""


def same_as_bare(script, python):
    bare = script.bare(python)
    assert bare.returncode == 0, bare.stderr
    assert "unique_graphs" in bare.stdout
    assert script.done.stdout == bare.stdout


def test_training_with_a_graph_break_and_a_recompile_inside_the_window(python, tmp_path):
    script = Script(tmp_path, TRAINING.replace("BACKEND", "'aot_eager'") + COUNTS)
    run = script.record(python=python)
    same_as_bare(script, python)
    assert steps_of(run) == [3, 4, 5, 6, 7]
    assert run.report()["coverage"]["line"] >= 0.95


def test_inference_in_every_style_of_compiling(python, tmp_path):
    source = """
    import torch
    from torch import nn

    class Layer(nn.Linear):
        def __call__(self, x):
            return super().__call__(x)

    def make():
        return nn.Sequential(Layer(4, 4), nn.ReLU())

    in_place, inside, wrapped = make(), make(), torch.compile(make(), backend="eager")
    in_place.compile(backend="eager")
    function = torch.compile(lambda x: inside(x).sin(), backend="eager")
    with torch.no_grad():
        for _ in range(12):
            wrapped(in_place(function(torch.ones(4))))
    """
    script = Script(tmp_path, source + COUNTS)
    run = script.record(python=python)
    same_as_bare(script, python)
    assert steps_of(run) == [3, 4, 5, 6, 7]


def test_spans_and_steps_add_no_graph_break(tmp_path):
    source = """
    import torch, tracelamp

    @torch.compile(backend="eager", fullgraph=True)
    def work(x):
        with tracelamp.span("inside"):
            return x.sin()

    work(torch.ones(3))
    with tracelamp.profile("own") as recorder:
        for _ in range(3):
            with recorder.step():
                work(torch.ones(3))
    """
    done = Script(tmp_path, source + COUNTS).bare()
    assert "'unique_graphs': 1} 0" in done.stdout, done.stderr


def test_inductors_regions_and_fused_kernels_are_named(tmp_path):
    script = Script(tmp_path, TRAINING.replace("BACKEND", "'inductor'").replace("else 6", "else 4") + COUNTS)
    run = script.record()
    same_as_bare(script, sys.executable)
    assert any(op.startswith("Torch-Compiled Region") for op in times(run, "op"))
    kernels = [(name, line) for name, line in times(run, "kernel,line") if name.startswith("cpp_fused")]
    assert any("sin" in name for name, _ in kernels)
    assert all(line.startswith("job.py:") for _, line in kernels)
    assert "compiled-lines-missing" in findings(run, "info")


def test_a_profile_of_a_model_that_is_already_compiled_recompiles_nothing(tmp_path):
    source = """
    import torch, tracelamp, transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=9))
    model, optimizer = torch.compile(model, backend="eager"), torch.optim.SGD(model.parameters(), lr=0.1)
    update = torch.compile(lambda: optimizer.step(), backend="eager")

    def train():
        for _ in range(4):
            model(torch.ones(1, 4, dtype=torch.long)).logits.sum().backward()
            update()

    train()
    torch.compiler.set_stance("fail_on_recompile")
    with tracelamp.profile("out", skip=1, steps=2):
        train()
    train()
    """
    script = Script(tmp_path, source)
    done = script.bare()
    assert done.returncode == 0, done.stderr
    assert steps_of(tracelamp.load(script.out)) == [1, 2]


PLANTED = """
    import torch
    from torch import nn
    torch.set_num_threads(1)

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.narrow = nn.Linear(512, 1)

        def forward(self, x):
            x = x.sin().erf().exp().cos().tanh().log1p().atan()  # heavy
            return self.narrow(x)  # product

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale, self.block = nn.Parameter(torch.ones(1)), Block()

        def forward(self, x, mode):  # forward
            x = self.block(x * self.scale)
            if x.sum() > -1e30:  # branch
                x = x + len(mode)
            return x.mean()

    net = torch.compile(Net())
    optimizer, batch = torch.optim.SGD(net.parameters(), lr=1e-3), torch.rand(2048, 512)
    for step in range(10):
        net(batch, "a").backward()
        optimizer.step()
    with torch.no_grad():
        net(batch, "a")
"""


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    script = Script(tmp_path_factory.mktemp("planted"), PLANTED)
    return script, script.record("--compiled-lines", env={"TORCHINDUCTOR_CACHE_DIR": str(TOOLS / "kernels")})


def test_a_graph_break_and_a_recompile_outside_the_window_have_their_line_reason_and_cost(planted):
    script, run = planted
    report = run.report()
    (made,) = report["compilations"]
    (broken,) = made["graph_breaks"]
    assert (made["function"], made["line"]) == ("Net.forward", script.line("forward"))
    assert (broken["line"], broken["source"][:10]) == (script.line("branch"), "if x.sum()")
    assert "branch" in broken["reason"] and 0 < broken["time_ns"] < made["time_ns"]
    (again,) = (cause for cause in made["recompiles"] if cause["line"] == script.line("forward"))
    assert "grad_mode" in again["reason"] and again["time_ns"] > 0
    assert [given["line"] for given in report["advice"] if given["code"] == "graph-break"] == [
        script.line("branch")
    ]
    assert script.line("forward") in next(at["message"] for at in run.findings if at["code"] == "recompiled")


def test_compiled_kernels_have_the_models_own_lines_and_modules_whatever_the_cache_is_called(planted):
    script, run = planted
    assert run.top("line")["line"][0] == script.line("heavy")
    kernels = times(run, "kernel,line,module,phase")
    fused = {key[1:] for key in kernels if "cpp_fused" in key[0]}
    assert {(script.line("heavy"), "block", phase) for phase in ("forward", "backward")} <= fused
    assert ("aten::addmm", script.line("product"), "block.narrow") in times(run, "op,line,module")
    assert "compiled-lines-missing" not in findings(run, "info")


def test_a_decorated_function_is_compiled_under_its_own_name(tmp_path):
    def decorator(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)

        return wrapper

    @decorator
    def activation(x):
        return x.sin()

    with tracelamp.profile(tmp_path):
        torch.compile(activation, backend="eager")(torch.ones(4))
    (made,) = tracelamp.load(tmp_path).report()["compilations"]
    assert made["function"].endswith("activation")


def test_operators_on_fake_tensors_are_compile_time_and_in_no_rate(tmp_path):
    product = torch.compile(lambda x: x @ x, backend="aot_eager")
    with tracelamp.profile(tmp_path):
        product(torch.ones(64, 64))
    run = tracelamp.load(tmp_path)
    assert run.top("op")["op"][0] == "[compiling]"
    assert run.sql("SELECT count, flops FROM roofline WHERE op LIKE 'aten::m%'").rows() == [(1, 2 * 64**3)]
