"""Lines and modules, from real torch under both implementations of the tracer."""

import sys

import pytest
import torch
from support import ROOT, Script, cli, findings, folded, steps_of, times

import tracelamp

PLANTED = """
    import torch
    from torch import nn

    class Squared(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.square()  # custom
        @staticmethod
        def backward(ctx, grad):
            return grad.erf()

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.twins = nn.ModuleList([nn.Linear(8, 8), nn.Linear(8, 8)])
            self.again = nn.Sequential(nn.Hardtanh())
            self.big = nn.Parameter(torch.randn(500, 500))

        def forward(self, x):
            for layer in self.twins:
                x = layer(x)
            for _ in range(200):
                x = x.sin()  # sin
                x = x.cos()  # cos
            x = Squared.apply(x)  # apply
            x = torch.utils.checkpoint.checkpoint(self.again, x, use_reentrant=True)
            wide = self.big @ self.big @ self.big  # hot
            return x.sum() + wide[0, 0]

    def batches():
        while True:
            try:
                yield torch.rand(4, 8)  # batch
                raise KeyError
            except KeyError:
                pass

    import torch.utils.checkpoint
    net = Net()
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-6)
    for _, x in zip(range(10), batches()):
        loss = net(x)  # call
        loss.backward()  # backward
        optimizer.step()  # update
"""


@pytest.fixture(scope="module")
def planted(python, tmp_path_factory):
    script = Script(tmp_path_factory.mktemp("planted"), PLANTED)
    return script, script.record(python=python)


def test_the_expensive_line_is_first_and_gets_its_backward_time(planted):
    script, run = planted
    assert run.top("line")["line"][0] == script.line("hot")
    by_phase = times(run, "line,phase")
    assert by_phase[script.line("hot"), "backward"] > by_phase[script.line("hot"), "forward"]
    assert (script.line("backward"), "aten::mm") not in times(run, "line,op")
    assert (script.line("update"), "optimizer") in by_phase


def test_adjacent_lines_are_never_confused(planted):
    script, run = planted
    calls = {(op, line): count for op, line, _, count in run.top("op,line").iter_rows()}
    for name in ("Sin", "Cos"):
        assert {key: count for key, count in calls.items() if key[0] == f"{name}Backward0"} == {
            (f"{name}Backward0", script.line(name.lower())): 1000
        }
    forward = run.sql(
        "SELECT name, line, count(*) FROM spans WHERE phase = 'forward' AND name IN ('aten::sin', 'aten::cos') GROUP BY ALL"
    )
    assert sorted(forward.rows()) == [
        ("aten::cos", script.line("cos"), 1000),
        ("aten::sin", script.line("sin"), 1000),
    ]


def test_identical_layers_have_rows_of_their_own(planted):
    by_module = times(planted[1], "module,op")
    assert {module for module, op in by_module if op == "aten::addmm"} == {"twins.0", "twins.1"}
    assert {module for module, op in by_module if op == "AddmmBackward0"} == {"twins.0", "twins.1"}


def test_python_inside_operators_and_generators_keeps_its_lines(planted):
    script, run = planted
    owners = times(run, "op,line")
    assert ("aten::square", script.line("custom")) in owners
    assert ("aten::erf", script.line("apply")) in owners
    assert ("aten::rand", script.line("batch")) in owners
    assert ("again.0", "backward", "aten::hardtanh_backward") in times(run, "module,phase,op")


def test_stacks_run_from_the_users_frames_through_modules_to_operators(planted, tmp_path):
    script, run = planted
    stacks = folded(run, tmp_path)
    caller = f"<module> ({script.line('call')});Net (module);Net.forward ({script.line('hot')})"
    assert f"{caller};aten::matmul;aten::mm" in stacks
    assert f"{caller};[backward];MmBackward0;aten::mm" in stacks


def test_the_default_is_five_steps_after_three_with_all_their_time_counted(planted):
    _, run = planted
    assert steps_of(run) == [3, 4, 5, 6, 7]
    assert times(run, "step") == {
        str(at["step"]): at["duration_ns"] for at in run.report()["ranks"][0]["steps"]
    }
    assert findings(run) == {}


def test_the_example_has_lines_and_identical_losses(tmp_path):
    script = Script(tmp_path, (ROOT / "examples/train_transformer.py").read_text())
    run = script.record()
    assert run.report()["coverage"]["line"] >= 0.95
    assert "loss" in script.done.stdout
    assert script.done.stdout == script.bare().stdout
    assert {"data", "forward", "backward", "optimizer"} <= set(times(run, "phase"))
    assert "blocks.2.attn.qkv" in times(run, "module")
    assert "self.mlp(self.norm2(x))" in (script.out / "report.html").read_text()


@pytest.mark.slow
def test_transformers_gpt2_gets_its_own_model_lines(tmp_path):
    script = Script(
        tmp_path,
        """
        import torch, transformers
        torch.manual_seed(0)
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=2, n_embd=64, n_head=2))
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(9):
            tokens = torch.randint(1000, (2, 16))
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            print(loss.item().hex())
        """,
    )
    run = script.record()
    assert run.report()["coverage"]["line"] >= 0.95
    assert script.done.stdout == script.bare().stdout
    (line,) = (
        line
        for module, op, line in times(run, "module,op,line")
        if (module, op) == ("lm_head", "aten::linear")
    )
    assert line.startswith("transformers/models/gpt2/modeling_gpt2.py:")
    assert "transformer.h.1.mlp.c_fc" in times(run, "module")


SMALL = """
    import torch
    def work(x):  # def
        x = x + 1
        return x.sin()  # sin
    layer = torch.nn.Linear(4, 4)
    for _ in range(10):
        work(layer(torch.ones(4)))
    print("done")
"""


def _has_monitoring(python):
    return (python == sys.executable) == (sys.version_info >= (3, 12))


def test_beside_coverage_it_yields_or_coexists_and_coverage_is_whole(python, tmp_path):
    script = Script(tmp_path, SMALL)
    cli(
        "run",
        "-o",
        script.out,
        "--",
        python,
        "-m",
        "coverage",
        "run",
        "--include=job.py",
        "job.py",
        cwd=tmp_path,
    )
    run = tracelamp.load(script.out)
    shared = _has_monitoring(python)
    assert ("line-tracer-shared" if shared else "line-tracer-yielded") in findings(run, "info", "warning")
    assert ("aten::sin", script.line("sin" if shared else "def")) in times(run, "op,line")
    assert "Linear" in times(run, "module")
    import coverage

    measured = coverage.CoverageData(str(tmp_path / ".coverage"))
    measured.read()
    assert set(measured.lines(str(script.path))) >= set(range(1, 9))


def test_a_debugger_that_arrives_during_the_window_works(python, tmp_path):
    script = Script(
        tmp_path,
        """
        total = sum(range(200_000))
        breakpoint()
        total = -1
        print("after", total)
        """,
    )
    run = script.record(python=python, input="next\nnext\np total\ncontinue\n")
    assert "-1\n" in script.done.stdout
    assert "after -1" in script.done.stdout
    assert "job.py:1" in times(run, "line")
    # With sys.monitoring nothing was lost, and pdb has gone again by the end.
    assert findings(run) == ({} if _has_monitoring(python) else {"line-tracer-yielded": 1})


def test_a_script_with_no_framework_gets_lines_and_its_imports_are_left_out(python, tmp_path):
    (tmp_path / "slow_import.py").write_text("import time\ntime.sleep(0.3)\n")
    script = Script(
        tmp_path,
        """
        import time, slow_import
        def down(n):
            return down(n - 1) if n else time.sleep(0.05)  # sleeps
        down(300)
        """,
    )
    run = script.record(python=python)
    assert run.top("line")["line"][0] == script.line("sleeps")
    assert {"imports-left-out", "no-steps"} <= set(findings(run, "info"))


def test_a_module_that_no_model_holds_goes_under_its_caller(tmp_path):
    class Layer(torch.nn.Linear):
        def forward(self, x):
            return torch.nn.Tanh()(super().forward(x))

    with tracelamp.profile(tmp_path):
        torch.nn.Softplus()(torch.nn.Sequential(Layer(2, 2), Layer(2, 2))(torch.ones(2)))
    assert {"0.Tanh", "1.Tanh", "Softplus"} <= set(times(tracelamp.load(tmp_path), "module"))
